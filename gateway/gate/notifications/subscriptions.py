"""Subscriptions to resources. Several listeners can share one subscription at a server."""

import asyncio
from contextlib import suppress

from gateway import protocol
from gateway.errors import GatewayError
from gateway.gate.admission import Admission, AuthorizedCall
from gateway.gate.approvals.flow import ApprovalState
from gateway.gate.compat import translation
from gateway.gate.context import RequestContext
from gateway.gate.links import SandboxConnections
from gateway.gate.methods import SUBSCRIBE
from gateway.gate.notifications.subscribers import Notifier, Subscriber
from gateway.gate.views import Views
from gateway.policy import vocabulary
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.protocol import Json, RpcError
from gateway.tasks import Tasks
from gateway.upstream.connection import Connection
from gateway.upstream.pool import SHARED, Key, Pool

_MAX_SUBSCRIPTIONS = 1000
_RESTORE_PAUSE_SECONDS = 0.5
_MAX_WAITING_UPDATES = 1000


class Subscriptions:
    def __init__(
        self,
        admission: Admission,
        notifier: Notifier,
        views: Views,
        links: SandboxConnections,
        pool: Pool,
    ) -> None:
        self._admission = admission
        self._notifier = notifier
        self._views = views
        self._links = links
        self._pool = pool
        self._restoring: set[Key] = set()
        self._tasks = Tasks()

    async def subscribe(
        self, context: RequestContext, subscriber: Subscriber, params: Json
    ) -> None:
        require_room(len(subscriber.subscriptions) + 1)
        async with self._admission.admit(context, SUBSCRIBE, params, ApprovalState()) as admitted:
            assert isinstance(admitted, AuthorizedCall)  # No built-in tool has resources.
            use, before = admitted.use, dict(subscriber.subscriptions)
            # Noted first, since an update can come before the server's answer does.
            subscriber.subscriptions[use.name] = (admitted.server.name, admitted.connection.era)
            try:
                await admitted.connection.set_subscribed(use.name, True)
            except BaseException:
                if use.name not in before:
                    subscriber.subscriptions.pop(use.name, None)
                raise

    async def unsubscribe(self, subscriber: Subscriber, uri: str) -> None:
        if (source := subscriber.subscriptions.pop(uri, None)) is None:
            return
        for key, connection in list(self._pool.connections()):
            if key.owner in (subscriber.sandbox_id, SHARED) and key.server == source[0]:
                await self._drop_unwanted(key, connection)

    def dismiss(self, subscriber: Subscriber) -> None:
        self._notifier.remove(subscriber)
        for uri in list(subscriber.subscriptions):
            self._tasks.start(self.unsubscribe(subscriber, uri))

    def wanted_of(self, key: Key) -> set[str]:
        """What a new connection takes over from the one that it replaces."""
        return {
            uri
            for subscriber in self._notifier.subscribers(key.owner or None)
            for uri, source in subscriber.subscriptions.items()
            if source == (key.server, key.era)
        }

    def restore_soon(self, key: Key) -> None:
        """A connection has ended. A client that only listens would never cause another."""
        place = key._replace(version=None)
        if place not in self._restoring and self.wanted_of(key):
            self._restoring.add(place)
            restoring = self._tasks.start(self._restore(place))
            restoring.add_done_callback(lambda _: self._restoring.discard(place))

    def updated(self, key: Key, params: Json) -> None:
        uri = params.get("uri")
        if not isinstance(uri, str):
            return
        for subscriber in self._notifier.subscribers(key.owner or None):
            # An update may name a part of the resource that was subscribed to.
            subscribed = any(
                source == (key.server, key.era) and _is_within(uri, whole)
                for whole, source in subscriber.subscriptions.items()
            )
            if subscribed and subscriber.context and len(self._tasks) < _MAX_WAITING_UPDATES:
                self._tasks.start(self._deliver(subscriber.context, key.server, uri, params))

    async def close(self) -> None:
        await self._tasks.cancel()

    async def _restore(self, key: Key) -> None:
        while True:
            await asyncio.sleep(_RESTORE_PAUSE_SECONDS)
            waiting = (
                subscriber.sandbox_id
                for subscriber in self._notifier.subscribers(key.owner or None)
                if (key.server, key.era) in subscriber.subscriptions.values()
            )
            if (sandbox_id := next(waiting, None)) is None:
                return
            with suppress(GatewayError):  # The pool backs off from a server that keeps failing.
                view = await self._views.of(sandbox_id, key.era)
                if server := view.servers.get(key.server):
                    await self._links.connect(view.sandbox, server, key.era)
                return

    async def _drop_unwanted(self, key: Key, connection: Connection) -> None:
        for uri in connection.subscriptions - self.wanted_of(key):
            with suppress(RpcError, GatewayError):
                await connection.set_subscribed(uri, False)

    async def _deliver(
        self, context: RequestContext, server_name: str, uri: str, params: Json
    ) -> None:
        """A policy that has since taken the resource away also ends the news of it."""
        view = await self._views.of(context.sandbox.id, context.era)
        if (server := view.servers.get(server_name)) is None:
            return
        resource = vocabulary.resource(server.entity, uri)
        outcomes = {
            decide(view.policy, Request(view.sandbox.entity, action, resource)).outcome
            for action in ("readResource", "subscribeResource")
        }
        if outcomes == {Outcome.ALLOW} or view.profile.enforcement == "audit":
            context.stream.notify(
                "notifications/resources/updated", translation.without_owned(params)
            )


def require_room(subscriptions: int) -> None:
    if subscriptions > _MAX_SUBSCRIPTIONS:
        problem = f"a client can hold at most {_MAX_SUBSCRIPTIONS} subscriptions"
        raise RpcError(protocol.INVALID_PARAMS, problem)


def _is_within(uri: str, whole: str) -> bool:
    rest = uri.removeprefix(whole)
    return uri.startswith(whole) and (not rest or whole.endswith("/") or rest[0] in "/?#")

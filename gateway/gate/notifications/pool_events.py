"""Takes what connections report outside any call, and passes it to those whom it concerns."""

from collections.abc import Collection
from dataclasses import dataclass

from gateway.errors import GatewayError
from gateway.gate.compat import translation
from gateway.gate.links import SandboxConnections
from gateway.gate.notifications.server_requests import NO_ROOTS, ROOTS, ServerRequests, unanswerable
from gateway.gate.notifications.subscribers import Notifier
from gateway.gate.notifications.subscriptions import Subscriptions
from gateway.gate.views import Views
from gateway.protocol import Json
from gateway.registry.status import ServerStatusRecorder
from gateway.upstream.connection import Connection
from gateway.upstream.pool import SHARED, Key
from gateway.upstream.rpc.channel import Peer


@dataclass
class PoolEvents:
    links: SandboxConnections
    views: Views
    notifier: Notifier
    subscriptions: Subscriptions
    questions: ServerRequests
    status_recorder: ServerStatusRecorder

    def peer_for(self, key: Key) -> Peer:
        return _BetweenCalls(self, key)

    def subscriptions_of(self, key: Key) -> Collection[str]:
        return self.subscriptions.wanted_of(key)

    def listing_changed(self, key: Key, connection: Connection | None) -> None:
        if connection and (server := self.links.server_of(key)):
            copy = server.listings.get(key.era)
            if copy == connection.listing:
                connection.listing = copy  # So that sandboxes share one copy, and one catalog.
            else:
                self.status_recorder.saw_listing(server, connection.listing)
        if connection is None:
            self.subscriptions.restore_soon(key)
        self.views.outdate()
        self.notifier.check_soon(key.owner or None)

    def health_changed(self, key: Key, failure: GatewayError | None) -> None:
        if server := self.links.server_of(key):
            self.status_recorder.saw_health(server, failure)


@dataclass
class _BetweenCalls:
    watcher: PoolEvents
    key: Key

    def notify(self, method: str, params: Json) -> None:
        if method == "notifications/resources/updated":
            return self.watcher.subscriptions.updated(self.key, params)
        # A shared connection has no sandbox of its own, and so no clients.
        for context in self.watcher.notifier.clients(self.key.owner):
            is_wanted_log = method == "notifications/message" and context.wants_log(params)
            if is_wanted_log or method == "notifications/elicitation/complete":
                context.stream.notify(method, translation.without_owned(params))
        return None

    async def ask(self, method: str, params: Json) -> Json:
        watcher, owner = self.watcher, self.key.owner
        if owner != SHARED and (server := watcher.links.server_of(self.key)):
            for context in watcher.notifier.clients(owner):
                if context.can_answer(method, params):
                    return await watcher.questions.answer(context, server, method, params)
        if method == ROOTS:
            return NO_ROOTS
        raise unanswerable(method[:80])

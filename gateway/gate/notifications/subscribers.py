"""The clients that get notifications between their calls, and when their lists have changed."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from gateway.errors import GatewayError
from gateway.gate.context import RequestContext
from gateway.gate.views import Views
from gateway.protocol import Era
from gateway.tasks import Tasks
from gateway.upstream.target import Key

# Each list that can change, and the kinds of item in it.
LISTS = {
    "tools": ("tools",),
    "prompts": ("prompts",),
    "resources": ("resources", "resourceTemplates"),
}


@dataclass(eq=False)
class Subscriber:
    """A session, or one `subscriptions/listen`."""

    sandbox_id: str
    lists: Collection[str] = tuple(LISTS)
    context: RequestContext | None = None  # Set while its long-lived stream is open.
    digests: dict[str, str] = field(default_factory=dict)  # Of each list, as it last saw it.
    # Each URI, with its server and the era of the connection that brings its updates.
    subscriptions: dict[str, tuple[str, Era]] = field(default_factory=dict)

    def saw_list(self, kind: str, digest: str) -> None:
        self.digests.setdefault(kind, digest)

    @contextmanager
    def subscribing(self, uri: str, server: str, era: Era) -> Iterator[None]:
        """Adds the subscription now, and takes a new one back if the block fails."""
        is_new = uri not in self.subscriptions
        self.subscriptions[uri] = (server, era)
        try:
            yield
        except BaseException:
            if is_new:
                self.subscriptions.pop(uri, None)
            raise


class Notifier:
    """Keeps track of subscribers, and sends them `list_changed` notifications."""

    def __init__(self, views: Views) -> None:
        self._views = views
        self._subscribers: dict[str, set[Subscriber]] = {}
        self._unchecked: set[str] = set()
        self._tasks = Tasks()

    def add(self, subscriber: Subscriber) -> None:
        self._subscribers.setdefault(subscriber.sandbox_id, set()).add(subscriber)

    def remove(self, subscriber: Subscriber) -> None:
        others = self._subscribers.get(subscriber.sandbox_id, set())
        others.discard(subscriber)
        if not others:
            self._subscribers.pop(subscriber.sandbox_id, None)

    def subscribers(self, sandbox_id: str | None) -> Iterator[Subscriber]:
        """One sandbox's subscribers, or with None, all."""
        for one in list(self._subscribers) if sandbox_id is None else [sandbox_id]:
            yield from list(self._subscribers.get(one, ()))

    def clients(self, sandbox_id: str) -> list[RequestContext]:
        """The clients that can be sent a log message or a request outside any call."""
        clients = (subscriber.context for subscriber in self.subscribers(sandbox_id))
        return [context for context in clients if context and context.era == "handshake"]

    def subscribed_uris(self, key: Key) -> set[str]:
        """The resources that somebody is subscribed to through this connection."""
        return {
            uri
            for subscriber in self.subscribers(key.owner or None)
            for uri, source in subscriber.subscriptions.items()
            if source == (key.server, key.era)
        }

    async def catch_up(self, subscriber: Subscriber, context: RequestContext) -> None:
        """Notify the subscriber of each list that differs from what it last saw."""
        view = await self._views.of(subscriber.sandbox_id, context.era)
        for name in subscriber.lists:
            digests = {kind: (await view.page(kind)).digest for kind in LISTS[name]}
            changed = any(subscriber.digests.get(kind, new) != new for kind, new in digests.items())
            subscriber.digests |= digests
            if changed:
                context.stream.notify(f"notifications/{name}/list_changed", {})

    def check_soon(self, sandbox_id: str | None) -> None:
        """Something may have changed the lists of one sandbox, or of all."""
        self._unchecked.update(self._subscribers if sandbox_id is None else [sandbox_id])
        if self._unchecked and not len(self._tasks):
            self._tasks.start(self._check()).add_done_callback(self._check_latecomers)

    async def close(self) -> None:
        self._unchecked.clear()
        await self._tasks.cancel()

    def _check_latecomers(self, _: object) -> None:
        if self._unchecked:
            self.check_soon(self._unchecked.pop())

    async def _check(self) -> None:
        while self._unchecked:
            for subscriber in self.subscribers(self._unchecked.pop()):
                if subscriber.context:
                    with suppress(GatewayError):  # Its sandbox is gone, or it is checked later.
                        await self.catch_up(subscriber, subscriber.context)
            await asyncio.sleep(0)

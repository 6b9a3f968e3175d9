"""The clients that listen between their calls, and what each of them is told."""

import asyncio
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.errors import GatewayError
from gateway.gate.client import Client
from gateway.gate.views import Views
from gateway.protocol import Era
from gateway.tasks import Tasks

# Each list that can change, and the kinds of item in it.
LISTS = {
    "tools": ("tools",),
    "prompts": ("prompts",),
    "resources": ("resources", "resourceTemplates"),
}


@dataclass(eq=False)
class Listener:
    """A session, or one `subscriptions/listen`."""

    sandbox_id: str
    lists: Collection[str] = tuple(LISTS)
    client: Client | None = None  # Set while its standing stream is open.
    digests: dict[str, str] = field(default_factory=dict)  # The lists as it last knew them.
    # Each URI, with its server and the era of the connection that brings its updates.
    subscriptions: dict[str, tuple[str, Era]] = field(default_factory=dict)


class Audience:
    def __init__(self, views: Views) -> None:
        self._views = views
        self._listeners: dict[str, set[Listener]] = {}
        self._unchecked: set[str] = set()
        self._tasks = Tasks()

    def add(self, listener: Listener) -> None:
        self._listeners.setdefault(listener.sandbox_id, set()).add(listener)

    def remove(self, listener: Listener) -> None:
        others = self._listeners.get(listener.sandbox_id, set())
        others.discard(listener)
        if not others:
            self._listeners.pop(listener.sandbox_id, None)

    def listeners(self, sandbox_id: str | None) -> Iterator[Listener]:
        """Those of one sandbox, or of all."""
        for one in list(self._listeners) if sandbox_id is None else [sandbox_id]:
            yield from list(self._listeners.get(one, ()))

    def clients(self, sandbox_id: str) -> list[Client]:
        """Those that can be sent a log message or a question outside any call."""
        clients = (listener.client for listener in self.listeners(sandbox_id))
        return [client for client in clients if client and client.era == "handshake"]

    async def catch_up(self, listener: Listener, client: Client) -> None:
        """Tell it of each list that differs from what it knows."""
        view = await self._views.of(listener.sandbox_id, client.era)
        for name in listener.lists:
            digests = {kind: (await view.page(kind)).digest for kind in LISTS[name]}
            changed = any(listener.digests.get(kind, new) != new for kind, new in digests.items())
            listener.digests |= digests
            if changed:
                client.line.notify(f"notifications/{name}/list_changed", {})

    def check_soon(self, sandbox_id: str | None) -> None:
        """Something may have changed the lists of one sandbox, or of all."""
        self._unchecked.update(self._listeners if sandbox_id is None else [sandbox_id])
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
            for listener in self.listeners(self._unchecked.pop()):
                if listener.client:
                    with suppress(GatewayError):  # Its sandbox is gone, or it is checked later.
                        await self.catch_up(listener, listener.client)
            await asyncio.sleep(0)

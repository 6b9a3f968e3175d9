"""Keeps one connection for each sandbox and server: opened on use, closed when idle.

Each sandbox has a share of the processes. At a limit, the longest idle process makes room.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Protocol, TypeVar

from gateway.errors import GatewayError, LimitExceeded
from gateway.fairness import GATEWAY, current_account
from gateway.settings import Settings
from gateway.tasks import Tasks
from gateway.upstream.connection import Connection, restore_subscriptions
from gateway.upstream.failures import NeedsAuth, ServerFailure, SessionLost
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.rpc.channel import Peer
from gateway.upstream.target import SHARED, Key, Local, Target

_FIRST_BACK_OFF_SECONDS = 0.1
_MAX_BACK_OFF_SECONDS = 30
_MAX_SILENT_BACK_OFF_SECONDS = 1.0
# A new process looks idle until the call that started it has been decided again.
_FIRST_CALL_SECONDS = 1.0


class Observer(Protocol):
    """What the pool reports to."""

    def peer_for(self, key: Key) -> Peer:
        """The receiver of the server's messages that belong to no call."""

    def subscriptions_of(self, key: Key) -> Collection[str]: ...

    def listing_changed(self, key: Key, connection: Connection | None) -> None: ...

    def health_changed(self, key: Key, failure: GatewayError | None) -> None: ...


@dataclass
class _Slot:
    connection: Connection | None = None
    opening: asyncio.Task[Connection] | None = None
    failures: int = 0
    last_problem: str = ""
    retry_at: float = 0.0


class Pool:
    """The open connections, by key. It backs off from a server that keeps failing."""

    observer: Observer  # Set before the first connection.

    def __init__(self, processes: Processes, settings: Settings) -> None:
        self._processes = processes
        self._settings = settings
        self._slots: dict[Key, _Slot] = {}
        self._draining: dict[Connection, Key] = {}
        self._starting: dict[asyncio.Task[Connection], Key] = {}  # Outdated ones too.
        self._closing: dict[Connection, asyncio.Task[None]] = {}
        self._local: dict[Connection, Key] = {}  # Those with a process, from its start to its end.
        self._tasks = Tasks()
        processes.on_full.append(lambda: self._make_room(self._local))

    def live(self, key: Key) -> Connection | None:
        slot = self._slots.get(key)
        connection = slot.connection if slot else None
        return connection if connection and not connection.failure.done() else None

    def connections(self) -> Iterator[tuple[Key, Connection]]:
        return ((key, slot.connection) for key, slot in self._slots.items() if slot.connection)

    async def connect(self, key: Key, target: Callable[[], Awaitable[Target]]) -> Connection:
        """A connection whose listing is current. Concurrent callers share one start."""
        if (connection := self.live(key)) is None:
            slot = self._slots.setdefault(key, _Slot())
            if slot.opening is None:
                # Others wait for a shared server's start, so it must not wait for one's turn.
                account = GATEWAY if key.owner == SHARED else current_account()
                slot.opening = self._tasks.start(account.run(self._open, key, slot, target))
                self._starting[slot.opening] = key
                slot.opening.add_done_callback(self._starting.pop)
            connection = await _wait_shared(slot.opening, key)
        if not connection.is_current:
            await _wait_shared(asyncio.ensure_future(connection.catch_up()), key)
        return connection

    def replace(self, key: Key, connection: Connection) -> None:
        """Stop using this connection. Calls in flight on it finish."""
        slot = self._slots.get(key)
        if slot and slot.connection is connection:
            self._retire(key, slot)

    def retire(self, is_outdated: Callable[[Key], bool], is_revoked: Callable[[Key], bool]) -> None:
        """Outdated connections finish their calls first. Revoked ones are closed at once."""
        for key in [key for key in self._slots if is_outdated(key)]:
            self._retire(key, self._slots.pop(key))
        for opening, key in self._starting.items():
            if is_revoked(key):
                opening.cancel()
        for connection, key in list(self._draining.items()):
            if is_revoked(key):
                self._close(connection, "is no longer available to this sandbox")

    async def close_idle(self) -> None:
        """Runs until cancelled."""
        idle_timeout = self._settings.idle_timeout
        while True:
            await asyncio.sleep(min(idle_timeout / 4, 15))
            for key, connection in list(self.connections()):
                if _idle_seconds(connection) > idle_timeout:
                    self.replace(key, connection)

    async def close(self) -> None:
        self.retire(lambda _: True, lambda _: True)
        await self._tasks.wait()

    async def _open(
        self, key: Key, slot: _Slot, target: Callable[[], Awaitable[Target]]
    ) -> Connection:
        try:
            await self._back_off(key, slot)
            peer = self.observer.peer_for(key)
            connection = Connection(await target(), peer, self._processes, self._settings)
            if isinstance(connection.target.address, Local):
                await self._count_in_share(key, connection)
            try:
                with connection.lease():
                    await connection.open(
                        key.era, "stateless" if key.era == "handshake" else "handshake"
                    )
                    await connection.watch_lists()
                    await restore_subscriptions(connection, self.observer.subscriptions_of(key))
            except BaseException as error:
                self._close(connection)
                if isinstance(error, ServerFailure) and not isinstance(error, NeedsAuth):
                    self._count_failure(key, slot, error)
                raise
        finally:
            slot.opening = None
        slot.connection = connection
        if self._slots.get(key) is not slot:  # It became outdated while it was opening.
            self._retire(key, slot)
            raise SessionLost(key.server)
        connection.on_listing = lambda: self.observer.listing_changed(key, connection)
        connection.on_health = lambda failure: self.observer.health_changed(key, failure)
        connection.failure.add_done_callback(lambda _: self._on_lost(key, slot, connection))
        self.observer.health_changed(key, None)
        connection.on_listing()
        return connection

    async def _count_in_share(self, key: Key, connection: Connection) -> None:
        """Outdated processes count too, since a sandbox can keep them busy with long calls."""
        share = self._settings.process_share
        while key.owner != SHARED:
            own = [one for one, other in self._local.items() if other.owner == key.owner]
            if len(own) < share:
                break
            if not await self._make_room(own):
                problem = "this sandbox has too many local servers in use"
                raise LimitExceeded(problem, "max_sandbox_processes", share)
        self._local[connection] = key

    async def _make_room(self, among: Collection[Connection]) -> bool:
        """Close the longest idle of these, or wait for one that is closing. False if none is."""
        idle = [
            one
            for one in among
            if one not in self._closing
            and _idle_seconds(one) > (0 if one.has_served else _FIRST_CALL_SECONDS)
        ]
        if idle:
            longest = max(idle, key=_idle_seconds)
            self.replace(self._local[longest], longest)
            self._close(longest)
            among = [longest]
        if closing := [self._closing[one] for one in among if one in self._closing]:
            await asyncio.wait(closing, return_when=asyncio.FIRST_COMPLETED)
        return bool(closing)

    async def _back_off(self, key: Key, slot: _Slot) -> None:
        await asyncio.sleep(0)  # Lets a loss that has just happened be counted.
        wait = slot.retry_at - time.monotonic()
        if wait > _MAX_SILENT_BACK_OFF_SECONDS:
            problem = f"{slot.last_problem}; it will be tried again in {wait:.0f} s"
            raise ServerFailure(key.server, problem)
        await asyncio.sleep(wait)

    def _on_lost(self, key: Key, slot: _Slot, connection: Connection) -> None:
        if slot.connection is connection:
            failure = connection.failure.result()
            slot.failures = 0 if connection.has_served else slot.failures
            if isinstance(failure, ServerFailure) and not isinstance(failure, SessionLost):
                self._count_failure(key, slot, failure)
            self._retire(key, slot)

    def _count_failure(self, key: Key, slot: _Slot, failure: ServerFailure) -> None:
        pause = min(_FIRST_BACK_OFF_SECONDS * 2 ** min(slot.failures, 20), _MAX_BACK_OFF_SECONDS)
        slot.failures += 1
        slot.last_problem, slot.retry_at = failure.problem, time.monotonic() + pause
        self.observer.health_changed(key, failure)

    def _retire(self, key: Key, slot: _Slot) -> None:
        connection, slot.connection = slot.connection, None
        if connection:
            self._draining[connection] = key
            self._tasks.start(self._drain(connection))
            self.observer.listing_changed(key, None)

    async def _drain(self, connection: Connection) -> None:
        await connection.drain()
        if connection in self._draining:
            self._close(connection)

    def _close(self, connection: Connection, reason: str = "was disconnected") -> None:
        async def close() -> None:
            try:
                await connection.close(reason)
            finally:
                del self._closing[connection]
                self._local.pop(connection, None)

        self._draining.pop(connection, None)
        self._closing[connection] = self._tasks.start(close())


def _idle_seconds(connection: Connection) -> float:
    since = connection.idle_since
    return 0 if since is None or connection.subscriptions else time.monotonic() - since


T = TypeVar("T")


async def _wait_shared(work: asyncio.Future[T], key: Key) -> T:
    """Wait for work that others wait for too, shielded from cancellation in both directions."""
    work.add_done_callback(lambda done: done.cancelled() or done.exception())
    await asyncio.wait([work])
    if work.cancelled():
        raise ServerFailure(key.server, "is no longer available to this sandbox")
    return work.result()

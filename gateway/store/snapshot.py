"""Keeps the in-memory state, which calls read without a query, in sync with the database."""

import asyncio
import logging
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from sqlalchemy import Connection, Executable, Row, func, select, update

from gateway.errors import GatewayError, Unavailable
from gateway.store.authentication import authenticator_of
from gateway.store.database import Database
from gateway.store.driver import announce_change
from gateway.store.tables import audit_head, generation, manifest
from gateway.tasks import Tasks

logger = logging.getLogger(__name__)

_SILENCE_ALLOWED_SECONDS = 2  # On top of the database's own timeout.
_LOOK_SECONDS = 1
_PAUSE_SECONDS = 0.02
# Someone who can write to the database could hold the generation back, to hide a change.
_VERSIONS = select(
    generation.c.value,
    select(func.max(manifest.c.version)).scalar_subquery(),
    select(func.max(audit_head.c.manifest_mac)).scalar_subquery(),
)


class Follower(Protocol):
    """A part of the in-memory state, which reloads itself after a change."""

    def load(self, connection: Connection) -> Callable[[], None]:
        """Read what changed, in a worker thread. Return the step that puts it in force."""


def next_generation(connection: Connection) -> int:
    """Raise the generation number, so that every process reloads after this transaction."""
    announce_change(connection)
    bump = update(generation).values(value=generation.c.value + 1).returning(generation.c.value)
    return int(_generation_row(connection, bump).value)


class Snapshot:
    """Reloads every follower when the database's generation number rises, or a row is refused."""

    def __init__(self, database: Database) -> None:
        self.generation = -1
        self._loaded: tuple[Any, ...] = ()  # `_VERSIONS`, and the number of refused rows.
        self._manifest_mac: str | None = None
        self._database = database
        self._followers: list[Follower] = []
        self._listeners: list[Callable[[], None]] = []
        self._refreshing = asyncio.Lock()
        self._news = asyncio.Event()
        self._next_look: asyncio.Event | None = None
        self._problem: str | None = None
        self._asked_at: float | None = None  # Set while the database has yet to answer.
        self._reaching: tuple[str, asyncio.Task[None]] | None = None
        self._tasks = Tasks()
        self.is_behind = False  # A change is known, and is being loaded.

    def add(self, follower: Follower) -> None:
        self._followers.append(follower)

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def require_current(self) -> None:
        """Raises if this process may have missed a change, such as a revoked token."""
        if self._problem:
            raise _not_current(self._problem)
        if self._asked_at:
            self._require_answering()

    async def caught_up(self) -> None:
        """Wait for the change that is being loaded. Compiling a large policy can take seconds."""
        async with self._refreshing:
            pass

    async def look_again(self) -> None:
        """Wait briefly for changes that were committed by now. Callers share one query."""
        self._next_look = self._next_look or asyncio.Event()
        self._news.set()
        with suppress(TimeoutError):
            async with asyncio.timeout(_LOOK_SECONDS):
                await self._next_look.wait()

    async def reach(self, manifest_mac: str) -> None:
        """Load the change that wrote this manifest, if need be. Callers share one refresh."""
        if manifest_mac != self._manifest_mac:
            if self._reaching is None or self._reaching[0] != manifest_mac:
                self._reaching = manifest_mac, self._tasks.start(self.refresh())
            await asyncio.shield(self._reaching[1])

    async def refresh(self) -> None:
        self._require_answering()  # Rather than queue behind a query that hangs.
        async with self._refreshing:
            self._asked_at = time.monotonic()
            try:
                # Taken before the transaction begins, which must then see at least that version.
                known = authenticator_of(self._database.backend.engine).latest_version
                latest, swaps = await self._database.read(partial(self._load, known))
            except Exception as error:
                self._problem = error.message if isinstance(error, GatewayError) else "see its log"
                raise
            finally:
                self._asked_at, self.is_behind = None, False
            self._problem = None
            if latest == self._loaded:
                return
            for swap in swaps:  # No await here, so a call sees all of a change or none of it.
                swap()
            self.generation, _, self._manifest_mac, _ = self._loaded = latest
            for listener in self._listeners:
                listener()

    async def follow(self) -> None:
        """Pick up other processes' changes, until cancelled."""
        backend, news = self._database.backend, self._news
        async with asyncio.TaskGroup() as group:
            group.create_task(backend.listen(news.set))
            while True:
                with suppress(TimeoutError):
                    async with asyncio.timeout(backend.poll_seconds):
                        await news.wait()
                news.clear()
                look, self._next_look = self._next_look, None
                await self._refresh_and_report()
                if look:
                    look.set()
                    # Unauthenticated requests trigger a refresh, so throttle it.
                    await asyncio.sleep(_PAUSE_SECONDS)

    def _require_answering(self) -> None:
        allowed = self._database.timeout + _SILENCE_ALLOWED_SECONDS
        if self._asked_at and time.monotonic() - self._asked_at > allowed:
            raise _not_current("the database does not answer")

    async def _refresh_and_report(self) -> None:
        was_current = self._problem is None
        try:
            await self.refresh()
        except Exception as error:
            if was_current:
                unexpected = not isinstance(error, GatewayError)
                logger.error("cannot read the latest state: %s", error, exc_info=unexpected)
        else:
            if not was_current:
                logger.info("the database answers again")

    def _load(
        self, known_version: int, connection: Connection
    ) -> tuple[tuple[Any, ...], list[Callable[[], None]]]:
        authenticator = authenticator_of(connection)
        latest = (*_generation_row(connection, _VERSIONS), authenticator.refusals)
        self._asked_at = None
        if latest == self._loaded and (latest[1] or 0) >= known_version:
            return latest, []
        self.is_behind = True
        with authenticator.holding_manifest(connection, known_version) as current:
            authenticator.note_committed(current.version)
            return latest, [follower.load(connection) for follower in self._followers]


def _generation_row(connection: Connection, statement: Executable) -> Row[Any]:
    rows = connection.execute(statement).all()
    if len(rows) != 1:
        raise Unavailable(
            f"the table `generation` has {len(rows)} rows instead of one: the database was "
            "changed outside the gateway"
        )
    return rows[0]


def _not_current(problem: str) -> Unavailable:
    return Unavailable(f"the gateway cannot confirm that it is current: {problem}")

"""Keeps the in-memory state, which calls read without a query, level with the database."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from sqlalchemy import Connection, select, update

from gateway.errors import GatewayError, Unavailable
from gateway.store.database import Database
from gateway.store.tables import generation

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.2


class Follower(Protocol):
    def load(self, connection: Connection) -> Callable[[], None]:
        """Read what changed, in a worker thread. Return the step that puts it in force."""


def next_generation(connection: Connection) -> int:
    """Mark this transaction as one that every process must hear of."""
    bump = update(generation).values(value=generation.c.value + 1).returning(generation.c.value)
    return int(connection.scalars(bump).one())


class Snapshot:
    def __init__(self, database: Database) -> None:
        self.generation = -1
        self._database = database
        self._followers: list[Follower] = []
        self._listeners: list[Callable[[], None]] = []
        self._refreshing = asyncio.Lock()
        self._problem: str | None = None

    def add(self, follower: Follower) -> None:
        self._followers.append(follower)

    def on_change(self, listener: Callable[[], None]) -> None:
        self._listeners.append(listener)

    def require_current(self) -> None:
        """A process that may have missed a revocation must not decide."""
        if self._problem:
            raise Unavailable(f"the gateway cannot confirm that it is current: {self._problem}")

    async def refresh(self) -> None:
        async with self._refreshing:
            try:
                latest, swaps = await self._database.read(self._load)
            except Exception as error:
                self._problem = error.message if isinstance(error, GatewayError) else "see its log"
                raise
            self._problem = None
            if latest == self.generation:
                return
            for swap in swaps:  # No await here, so a call sees all of a change or none of it.
                swap()
            self.generation = latest
            for listener in self._listeners:
                listener()

    async def follow(self) -> None:
        """Pick up other processes' changes, until cancelled."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            was_current = self._problem is None
            try:
                await self.refresh()
            except Exception as error:
                if was_current:
                    unexpected = not isinstance(error, GatewayError)
                    logger.error("cannot read the latest state: %s", error, exc_info=unexpected)

    def _load(self, connection: Connection) -> tuple[int, list[Callable[[], None]]]:
        latest = int(connection.scalars(select(generation.c.value)).one())
        if latest == self.generation:
            return latest, []
        return latest, [follower.load(connection) for follower in self._followers]

"""What differs between the databases. All else is the same code."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from sqlalchemy import Connection, Engine, RootTransaction


class Backend(Protocol):
    """The operations that SQLite and PostgreSQL do differently."""

    engine: Engine
    driver_error: type[Exception]
    poll_seconds: float  # How often to ask whether something has changed.

    def setting_up(self) -> AbstractContextManager[object]:
        """Held while a process first connects and migrates."""

    def room_to_write(self, may_use_reserve: bool) -> AbstractContextManager[object]:
        """Held around a writing transaction. Raises DiskFull if there is no space for it."""

    def begin_reading(self, connection: Connection) -> None:
        """From here on, the transaction sees the database as it was at one moment."""

    def begin_writing(self, connection: Connection) -> None:
        """Wait until no other process is writing, so that what this one reads stays true."""

    def begin_without_waiting(self) -> RootTransaction | None:
        """A writing transaction whose statements will not block, or None."""

    def close(self) -> None: ...

    async def listen(self, on_change: Callable[[], None]) -> None:
        """Report other processes' changes sooner than polling would, until cancelled."""

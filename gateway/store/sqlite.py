"""SQLite: one file in the home, shared by the processes of one host."""

import fcntl
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, RootTransaction, create_engine, event

from gateway.errors import Unavailable


class Sqlite:
    """The SQLite backend."""

    driver_error: type[Exception] = sqlite3.Error
    poll_seconds = 0.2

    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._no_wait_connection: Connection | None = None
        self.engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": timeout, "isolation_level": None},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self.engine, "connect", _configure)

    @contextmanager
    def setting_up(self) -> Iterator[None]:
        with self._path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Switching a new file to WAL does not wait its turn.
            if not self._path.exists():
                self._path.touch(mode=0o600)
            self._inode = self._path.stat().st_ino
            yield

    def begin_reading(self, connection: Connection) -> None:
        connection.connection.cursor().execute("BEGIN")

    def begin_writing(self, connection: Connection) -> None:
        # SQLite would go on writing to a deleted file, where no reviewer could find the records.
        if not self._is_same_file():
            raise Unavailable("the database file was removed or replaced; restart the gateway")
        connection.connection.cursor().execute("BEGIN IMMEDIATE")

    def begin_without_waiting(self) -> RootTransaction | None:
        if not self._is_same_file():
            return None
        if self._no_wait_connection is None:
            self._no_wait_connection = self.engine.connect()
            self._no_wait_connection.connection.cursor().execute("PRAGMA busy_timeout=0")
        self._no_wait_connection.connection.cursor().execute("BEGIN IMMEDIATE")
        return self._no_wait_connection.begin()

    def close(self) -> None:
        if self._no_wait_connection:
            self._no_wait_connection.close()
        self.engine.dispose()

    async def listen(self, on_change: Callable[[], None]) -> None:
        """SQLite has no notifications, so changes are found by polling."""

    def _is_same_file(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino == self._inode
        return False


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA wal_autocheckpoint=4096")

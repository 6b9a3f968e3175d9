"""SQLite: one file in the home, shared by the processes of one host."""

import fcntl
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import URL, Connection, RootTransaction, create_engine, event

from gateway.errors import DiskFull, Unavailable
from gateway.store.reserve import Reserve

_LARGE_TRANSACTION_BYTES = 8 << 20  # One batch of a prune stays below this.
_DISK_FULL = (
    "the gateway's disk is full; free some of it, or run `cedargate audit prune` "
    "with an archive on another disk"
)


class Sqlite:
    """The SQLite backend."""

    driver_error: type[Exception] = sqlite3.Error
    poll_seconds = 0.2

    def __init__(self, path: Path, timeout: float, reserve_bytes: int = 0) -> None:
        self._path = path
        self._reserve = Reserve(path.with_suffix(".reserve"), reserve_bytes)
        self._margin = self._reserve.size // 2  # With less room than this, the disk counts as full.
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
            with self._reserve.released() if self._is_short_of(self._margin) else nullcontext():
                yield
            self._reserve.fill()

    @contextmanager
    def room_to_write(self, may_use_reserve: bool) -> Iterator[None]:
        # A prune frees pages inside the file. They count as room, so that calls then go on.
        if self._is_short_of(self._margin):
            self._empty_wal()
            if not may_use_reserve and self._is_short_of(self._margin - self._reusable_bytes()):
                raise DiskFull(_DISK_FULL)
        # Even a write into those pages goes through the write-ahead log, which is another file.
        if self._is_short_of(min(self._margin, _LARGE_TRANSACTION_BYTES)):
            with self._reserve.released():
                self._empty_wal()
                yield
                self._empty_wal()
        else:
            yield
            if may_use_reserve:
                self._reserve.fill()

    def begin_reading(self, connection: Connection) -> None:
        connection.connection.cursor().execute("BEGIN")

    def begin_writing(self, connection: Connection) -> None:
        # SQLite would go on writing to a deleted file, where no reviewer could find the records.
        if not self._is_same_file():
            raise Unavailable("the database file was removed or replaced; restart the gateway")
        connection.connection.cursor().execute("BEGIN IMMEDIATE")

    def begin_without_waiting(self) -> RootTransaction | None:
        if not self._is_same_file() or self._is_short_of(self._margin):
            return None
        connection = self._without_waiting()
        connection.connection.cursor().execute("BEGIN IMMEDIATE")
        return connection.begin()

    def close(self) -> None:
        if self._no_wait_connection:
            self._no_wait_connection.close()
        self.engine.dispose()

    async def listen(self, on_change: Callable[[], None]) -> None:
        """SQLite has no notifications, so changes are found by polling."""

    def _without_waiting(self) -> Connection:
        if self._no_wait_connection is None:
            self._no_wait_connection = self.engine.connect()
            self._no_wait_connection.connection.cursor().execute("PRAGMA busy_timeout=0")
        return self._no_wait_connection

    def _is_short_of(self, wanted_bytes: int) -> bool:
        # If the folder was removed, `begin_writing` says so.
        with suppress(FileNotFoundError):
            return wanted_bytes > 0 and self._reserve.free_bytes() < wanted_bytes
        return False

    def _empty_wal(self) -> None:
        """Give the write-ahead log's space back, unless a reader or the full disk prevents it."""
        with suppress(sqlite3.OperationalError):
            self._pragma("wal_checkpoint(TRUNCATE)")

    def _reusable_bytes(self) -> int:
        return self._pragma("freelist_count") * self._pragma("page_size")

    def _pragma(self, name: str) -> int:
        cursor = self._without_waiting().connection.cursor()
        cursor.execute(f"PRAGMA {name}")
        return int(cursor.fetchall()[0][0])

    def _is_same_file(self) -> bool:
        with suppress(FileNotFoundError):
            return self._path.stat().st_ino == self._inode
        return False


def _configure(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA wal_autocheckpoint=4096")

"""Connections and transactions."""

import asyncio
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import Connection, RootTransaction, exc

from gateway.errors import InvalidInput, Unavailable
from gateway.store import schema
from gateway.store.backend import Backend
from gateway.store.sqlite import Sqlite

T = TypeVar("T")

_SILENCE_SECONDS = 5


class Database:
    """Runs reading transactions in worker threads, and writing ones in turn in one thread."""

    def __init__(
        self,
        place: Path | str,
        timeout: float,
        *,
        before_migrating: Callable[[Connection], None] | None = None,
        reserve_bytes: int = 0,
        is_set_up: bool = False,
    ) -> None:
        """`place` is an SQLite file's path, or a PostgreSQL URL.

        `before_migrating` can raise, to leave a database of another release as it is.
        `reserve_bytes` is the space that SQLite keeps back for a full disk.
        With `is_set_up`, nothing is created or migrated.
        """
        self.backend = (
            Sqlite(place, timeout, reserve_bytes)
            if isinstance(place, Path)
            else _postgres(place, timeout)
        )
        self._place = place
        self.timeout = timeout
        self.patience = timeout + _SILENCE_SECONDS  # After this, a commit is given up on.
        self._failures = (exc.DBAPIError, exc.TimeoutError, self.backend.driver_error)
        # One writing thread: writers would only queue on the database's lock anyway.
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="database-writer")
        self._unfinished: set[Future[Any]] = set()
        self._write_connection: Connection | None = None
        self._asked_at: float | None = None  # The first attempt since it last answered.
        if is_set_up:
            return
        with self.backend.setting_up():
            with self.reading() as connection:
                is_current = schema.is_current(connection)
                if before_migrating and not is_current:
                    before_migrating(connection)
            if not is_current:
                self._write(schema.make_current, may_use_reserve=True)

    @property
    def silent_seconds(self) -> float:
        """For how long transactions have been tried, and none has been answered."""
        asked_at = self._asked_at
        return 0 if asked_at is None else time.monotonic() - asked_at

    def __reduce__(self) -> tuple[Any, ...]:
        """For a child process that reads. It connects by itself, and libpq needs its variables."""
        names = () if isinstance(self._place, Path) else os.environ
        variables = {name: os.environ[name] for name in names if name.startswith("PG")}
        return _reopened, (self._place, self.timeout, variables)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees the database as it was at one moment."""
        try:
            with ExitStack() as transaction:
                with self._expecting_answer():
                    connection = transaction.enter_context(self.backend.engine.begin())
                    self.backend.begin_reading(connection)
                yield connection
        except self._failures as error:
            raise _unavailable(error) from error

    async def read(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.reading() as connection:
                return work(connection)

        return await asyncio.to_thread(run)

    async def write(self, work: Callable[[Connection], T], *, may_use_reserve: bool = False) -> T:
        """Run `work` in one transaction, and return once that is synced to disk.

        On a full disk it raises DiskFull, unless it may use the reserve. What a sandbox can cause
        at will must not, or nothing would be left for the prune.
        """
        return await self._in_writer(self._write, work, may_use_reserve)

    async def migrate(self, work: Callable[[Connection], T]) -> T:
        """Like `write`, at a start. It waits for other processes' migrations, however slow."""

        def run() -> T:
            with self.backend.setting_up():
                return self._write(work, may_use_reserve=True)

        return await self._in_writer(run)

    def submit(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """Like `write`, but begun at once. Transactions run in the order of submission."""
        return self._in_writer(self._write, work)

    def submit_short(self, work: Callable[[Connection], None]) -> asyncio.Future[None]:
        """Like `submit`, for quick statements. If the lock is free, they run on the loop.

        Only the sync then goes to the thread. Each statement there would have to win the
        interpreter's lock back from a busy event loop, which takes longer than the statement.
        """
        try:
            transaction = None if self._unfinished else self.backend.begin_without_waiting()
        except self._failures:
            transaction = None  # `submit` will wait for the lock, or report the error.
        if transaction is None:
            return self.submit(work)
        failure = None
        try:
            work(transaction.connection)
        except Exception as error:
            failure = error
        return self._in_writer(self._finish, transaction, failure)

    def close(self) -> None:
        self._writer.shutdown()
        self._disconnect()
        self.backend.close()

    @contextmanager
    def _expecting_answer(self) -> Iterator[None]:
        self._asked_at = self._asked_at or time.monotonic()
        yield
        self._asked_at = None

    def _in_writer(self, job: Callable[..., T], *args: object) -> asyncio.Future[T]:
        running = self._writer.submit(job, *args)
        self._unfinished.add(running)
        running.add_done_callback(self._unfinished.discard)
        return asyncio.wrap_future(running)

    def _finish(self, transaction: RootTransaction, failure: Exception | None) -> None:
        try:
            with transaction:
                if failure:
                    raise failure
        except self._failures as error:
            raise _unavailable(error) from error

    def _write(self, work: Callable[[Connection], T], may_use_reserve: bool = False) -> T:
        try:
            with (
                self.backend.room_to_write(may_use_reserve),
                self._expecting_answer(),
                self._begin() as transaction,
            ):
                return work(transaction.connection)
        except self._failures as error:
            if self._write_connection and self._write_connection.invalidated:
                self._disconnect()
            raise _unavailable(error) from error

    def _begin(self) -> RootTransaction:
        was_connected = self._write_connection is not None
        connection = self._write_connection = (
            self._write_connection or self.backend.engine.connect()
        )
        transaction = connection.begin()
        try:
            self.backend.begin_writing(connection)
        except Exception:
            if not getattr(connection.connection.dbapi_connection, "closed", False):
                transaction.rollback()
                raise
            self._disconnect()
            if not was_connected:
                raise
            return self._begin()  # The server was restarted or demoted while this lay idle.
        return transaction

    def _disconnect(self) -> None:
        connection, self._write_connection = self._write_connection, None
        if connection:
            connection.invalidate()
            connection.close()


def _reopened(place: Path | str, timeout: float, variables: dict[str, str]) -> Database:
    os.environ.update(variables)
    return Database(place, timeout, is_set_up=True)


def _postgres(url: str, timeout: float) -> Backend:
    try:
        from gateway.store.postgres import Postgres
    except ImportError:
        advice = 'run `pip install ".[postgres]"` in Cedargate\'s folder'
        raise InvalidInput(f"CEDARGATE_DATABASE_URL needs a PostgreSQL driver; {advice}") from None
    return Postgres(url, timeout)


def _unavailable(error: Exception) -> Unavailable:
    # Only the first line: PostgreSQL's later ones can quote a row.
    cause = str(getattr(error, "orig", error)).partition("\n")[0]
    return Unavailable(f"the database failed: {cause}")

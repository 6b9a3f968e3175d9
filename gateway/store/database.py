"""Connections and transactions. All that is particular to SQLite is in this file."""

import asyncio
import fcntl
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    URL,
    Column,
    Connection,
    MetaData,
    PrimaryKeyConstraint,
    String,
    Table,
    create_engine,
    event,
    inspect,
    text,
)
from sqlalchemy.exc import DBAPIError

from gateway.errors import Unavailable
from gateway.store import tables

T = TypeVar("T")


class Database:
    def __init__(self, path: Path, timeout: float) -> None:
        self._path = path
        self._engine = create_engine(
            URL.create("sqlite", database=str(path)),
            connect_args={"timeout": timeout, "isolation_level": None},
            hide_parameters=True,
            max_overflow=-1,
        )
        event.listen(self._engine, "connect", _configure_sqlite)
        # One writing thread: writers would only queue on the database's lock anyway.
        self._writer = ThreadPoolExecutor(1, thread_name_prefix="database-writer")
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Switching a new file to WAL does not wait its turn.
            if not path.exists():
                path.touch(mode=0o600)
            with self._failures():
                self._write_connection = self._engine.connect()
            self._migrate()
        self._inode = path.stat().st_ino

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A transaction that sees the database as it was at one moment."""
        with self._failures(), self._engine.begin() as connection:
            connection.exec_driver_sql("BEGIN")
            yield connection

    async def read(self, work: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self.reading() as connection:
                return work(connection)

        return await asyncio.to_thread(run)

    async def write(self, work: Callable[[Connection], T]) -> T:
        """Run `work` in one transaction, and return once that is synced to disk."""
        return await self.submit(work)

    def submit(self, work: Callable[[Connection], T]) -> asyncio.Future[T]:
        """The same, begun at once. Transactions run in the order that they are submitted."""
        return asyncio.get_running_loop().run_in_executor(self._writer, self._write, work)

    def close(self) -> None:
        self._writer.shutdown()
        self._write_connection.close()
        self._engine.dispose()

    def _write(self, work: Callable[[Connection], T]) -> T:
        # SQLite would go on writing to a deleted file, where no reviewer could find the records.
        if not _is_same_file(self._path, self._inode):
            raise Unavailable("the database file was removed or replaced; restart the gateway")
        with self._writing() as connection:
            return work(connection)

    @contextmanager
    def _writing(self) -> Iterator[Connection]:
        with self._failures(), self._write_connection.begin():
            self._write_connection.connection.cursor().execute("BEGIN IMMEDIATE")
            yield self._write_connection

    @contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (DBAPIError, sqlite3.Error) as error:
            raise Unavailable(f"the database failed: {getattr(error, 'orig', error)}") from error

    def _migrate(self) -> None:
        with self.reading() as connection:
            if _schema_revision(connection) == tables.SCHEMA_REVISION:
                return
        with self._writing() as connection:
            if inspect(connection).get_table_names():
                upgrade(connection)
            else:
                _create_tables(connection)


def upgrade(connection: Connection) -> None:
    # Alembic is slow to import, and only a database of another release needs it.
    from alembic import command, config, util

    settings = config.Config()
    folder = str(Path(__file__).with_name("migrations"))
    settings.set_main_option("script_location", folder.replace("%", "%%"))
    settings.attributes["connection"] = connection
    try:
        command.upgrade(settings, "head")
    except util.CommandError:
        raise Unavailable(
            f"the database has format {_schema_revision(connection)}, which a newer "
            "Cedargate wrote; upgrade Cedargate to open it"
        ) from None


def _create_tables(connection: Connection) -> None:
    """What the migrations make of an empty database. A test holds the two equal."""
    tables.metadata.create_all(connection, checkfirst=False)
    connection.execute(tables.generation.insert().values(value=0))
    version = Table(
        "alembic_version",
        MetaData(),
        Column("version_num", String(32), nullable=False),
        PrimaryKeyConstraint("version_num", name="alembic_version_pkc"),
    )
    version.create(connection)
    connection.execute(version.insert().values(version_num=tables.SCHEMA_REVISION))


def _schema_revision(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    revision: str | None = connection.scalar(text("SELECT version_num FROM alembic_version"))
    return revision


def _is_same_file(path: Path, inode: int) -> bool:
    try:
        return path.stat().st_ino == inode
    except FileNotFoundError:
        return False


def _configure_sqlite(connection: sqlite3.Connection, _record: Any) -> None:
    connection.execute("PRAGMA journal_mode=WAL")
    connection.execute("PRAGMA synchronous=FULL")
    connection.execute("PRAGMA wal_autocheckpoint=4096")

"""Statements that go straight to the driver. Only what runs for every call is worth that.

Each round trip lets go of the interpreter's lock and then waits for it, so they are kept few.
"""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain
from typing import Any

from sqlalchemy import Connection, Table

CHANNEL = "cedargate"
_ROWS_TO_A_STATEMENT = 64


def announce_change(connection: Connection) -> None:
    """Notify the other replicas when the transaction commits."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"NOTIFY {CHANNEL}")


def execute(connection: Connection, statement: str, values: Sequence[Any]) -> Any:
    """Run a statement that has `?` for each value, and give its cursor."""
    own: Any = connection.connection.driver_connection
    if connection.dialect.name == "sqlite":
        return own.execute(statement, values)
    from psycopg import RawCursor  # The usual cursor parses a long statement anew each time.

    return RawCursor(own).execute(_numbered(statement), values)


@contextmanager
def savepoint(connection: Connection) -> Iterator[None]:
    """What the block wrote is rolled back if it raises, and the transaction goes on."""
    cursor = connection.connection.cursor()
    cursor.execute("SAVEPOINT block")
    try:
        yield
    except BaseException:
        cursor.execute("ROLLBACK TO SAVEPOINT block")
        raise
    finally:
        cursor.execute("RELEASE SAVEPOINT block")


def select_all(connection: Connection, table: Table) -> list[tuple[Any, ...]]:
    return list(execute(connection, _select_sql(table), ()).fetchall())


def update_all(connection: Connection, table: Table, values: Mapping[str, Any]) -> None:
    execute(connection, _update_sql(table, tuple(values)), list(values.values()))


def insert_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    """The rows have the same keys, in the same order."""
    for start in range(0, len(rows), _ROWS_TO_A_STATEMENT):
        some = rows[start : start + _ROWS_TO_A_STATEMENT]
        statement = _insert_sql(table, tuple(some[0]), len(some), connection.dialect.name)
        execute(connection, statement, list(chain.from_iterable(row.values() for row in some)))


@lru_cache(256)
def _numbered(statement: str) -> bytes:
    first, *others = statement.split("?")
    return (first + "".join(f"${at}{part}" for at, part in enumerate(others, 1))).encode()


@lru_cache
def _select_sql(table: Table) -> str:
    return f"SELECT {', '.join(table.columns.keys())} FROM {table.name}"


@lru_cache
def _update_sql(table: Table, columns: tuple[str, ...]) -> str:
    return f"UPDATE {table.name} SET {', '.join(f'{name} = ?' for name in columns)}"


@lru_cache
def _insert_sql(table: Table, columns: tuple[str, ...], count: int, dialect: str) -> str:
    # Told that a failure ends the transaction, SQLite keeps no journal of the statement.
    verb = "INSERT OR ROLLBACK" if dialect == "sqlite" else "INSERT"
    values = ", ".join([f"({', '.join('?' * len(columns))})"] * count)
    return f"{verb} INTO {table.name} ({', '.join(columns)}) VALUES {values}"

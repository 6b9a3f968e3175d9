"""Which database the tests use, and ways to go round the gateway to it.

TEST_DATABASE=postgres puts every Gateway and Store on PostgreSQL. The default is SQLite.
"""

import os
import sqlite3
from contextlib import ExitStack, closing, contextmanager
from functools import cache, lru_cache, partial
from pathlib import Path

import pytest

KIND = os.environ.get("TEST_DATABASE", "sqlite")
assert KIND in ("sqlite", "postgres"), "TEST_DATABASE must be sqlite or postgres"
ON_POSTGRES = KIND == "postgres"
only_sqlite = pytest.mark.skipif(ON_POSTGRES, reason="it is about SQLite alone")
started = ExitStack()  # Closed when the tests end.


@cache
def shared_postgres():
    from tests.harness.postgres import Postgres

    return started.enter_context(closing(Postgres()))


@cache
def place_in(folder):
    """The database that belongs to a home: a file's path, or a URL."""
    return shared_postgres().new_database() if ON_POSTGRES else folder / "cedargate.db"


def sql(place, statement, *values):
    """Runs one statement, with `?` for its values, as someone with access to the database can."""
    if isinstance(place, Path):
        with closing(_connect(place)) as connection:
            return _run(connection, statement, *values)
    return _run(_kept_connection(place), statement, *values)


@contextmanager
def transaction(place):
    """Gives a function like `sql`. A running gateway sees all of its statements, or none."""
    with closing(_connect(place)) as connection:
        is_file = isinstance(place, Path)
        connection.execute(
            "BEGIN IMMEDIATE" if is_file else "BEGIN; LOCK audit_head IN EXCLUSIVE MODE"
        )
        yield partial(_run, connection)
        connection.execute("COMMIT")


locked = transaction  # No other connection can write inside it.


def _run(connection, statement, *values):
    if isinstance(connection, sqlite3.Connection):
        return connection.execute(statement, values).fetchall()
    cursor = connection.execute(statement.replace("?", "%s"), values or None)
    return cursor.fetchall() if cursor.description else []


def _connect(place):
    if isinstance(place, Path):
        return sqlite3.connect(place, timeout=20, isolation_level=None)
    import psycopg

    return psycopg.connect(place, autocommit=True)


_kept_connection = lru_cache(1)(_connect)  # PostgreSQL starts a process for each.

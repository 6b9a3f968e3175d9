"""A new database is made without Alembic, so it has to be what the migrations would make."""

import sqlite3
from contextlib import closing

from sqlalchemy import create_engine

from gateway.store.database import Database
from gateway.store.schema import upgrade


def contents(path):
    """Every statement that would rebuild it: tables, constraints, indexes and rows."""
    with closing(sqlite3.connect(path)) as database:
        # SQLite puts an added column on the line of the one before it.
        return sorted(" ".join(statement.split()) for statement in database.iterdump())


def test_a_new_database_equals_a_migrated_one(tmp_path):
    Database(tmp_path / "new.db", 3).close()
    engine = create_engine(f"sqlite:///{tmp_path}/migrated.db")
    with engine.begin() as connection:
        upgrade(connection)
    engine.dispose()
    assert contents(tmp_path / "new.db") == contents(tmp_path / "migrated.db")

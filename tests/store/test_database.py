import asyncio
import subprocess
import sys
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import inspect

from gateway.errors import Unavailable
from gateway.store import schema, tables
from gateway.store.database import Database
from gateway.store.documents import Documents
from gateway.store.snapshot import Snapshot
from tests.harness.databases import only_sqlite, place_in, sql

WRITE_A_DOCUMENT = """
import asyncio, pathlib, sys
from gateway.keys import Keys
from gateway.store import database, documents, snapshot, tables

folder, place, name = pathlib.Path(sys.argv[1]), *sys.argv[2:]
print("ready", flush=True)
sys.stdin.read()
digest = Keys(folder / "keys").digest(b"")
opened = database.Database(place if "://" in place else pathlib.Path(place), 30)
servers = documents.Documents(tables.servers, str, snapshot.Snapshot(opened))
asyncio.run(opened.write(lambda connection: servers.put(connection, name, digest)))
"""


def write_from_processes(folder, names):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", WRITE_A_DOCUMENT, folder, place_in(folder)]
    children = [subprocess.Popen([*command, name], **pipes) for name in names]
    for child in children:
        with child.stdout:
            child.stdout.readline()
    for child in children:  # All have done their imports, so they start as one.
        child.stdin.close()
    assert [child.wait() for child in children] == [0] * len(names)


def opened(folder):
    return closing(Database(place_in(folder), 3))


@pytest.mark.filterwarnings("ignore:.*expression-based index")  # Alembic cannot compare those.
def test_the_migration_gives_exactly_the_declared_tables(tmp_path, monkeypatch):
    monkeypatch.setattr(schema, "make_current", schema.upgrade)
    with opened(tmp_path) as database, database.reading() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, tables.metadata) == []
        assert context.get_current_revision() == tables.SCHEMA_REVISION
        for name, table in tables.metadata.tables.items():
            stored = inspect(connection).get_pk_constraint(name)["constrained_columns"]
            assert stored == table.primary_key.columns.keys()


@only_sqlite
def test_the_database_is_private_and_synced(tmp_path):
    with opened(tmp_path) as database, database.reading() as connection:
        assert connection.exec_driver_sql("PRAGMA journal_mode").scalar() == "wal"
        assert connection.exec_driver_sql("PRAGMA synchronous").scalar() == 2  # FULL
    assert (tmp_path / "cedargate.db").stat().st_mode & 0o777 == 0o600


def test_a_second_process_sees_a_change(tmp_path):
    async def follow(database):
        snapshot, changed = Snapshot(database), asyncio.Event()
        servers = Documents(tables.servers, str, snapshot)
        await snapshot.refresh()
        snapshot.on_change(changed.set)
        follower = asyncio.create_task(snapshot.follow())
        await asyncio.to_thread(write_from_processes, tmp_path, ["new"])
        await asyncio.wait_for(changed.wait(), 30)
        follower.cancel()
        return list(servers.current)

    with opened(tmp_path) as database:
        assert asyncio.run(follow(database)) == ["new"]


def test_a_snapshot_that_cannot_be_read_is_not_current(tmp_path):
    with opened(tmp_path) as database:
        snapshot = Snapshot(database)
        asyncio.run(database.write(tables.generation.drop))
        with pytest.raises(Unavailable):
            asyncio.run(snapshot.refresh())
        with pytest.raises(Unavailable, match="cannot confirm"):
            snapshot.require_current()


def test_racing_first_starts_share_one_database_and_one_key(tmp_path):
    write_from_processes(tmp_path, ["a", "b", "c"])
    with opened(tmp_path) as database, database.reading() as connection:
        digests = Documents(tables.servers, str, Snapshot(database)).all(connection)
    assert (sorted(digests), len(set(digests.values()))) == (["a", "b", "c"], 1)


def test_a_database_from_a_newer_release_is_refused(tmp_path):
    with opened(tmp_path):
        sql(place_in(tmp_path), "UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(Unavailable, match="format 9999, which a newer Cedargate wrote"):
        opened(tmp_path)


@only_sqlite
def test_a_file_that_is_no_database_is_refused_and_kept(tmp_path):
    (tmp_path / "cedargate.db").write_text("notes " * 100)
    with pytest.raises(Unavailable, match="not a database"):
        opened(tmp_path)
    assert (tmp_path / "cedargate.db").read_text() == "notes " * 100

"""A released backup is restored by a later release, whose database has another format."""

import json
import shutil
from contextlib import closing
from pathlib import Path

import anyio
import pytest
from sqlalchemy import BigInteger, Column, Table, inspect

from gateway.backups import format
from gateway.backups.restore import restore
from gateway.errors import Conflict, InvalidInput, Unavailable
from gateway.keys import Keys
from gateway.settings import Settings
from gateway.store import schema, tables
from gateway.store.database import Database
from tests.harness.databases import place_in, sql

DATA = Path(__file__).parents[1] / "released/ab610c3/data"
BACKUP = DATA / "backup.jsonl"
# The backup's rows do not fit the tables that this makes, and it needs those rows to be there.
MIGRATION = """
from alembic import op
from sqlalchemy import BigInteger, Column

revision = "9000"
down_revision = "{current}"


def upgrade():
    op.execute("ALTER TABLE ended_sessions RENAME COLUMN session_id TO session")
    op.create_table("server_count", Column("value", BigInteger))
    op.execute("INSERT INTO server_count SELECT count(*) FROM servers HAVING count(*) > 0")
    {last_step}
"""
FAILS_ON_ROWS = 'op.execute("UPDATE servers SET body = NULL")'
DAMAGES_THE_LOG = "op.execute(\"UPDATE audit_records SET username = 'other'\")"


@pytest.fixture
def place(tmp_path):
    return place_in(tmp_path / "home")


@pytest.fixture
def attempt(tmp_path, place):
    keys = shutil.copytree(DATA / "home/keys", tmp_path / "keys")
    url = place if isinstance(place, str) else None
    settings = Settings(home=tmp_path / "home", keys_dir=keys, database_url=url)
    return lambda path=BACKUP: anyio.run(restore, path, settings)


@pytest.fixture
def next_release(tmp_path, monkeypatch):
    """Makes this process a release that has one more migration."""
    current = tables.SCHEMA_REVISION
    folder = shutil.copytree(schema._MIGRATIONS, tmp_path / "migrations")

    def install(last_step=""):
        text = MIGRATION.format(current=current, last_step=last_step)
        (folder / "versions/9000_next.py").write_text(text)
        monkeypatch.setattr(schema, "_MIGRATIONS", folder)
        monkeypatch.setattr(schema, "_create_tables", schema.upgrade)
        monkeypatch.setattr(tables, "SCHEMA_REVISION", "9000")
        Table("server_count", tables.metadata, Column("value", BigInteger), keep_existing=True)

    yield install
    if "server_count" in tables.metadata.tables:
        tables.metadata.remove(tables.metadata.tables["server_count"])


def contents(place):
    with closing(Database(place, 3)) as database, database.reading() as connection:
        names = inspect(connection).get_table_names()
    return {name: rows for name in names if (rows := sql(place, f"SELECT * FROM {name}"))}


def test_rows_are_loaded_in_their_own_format_and_then_migrated(next_release, attempt, place):
    next_release()
    done = attempt()
    assert sql(place, "SELECT version_num FROM alembic_version") == [("9000",)]
    assert sql(place, "SELECT value FROM server_count") == [(5,)]
    assert len(sql(place, "SELECT session FROM ended_sessions")) == 1
    [(line,)] = sql(place, "SELECT line FROM audit_records WHERE seq = ?", done.last_seq + 1)
    assert json.loads(line)["backup"]["change"] == "restored"
    with pytest.raises(Conflict, match="overwrites nothing"):
        attempt()


@pytest.mark.parametrize(
    ("last_step", "error", "cause"),
    [(FAILS_ON_ROWS, Unavailable, "(?i)not.null"), (DAMAGES_THE_LOG, InvalidInput, "log fails")],
)
def test_a_failed_migration_restores_nothing(next_release, attempt, place, last_step, error, cause):
    next_release(last_step)
    with pytest.raises(error, match=cause):
        attempt()
    assert contents(place) == {"alembic_version": [("9000",)], "generation": [(0,)]}
    next_release()
    attempt()
    assert sql(place, "SELECT value FROM server_count") == [(5,)]


def test_a_used_database_of_an_earlier_release_is_not_even_migrated(next_release, attempt, place):
    attempt()
    before = sql(place, "SELECT version_num FROM alembic_version")
    next_release()
    with pytest.raises(Conflict, match="overwrites nothing"):
        attempt()
    assert sql(place, "SELECT version_num FROM alembic_version") == before


def test_an_earlier_file_format_is_read(attempt, place, monkeypatch):
    monkeypatch.setattr(format, "FORMAT", format.FORMAT + 1)
    attempt()
    assert sql(place, "SELECT count(*) FROM servers") == [(5,)]


def test_a_backup_of_a_newer_release_is_refused(attempt, tmp_path):
    heading, *rest, _ = map(json.loads, BACKUP.read_bytes().splitlines())
    sealer = format.BackupSealer(Keys(tmp_path / "keys"))
    content = sealer.lines([heading | {"schema": "9000", "version": "9.1"}, *rest])
    (path := tmp_path / "newer.jsonl").write_bytes(content + json.dumps(sealer.seal()).encode())
    with pytest.raises(InvalidInput, match=r"newer Cedargate \(9\.1\) .* 9000; upgrade Cedargate"):
        attempt(path)
    assert not (tmp_path / "home").exists()

"""A gateway moves between databases whole, and a restore that is refused leaves nothing."""

import json
import shutil

import anyio
import pytest

from gateway.audit import records
from gateway.backups import dump
from gateway.backups.restore import restore
from gateway.errors import Conflict, InvalidInput
from gateway.settings import Settings
from gateway.store import tables
from tests.audit.support import Store, fill, verify_both
from tests.audit.test_pruning import archive_of
from tests.audit.test_schema import VALIDATOR
from tests.harness.databases import shared_postgres, sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool

SECRET = "marker-of-a-stored-secret"


@pytest.fixture(scope="module")
def server(make_server):
    return make_server(tool("echo"), tool("pay"), http=True)


@pytest.fixture(scope="module")
def client(gateway, server):
    asks = '@requireApproval permit (principal, action, resource == MCP::Tool::"pay"); // é'
    gateway.apply_policy(ALLOW_ALL + asks)
    made = gateway.create_sandbox(gateway.add_server(server, headers={"X-Key": SECRET})).client()
    made.call("echo", {"odd\0key\u2028": 1})
    made.call("unknown\0tool")
    made.call("pay")
    gateway.api("POST", "/keys/audit/rotate")
    return made


@pytest.fixture(scope="module")
def backup(gateway, client, tmp_path_factory):
    gateway.cli("backup", path := tmp_path_factory.mktemp("backup") / "gateway.jsonl")
    return path


@pytest.fixture
def attempt(gateway, tmp_path):
    """Restores these bytes into one new home, with the gateway's keys."""

    def run(content, keys=gateway.home.keys):
        (tmp_path / "given").write_bytes(content)
        return anyio.run(
            restore, tmp_path / "given", Settings(home=tmp_path / "new", keys_dir=keys)
        )

    return run


def test_from_sqlite_to_postgres_and_back(gateway, client, server, backup, make_gateway, tmp_path):
    log, path = gateway.export(), backup
    first = json.loads(path.read_text().partition("\n")[0])["last_seq"]
    for settings in ({"database_url": shared_postgres().new_database()}, {}):
        moved = make_gateway(**settings)
        shutil.copytree(gateway.home.keys, moved.home.keys)
        assert "log verifies" in moved.cli("restore", path).stdout
        client.url = f"{moved.start().url}/mcp"  # With the token and the session that it had.
        assert client.call("echo").text == "{}"
        assert SECRET in json.dumps(server.journal()[-1]["headers"])
        assert len(moved.api("GET", "/approvals")["approvals"]) == 1
        assert moved.api("GET", "/policy/history") == gateway.api("GET", "/policy/history")
        assert moved.verify()["ok"]
        lines = moved.export().splitlines()
        assert lines[:first] == log.splitlines()[:first]
        assert verify_both(lines, gateway.api("GET", "/audit/key")["pem"].encode()).ok
        moved.cli("backup", path := tmp_path / f"{len(lines)}.jsonl")
    changes = [record["backup"]["change"] for record in moved.records("backup")]
    assert changes == ["made", "restored", "made", "restored", "made"]
    assert all(map(VALIDATOR.is_valid, moved.records("backup")))


def test_a_backup_is_private_holds_every_table_and_replaces_no_file(gateway, backup):
    text = backup.read_text()
    assert backup.stat().st_mode & 0o777 == 0o600
    assert all(f'{{"table":"{name}"' in text for name in tables.metadata.tables)
    keys = [path.read_text().strip() for path in gateway.home.keys.iterdir()]
    assert not any(secret in text for secret in (SECRET, gateway.owner_token, *keys))
    assert "never overwritten" in gateway.cli("backup", backup, status=1).stderr
    assert (backup.read_text(), list(backup.parent.iterdir())) == (text, [backup])


def test_a_backup_is_restored_as_an_editor_saves_it_and_only_once(backup, attempt, tmp_path):
    attempt(b"\xef\xbb\xbf" + backup.read_bytes().replace(b"\n", b"\r\n\r\n"))
    before = sql(tmp_path / "new/cedargate.db", "SELECT * FROM audit_head")
    with pytest.raises(Conflict, match="overwrites nothing"):
        attempt(backup.read_bytes())
    assert sql(tmp_path / "new/cedargate.db", "SELECT * FROM audit_head") == before


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda whole: b"", "empty or cut off"),
        (lambda whole: whole[:-200], "cut off at line"),
        (lambda whole: whole[: whole.rindex(b'{"seal"')], "does not end with its seal"),
        (lambda whole: whole + b"[]\n", "damaged"),
        (lambda whole: whole.replace(b"@requireApproval ", b""), "seal is broken"),
        (lambda whole: whole.decode().encode("utf-16"), "plain UTF-8"),
        (lambda whole: whole.replace(b'_backup":1', b'_backup":2'), "newer Cedargate"),
    ],
)
def test_a_damaged_backup_makes_no_database(backup, attempt, tmp_path, damage, cause):
    with pytest.raises(InvalidInput, match=cause):
        attempt(damage(backup.read_bytes()))
    assert not (tmp_path / "new").exists()


def test_missing_and_other_keys_are_named(gateway, backup, attempt, tmp_path):
    with pytest.raises(InvalidInput, match=r"lacks integrity\.key"):
        attempt(backup.read_bytes(), keys := tmp_path / "keys")
    gateway.cli("init-keys", keys)
    assert "already holds keys" in gateway.cli("init-keys", keys, status=1).stderr
    with pytest.raises(InvalidInput, match="are not those of the gateway"):
        attempt(backup.read_bytes(), keys)
    shutil.copy(gateway.home.keys / "integrity.key", keys)
    assert attempt(backup.read_bytes(), keys).unreadable_secrets == 1


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(dump, "_PAGE", 5)
    made = Store(tmp_path)
    made.backups = dump.Backups(made.database, made.chain, made.log, made.keys)
    shutil.copy(made.keys.folder / "integrity.key", made.keys.folder / "master.key")
    yield made
    made.database.close()


async def restored(store, chunks):
    folder = store.keys.folder
    (path := folder.with_name("backup")).write_bytes(b"".join([chunk async for chunk in chunks]))
    return await restore(path, Settings(home=folder.with_name("new"), keys_dir=folder))


@pytest.mark.anyio
async def test_a_pruned_log_that_goes_on_growing(store):
    await fill(store, 5)
    await store.evidence.pruning.prune(archive_of(store.lines()[:4]), "ann")
    chunks = await store.backups.begin("ann")
    last = json.loads(store.lines()[-1])["seq"]
    await store.log.commit(records.management("note", "ann", "later"))
    assert (await restored(store, chunks)).last_seq == last


@pytest.mark.anyio
async def test_a_prune_meanwhile_leaves_the_backup_unsealed(store):
    await fill(store)
    chunks = await store.backups.begin("ann")
    await store.evidence.pruning.prune(archive_of(store.lines()[:4]), "ann")
    assert "pruned" in json.loads([chunk async for chunk in chunks][-1])["error"]


@pytest.mark.anyio
async def test_a_log_that_does_not_verify_is_not_restored(store, tmp_path):
    await fill(store)
    store.sql("DELETE FROM audit_records WHERE seq = 2")
    with pytest.raises(InvalidInput, match="log fails"):
        await restored(store, await store.backups.begin("ann"))
    assert sql(tmp_path / "new/cedargate.db", "SELECT * FROM audit_records") == []

"""Rows get their MACs once, and only a holder of the keys can have that done again."""

import json
import shutil
import signal
import subprocess
import sys
from contextlib import closing

import anyio
import pytest

from gateway.audit.chain import Chain
from gateway.errors import Unavailable
from gateway.keys import Keys, new_key_line
from gateway.rows import upgrade
from gateway.rows.upgrade import MARKER_FILE, RowUpgrade
from gateway.store import tables
from gateway.store.database import Database
from tests.harness.databases import sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import wait_for
from tests.released import stored
from tests.rows.support import (
    AUDITOR,
    DATA,
    auditors_name,
    causes,
    changes,
    code_in,
    make_admin,
    refusal_of,
    refused_start,
    saved,
    status_as,
    to_earlier_format,
)


@pytest.fixture
def released(make_gateway):
    stored.copy_home(DATA, gateway := make_gateway(), with_database=True)
    return gateway


def ensure(gateway, confirmation=None):
    keys = Keys(gateway.home.keys)
    with closing(Database(gateway.database, 10)) as database:
        anyio.run(RowUpgrade(keys, Chain(keys)).ensure, database, confirmation)


def test_a_released_home_is_upgraded_once(released):
    released.start().restart()
    assert causes(released) == ["upgrade"]
    assert released.api("POST", "/database/check") == {"rows": []}
    assert (changes(released, "refused"), released.verify()["ok"]) == ([], True)


@pytest.mark.parametrize("first", ["upgrade", "restore"])
def test_an_earlier_database_that_is_put_back_is_not_upgraded_again(released, make_gateway, first):
    other = make_gateway()
    stored.copy_home(DATA, other, with_database=first == "upgrade")
    other.cli(*(("token", "ls") if first == "upgrade" else ("restore", DATA / "backup.jsonl")))
    shutil.copytree(other.home.keys, released.home.keys, dirs_exist_ok=True)
    make_admin(released, auditors_name(released), "auditor")

    assert "restore a backup" in refused_start(released)
    assert sql(released.database, "SELECT DISTINCT mac FROM operators") == [("",)]
    [(line,)] = sql(
        released.database, "SELECT line FROM audit_records WHERE action_type = 'row_change'"
    )
    assert json.loads(line)["row_change"]["rows"] == {"manifest": 1}


@pytest.mark.parametrize(
    "steps",
    [
        ["DELETE FROM manifest"],
        ["UPDATE manifest SET version = version + 1"],
        ["UPDATE alembic_version SET version_num = '0002'"],
        [to_earlier_format],
        [to_earlier_format, "DELETE FROM audit_head", "DELETE FROM audit_records"],
    ],
    ids=["no manifest", "edited manifest", "version", "columns", "columns and log"],
)
def test_a_writer_cannot_make_the_upgrade_run_again(make_gateway, steps):
    gateway = make_gateway()
    gateway.cli("token", "create", "watcher", "--role", "monitor")
    make_admin(gateway, "watcher")
    for step in steps:
        sql(gateway.database, step) if isinstance(step, str) else step(gateway)
    before = sql(gateway.database, "SELECT * FROM operators ORDER BY name")

    assert refused_start(gateway).splitlines()[-1].startswith("error: ")
    after = sql(gateway.database, "SELECT * FROM operators ORDER BY name")
    assert after in (before, [(*row, "") for row in before])


def test_read_only_keys_need_a_confirmation_of_exactly_these_rows(released, monkeypatch):
    def read_only(*_):
        raise PermissionError  # A folder's mode would not stop root.

    monkeypatch.setattr(upgrade, "read_or_create", read_only)
    monkeypatch.setattr(upgrade, "write_private", read_only)
    with pytest.raises(Unavailable) as refusal:
        ensure(released)
    ensure(released, code := code_in(refusal.value.message))
    assert not (released.home.keys / MARKER_FILE).exists()
    released.start()
    assert (causes(released), status_as(released, AUDITOR)) == (["confirmation"], 403)

    released.stop()
    sql(released.database, "DELETE FROM manifest")
    make_admin(released, auditors_name(released), "auditor")
    released.settings["trust_rows"] = code
    assert code_in(refused_start(released)) != code


KILLED_AFTER = """
import os, signal, sys
from gateway.cli.main import app
from gateway.rows.upgrade import RowUpgrade

def step_and_die(*args, step=getattr(RowUpgrade, sys.argv[1])):
    if step.__name__ != "mark_done":
        step(*args)
    os.kill(os.getpid(), signal.SIGKILL)

setattr(RowUpgrade, sys.argv[1], step_and_die)
app(["serve", "--port", "0"])
"""


def kill_at(gateway, step):
    command = [sys.executable, "-c", KILLED_AFTER, step]
    done = subprocess.run(command, env=gateway.environment(), timeout=60, check=False)
    assert done.returncode == -signal.SIGKILL


def documents(gateway):
    query = "SELECT name, stamp, body FROM {} ORDER BY name"
    released_tables = "servers", "sandboxes", "operators", "secrets"
    return [sql(gateway.database, query.format(name)) for name in released_tables]


@pytest.mark.parametrize("step", ["_read", "_trust", "mark_done"])
def test_a_crash_during_the_upgrade_loses_nothing(released, step):
    before = documents(released)

    kill_at(released, step)
    ensure(released)

    assert documents(released) == before
    assert causes(released.start()) == ["upgrade"]
    assert released.api("POST", "/database/check") == {"rows": []}
    assert (status_as(released, AUDITOR, "/api/v1/audit/records"), released.verify()["ok"]) == (
        200,
        True,
    )


def test_an_interrupted_upgrade_goes_on_only_with_the_same_rows(released):
    kill_at(released, "_trust")
    make_admin(released, auditors_name(released), "auditor")
    assert code_in(refused_start(released))


def test_other_keys_give_no_row_a_mac(released):
    (released.home.keys / "integrity.key").write_bytes(new_key_line())
    assert "are not its keys" in refused_start(released)
    assert sql(released.database, "SELECT DISTINCT mac FROM operators") == [("",)]


def test_a_restore_does_not_make_a_forged_row_genuine(make_gateway, tmp_path):
    gateway, copy = make_gateway().start(), make_gateway()
    token = gateway.api("POST", "/tokens", {"name": "watcher", "role": "monitor"})["token"]
    make_admin(gateway, "watcher")
    gateway.cli("backup", tmp_path / "backup.jsonl")
    shutil.copytree(gateway.home.keys, copy.home.keys, ignore=shutil.ignore_patterns(MARKER_FILE))

    copy.cli("restore", tmp_path / "backup.jsonl")

    assert status_as(copy.start(), token) == 401
    assert (causes(copy), refusal_of(copy, "operators", "watcher")) == ([], "forged")
    assert len(copy.api("POST", "/database/check")["rows"]) == 1


@pytest.fixture
def revoking(make_gateway):
    """A gateway, and an admin's token that the test revokes."""
    gateway = make_gateway().start()
    return gateway, gateway.api("POST", "/tokens", {"name": "left", "role": "admin"})["token"]


def test_an_earlier_manifest_stops_the_gateway_until_an_operator_accepts_it(revoking):
    gateway, token = revoking
    put_back = saved(gateway, "manifest", "operators")
    gateway.api("DELETE", "/tokens/left")

    put_back()

    wait_for(lambda: not gateway.is_ready(), "the gateway to notice")
    assert status_as(gateway, token) in (401, 503)
    gateway.stop()
    sql(
        gateway.database,
        "INSERT INTO operators SELECT 'own', stamp, body, mac FROM operators LIMIT 1",
    )
    message = refused_start(gateway)
    assert "not the one that the gateway wrote last" in message
    gateway.settings["trust_rows"] = code_in(message)
    assert causes(gateway.start()) == ["confirmation"]
    assert refusal_of(gateway, "manifest", "") == "replayed"
    assert refusal_of(gateway, "operators", "own") == "forged"


def test_a_manifest_from_before_a_restore_cannot_undo_a_revocation(
    revoking, make_gateway, tmp_path
):
    (gateway, _), copy = revoking, make_gateway()
    gateway.cli("backup", tmp_path / "backup.jsonl")
    for name in "abc":  # Its version is then above any that the copy has.
        gateway.api("POST", "/tokens", {"name": name, "role": "monitor"})
    shutil.copytree(gateway.home.keys, copy.home.keys)
    copy.cli("restore", tmp_path / "backup.jsonl")
    copy.cli("token", "rm", "left")

    saved(gateway, "manifest", "operators")(copy)

    assert "not the one that the gateway wrote last" in refused_start(copy)


def test_going_on_without_a_manifest_trusts_no_forged_row(revoking):
    gateway, token = revoking
    forged = gateway.api("POST", "/tokens", {"name": "watcher", "role": "monitor"})["token"]
    revision = gateway.apply_policy(ALLOW_ALL)["revision"]
    gateway.stop()
    make_admin(gateway, "watcher")
    sql(gateway.database, "DELETE FROM manifest")

    gateway.settings["trust_rows"] = code_in(refused_start(gateway))
    gateway.start()

    assert (status_as(gateway, token), status_as(gateway, forged)) == (200, 401)
    assert gateway.api("GET", "/policy")["revision"] == revision
    assert gateway.verify()["ok"]


def test_pruning_and_rotating_keys_leave_every_row_passing(released, tmp_path):
    released.start()
    released.cli("audit", "rotate-key")
    released.cli("secret", "rotate-key")
    released.cli("audit", "prune", "--before", "0s", "--archive", tmp_path / "archive.jsonl")

    released.restart()

    assert causes(released) == []  # The upgrade's record has gone, and is not needed.
    assert released.api("POST", "/database/check") == {"rows": []}
    assert (status_as(released, AUDITOR), released.verify()["ok"]) == (403, True)


def test_a_running_gateway_refuses_an_earlier_state_of_the_whole_database(revoking):
    gateway, token = revoking
    gateway.api("POST", "/audit/verify")  # It signs, so that nothing else is appended for now.
    names = [table.name for table in (*tables.AUTHENTICATED, tables.manifest, tables.generation)]
    put_back = saved(gateway, "audit_head", *names)
    gateway.api("DELETE", "/tokens/left")

    put_back()
    sql(gateway.database, "DELETE FROM audit_records WHERE seq > (SELECT seq FROM audit_head)")

    wait_for(lambda: "manifest is not the one" in gateway.admin.get("/tokens").text, "it to notice")
    assert status_as(gateway, token) in (401, 503)

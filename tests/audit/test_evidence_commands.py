"""The reviewer's and the administrator's commands, against a real gateway."""

import hashlib
import json
import shutil
import subprocess
import sys

from tests.audit.support import STANDALONE, verify_both
from tests.harness.databases import only_sqlite


def test_rotate_prune_and_verify(gateway, tmp_path):
    archive, key, saved, joined = (tmp_path / name for name in ("old", "key", "saved", "joined"))
    saved.write_text(gateway.cli("audit", "checkpoint").stdout)
    assert "destroyed" in gateway.cli("audit", "rotate-key").stdout
    before = gateway.export()
    prune = ("audit", "prune", "--before", "0s", "--archive", archive)
    done = gateway.cli_json(*prune)
    assert "never overwritten" in gateway.cli(*prune, status=1).stderr
    assert archive.read_bytes() == before
    assert sorted(tmp_path.iterdir()) == [archive, saved]
    (record,) = gateway.records("log_prune")
    assert record["seq"] == done["seq"] == gateway.verify()["first_seq"]
    assert record["log_prune"]["archive_sha256"] == hashlib.sha256(before).hexdigest()

    key.write_text(gateway.cli("audit", "key").stdout)
    joined.write_bytes(before + (export := gateway.export()))
    for part in (before, export):
        assert verify_both(part.splitlines(), key.read_bytes()).ok
    given = ("--key", key, "--checkpoint", saved)
    assert gateway.cli_json("audit", "verify", "--file", joined, *given)["checkpoints_matched"]
    alone = subprocess.check_output([sys.executable, "-I", STANDALONE, joined, *given], text=True)
    assert alone.startswith("Verified: records 1 to")
    live = gateway.cli("audit", "verify", "--checkpoint", saved, status=1)
    assert "can prove nothing here" in live.stdout


def test_the_api_sends_progress_only_when_asked(gateway):
    answer = gateway.admin.post("/audit/verify", params={"progress": True})
    *steps, last = map(json.loads, answer.iter_lines())
    assert steps[-1]["progress"]["total"] == last["result"]["records"]
    assert last["result"].keys() == gateway.verify().keys()
    refused = gateway.admin.post("/audit/verify", json={"checkpoints": ["{}"]})
    assert (refused.status_code, "line 1" in refused.text) == (422, True)


@only_sqlite
def test_a_restored_database_file_is_caught(make_gateway, tmp_path):
    gateway = make_gateway().start()
    gateway.stop()
    shutil.copy(gateway.home.database, tmp_path / "backup")
    gateway.start().create_sandbox()
    saved = {"checkpoints": [gateway.api("POST", "/audit/checkpoint")["line"]]}
    assert gateway.api("POST", "/audit/verify", saved)["ok"]
    gateway.stop()
    shutil.copy(tmp_path / "backup", gateway.home.database)
    gateway.start()
    for _ in range(2):  # Before and after it has grown past the saved number.
        assert gateway.verify()["ok"]
        assert "restored" in gateway.api("POST", "/audit/verify", saved)["message"]
        for _ in range(4):
            gateway.create_sandbox()

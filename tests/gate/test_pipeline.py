"""What holds the pipeline's shape: lint, the method table, and one enforcement mode."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gateway.gate.methods import METHODS, handler_table
from tests.gate.support import CAPABLE, forbid
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for

ROOT = Path(__file__).parents[2]
SHORT_CUTS = {
    "gateway.builtins.calling": "gateway.upstream.pool",
    "gateway.gate.pipeline": "gateway.upstream.connection",
    "gateway.admin.servers": "gateway.upstream.transports.stdio",
    "gateway.endpoint.route": "gateway.gate.forward",
    "gateway.gate.views": "gateway.upstream.probe",
    "gateway.console.servers": "gateway.upstream.transports.http_client",
}


def test_lint_fails_if_anything_else_reaches_a_connection(tmp_path):
    shutil.copytree(ROOT / "gateway", tmp_path / "gateway", ignore=shutil.ignore_patterns("*.pyc"))
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for importer, imported in SHORT_CUTS.items():
        with (tmp_path / f"{importer.replace('.', '/')}.py").open("a") as file:
            file.write(f"import {imported}\n")

    lint = [Path(sys.executable).with_name("lint-imports"), "--no-cache"]
    done = subprocess.run(lint, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert done.returncode == 1
    report = " ".join(done.stdout.split())
    assert [one for one in SHORT_CUTS.items() if " -> ".join(one) not in report] == []


def test_a_local_method_never_falls_through_to_another_handler():
    handlers = {name: name for name in ("authorized", "filtered", "local", "server/discover")}
    with pytest.raises(KeyError, match="subscriptions/listen"):
        handler_table("stateless", handlers)

    table = handler_table("stateless", handlers | {"subscriptions/listen": "listen"})
    assert table.keys() == {name for name, row in METHODS.items() if "stateless" in row.eras}
    assert (table["tools/call"], table["tools/list"]) == ("authorized", "filtered")


@pytest.mark.parametrize(("enforcement", "told"), [("audit", 1), ("enforce", 0)])
def test_audit_mode_passes_on_that_roots_changed(gateway, make_server, enforcement, told):
    profiles = {"entities/profiles.yaml": f"default: {{enforcement: {enforcement}}}"}
    gateway.apply_policy(ALLOW_ALL + forbid("listRoots"), profiles)
    server = make_server(tool("a"))
    client = gateway.create_sandbox(gateway.add_server(server)).client(**CAPABLE)
    client.call("a")

    client.notify("notifications/roots/list_changed")
    client.call("a")

    wait_for(lambda: len(server.calls()) == 2, "the call after the notification")
    assert len(server.received("notifications/roots/list_changed")) == told

"""All that a release stored still works: in its own database, and restored from its backup.

The tests of one source share a gateway, and none depends on another.
"""

import json
import re
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.harness.client import ERAS, http_client
from tests.harness.gateway import ALLOW_ALL, Gateway
from tests.released import stored
from tests.released.servers import SECRETS, Servers
from tests.released.stored import command
from tests.trackers.support import budget, figures

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/data"))


@pytest.fixture(scope="module", params=RELEASES)
def data(request):
    return HERE / request.param / "data"


@pytest.fixture(scope="module", params=["database", "backup"])
def source(request):
    return request.param


@pytest.fixture(scope="module")
def facts(data):
    return stored.read_facts(data)


@pytest.fixture(scope="module")
def servers(facts, source, tmp_path_factory):
    """Each source gets its own, since a refresh token works once."""
    with closing(Servers(tmp_path_factory.mktemp(source), facts["servers"])) as running:
        yield running


@pytest.fixture(scope="module")
def opened(data, source, servers, tmp_path_factory):
    with closing(Gateway(tmp_path_factory.mktemp("released"))) as gateway:
        gateway.extra_environment = servers.environment
        stored.copy_home(data, gateway, with_database=source == "database")
        if source == "backup":
            done = json.loads(command(gateway, "restore", data / "backup.jsonl", "--json"))
            assert done["unreadable_secrets"] == 0
        yield gateway.start()


@pytest.fixture
def sandbox(opened, facts):
    return lambda name, *version: opened.client(facts["sandboxes"][name], *version).open()


def seen(reply):
    """What the server says that it got."""
    assert not reply.result.get("isError"), reply.text
    return json.loads(reply.text)


def as_operator(gateway, token, method, path):
    with http_client(token, base_url=f"{gateway.url}/api/v1") as http:
        return http.request(method, path)


def test_servers_are_registered(opened):
    statuses = {one["name"]: one["status"] for one in opened.api("GET", "/servers")["servers"]}
    assert statuses.pop("notes") in ("changed", "ready")  # Another test accepts the change.
    assert statuses == {"disabled": "disabled"} | dict.fromkeys(
        ["local", "wiki", "calendar"], "ready"
    )


@pytest.mark.parametrize("version", ERAS)
def test_secrets_reach_their_servers(sandbox, version):
    ada = sandbox("ada", version)
    assert seen(ada.call("environment"))["secrets"] == ["TOKEN", "TYPED"]
    assert seen(ada.call("headers"))["secrets"] == ["X-Key"]


def test_secrets_survive_a_new_master_key(opened, sandbox):
    rotated = opened.api("POST", "/keys/master/rotate", {})
    assert rotated["resealed"] >= len(SECRETS)
    assert rotated["discarded"] == 0
    client = opened.create_sandbox("local").client()  # It starts a process of its own.
    assert seen(client.call("environment"))["secrets"] == ["TOKEN", "TYPED"]


def test_oauth_tokens_are_sent_for_their_own_users(sandbox, servers, facts):
    for name, user in (("ada", "ada"), ("bob", "olga")):  # Bob has none, and gets the fallback.
        assert seen(sandbox(name).call("whoami"))["user"] == user
        assert servers.calls[-1][1] in facts["servers"]["access"]


def test_an_expired_oauth_token_is_refreshed(sandbox, servers, facts):
    assert seen(sandbox("ada").call("today"))["user"] == "olga"
    assert servers.refreshes
    assert servers.calls[-1][1] not in facts["servers"]["access"]


def test_pins_hold_and_a_changed_tool_waits_for_review(opened, sandbox, servers):
    def changed():
        found = json.loads(command(opened, "mcp", "diff", "notes", "--json"))
        return [one["tool"] for one in found["changes"]]

    ada = sandbox("ada")
    assert seen(ada.call("headers"))["server"] == "notes"
    assert ada.call("rewritten").denial["rule"] == "unreviewed-tools"
    assert changed() == ["rewritten"]
    servers.state["tools"]["headers"] = "This one changed after the release."
    assert changed() == ["headers", "rewritten"]
    command(opened, "mcp", "accept", "notes")
    del servers.state["tools"]["headers"]
    command(opened, "mcp", "accept", "notes")
    assert seen(ada.call("rewritten"))["server"] == "notes"


def test_sandboxes_keep_their_servers_names_and_config(opened, sandbox, facts):
    ada, dynamic = sandbox("ada"), sandbox("dynamic")
    assert set(ada.tools()) | {"rewritten"} >= set(facts["tools"])
    assert seen(ada.call("search"))["server"] == "local"
    assert seen(ada.call("notes__search"))["server"] == "notes"
    assert seen(sandbox("reviewer").call("search"))["server"] == "notes"
    assert [seen(one.call("environment"))["region"] for one in (ada, dynamic)] == ["south", "north"]
    shown = opened.api("GET", "/sandboxes/ada")
    assert (shown["user"], shown["teams"], shown["agent"]) == ("ada", ["billing"], "claude")
    assert opened.api("GET", "/sandboxes/reviewer")["repos"] == ["example/shop"]


@pytest.mark.parametrize("name", ["expired", "removed"])
def test_a_dead_sandbox_token_stays_dead(opened, facts, name):
    assert opened.client(facts["sandboxes"][name]).initialize().status == 401


@pytest.mark.parametrize(("session", "status"), [("open", 200), ("ended", 404)])
def test_sessions_carry_on(opened, facts, session, status):
    client = opened.client(facts["sandboxes"]["ada"])
    client.session_id = facts["sessions"][session]
    assert client.call("environment").status == status


def test_operators_keep_their_roles(opened, data, facts):
    tokens = facts["operators"] | {"owner": (data / "home/owner-token").read_text().strip()}
    paths = ("/audit/records", "/approvals", "/tokens")
    statuses = {
        name: [as_operator(opened, token, "GET", path).status_code for path in paths]
        for name, token in tokens.items()
    }
    assert statuses == {
        "owner": [200, 200, 200],
        "security": [200, 200, 403],
        "auditor": [200, 403, 403],
        "removed": [401, 401, 401],
    }


def test_both_revisions_are_there_and_rollback_works(opened, sandbox, facts):
    (first, second), ada = facts["revisions"], sandbox("ada")
    assert opened.api("GET", "/policy")["revision"] == second
    assert ada.call("environment", {"amount": 500}).denial["rule"] == "no-large-amounts"
    command(opened, "policy", "rollback", first)
    assert seen(ada.call("environment", {"amount": 500}))["arguments"] == {"amount": 500}
    command(opened, "policy", "rollback", second)
    assert ada.call("environment", {"amount": 500}).denial["rule"] == "no-large-amounts"


def test_the_migrated_database_keeps_trackers(opened, sandbox, data, facts):
    files, ada = read_folder(data / "policy", Settings()), sandbox("ada")
    rules = budget(100, counted='resource.name == "environment"').removeprefix(ALLOW_ALL)
    opened.apply_policy(rules, files)
    try:
        assert seen(ada.call("environment", {"amount": 60}))["arguments"] == {"amount": 60}
        assert ada.call("environment", {"amount": 60}).denial["rule"] == "budget"
        assert figures(opened, sandbox="ada")["distinct"] == 1
    finally:
        command(opened, "policy", "rollback", facts["revisions"][1])


def test_the_policy_folder_is_still_the_revision_in_force(opened, data, facts):
    applied = json.loads(command(opened, "policy", "apply", data / "policy", "--json"))
    assert (applied["revision"], applied["changed"]) == (facts["revisions"][1], False)


def test_the_pending_approval_lets_its_call_through_once(opened, sandbox, facts):
    ada, path = sandbox("ada"), f"/approvals/{facts['approval']}"
    assert json.loads(opened.api("GET", path)["arguments"]) == {"amount": 5}
    assert facts["approval"] in ada.call("pay", {"amount": 5}).text
    as_operator(
        opened, facts["operators"]["security"], "POST", f"{path}/approve"
    ).raise_for_status()
    assert seen(ada.call("pay", {"amount": 5}))["arguments"] == {"amount": 5}
    assert ada.call("pay", {"amount": 5}).denial


def test_an_old_record_is_found_with_its_rule(opened, facts):
    shown = command(opened, "audit", "show", facts["refusal"]["id"])
    assert "context.args.amount > 100" in shown
    denials = opened.records(sandbox="ada", decision="deny")
    assert facts["refusal"]["id"] in [record["audit_event_id"] for record in denials]


def test_the_log_goes_on_and_verifies_across_prunes_and_rotations(opened, sandbox, data, tmp_path):
    saved = ("--checkpoint", data / "checkpoints.jsonl")
    assert len(opened.records("log_prune")) == 1
    assert opened.export().startswith((data / "export.jsonl").read_bytes())
    seen(sandbox("ada").call("environment"))
    command(opened, "audit", "rotate-key")
    assert json.loads(command(opened, "audit", "verify", *saved, "--json"))["ok"]
    (key := tmp_path / "key.pem").write_text(command(opened, "audit", "key"))
    assert key.read_text().count("BEGIN PUBLIC KEY") == 3
    (whole := tmp_path / "whole.jsonl").write_bytes(
        (data / "archive.jsonl").read_bytes() + opened.export()
    )
    assert verified_from(opened, whole, key, *saved) == 1


@pytest.mark.parametrize("names", [["archive"], ["export"], ["archive", "export"]], ids="+".join)
def test_released_files_verify_offline(data, make_gateway, tmp_path, names):
    content = b"".join((data / f"{name}.jsonl").read_bytes() for name in names)
    (log := tmp_path / "log.jsonl").write_bytes(content)
    saved = ("--checkpoint", data / "checkpoints.jsonl") if "export" in names else ()
    first = json.loads(content.splitlines()[0])["seq"]
    assert verified_from(make_gateway(), log, data / "key.pem", *saved) == first


def verified_from(gateway, log, key, *saved):
    """The first record that is proved. Both verifiers must pass."""
    standalone = HERE.parents[1] / "audit/verify.py"
    subprocess.run([sys.executable, standalone, log, "--key", key, *saved], check=True)
    output = command(gateway, "audit", "verify", "--file", log, "--key", key, *saved, "--json")
    return json.loads(output)["first_seq"]


def test_the_data_names_no_folder_of_the_host_that_made_it(data):
    folder = re.compile(rb"(?<![\w.])/(?:tmp|work|root|home|Users|var|private)/|site-packages")
    files = [path for path in data.rglob("*") if path.is_file()]
    assert data / "home/cedargate.db" in files
    assert [path for path in files if folder.search(path.read_bytes())] == []

"""History, rollback, following a folder, and trying a policy on live traffic."""

import threading
from concurrent.futures import ThreadPoolExecutor

from tests.gate.support import forbid
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.harness.support import wait_for

CRASHES_THE_PARSER = (
    f"permit (principal, action, resource) when {{ {'(' * 1000}true{')' * 1000} }};"
)


def history(gateway):
    return gateway.api("GET", "/policy/history")["history"]


def write(folder, text):
    (folder / "policies").mkdir(parents=True, exist_ok=True)
    (folder / "policies/main.cedar").write_bytes(text.encode())


def test_history_and_rollback(gateway, make_server):
    first = gateway.apply_policy(ALLOW_ALL)["revision"]
    client = gateway.create_sandbox(gateway.add_server(make_server(tool("a")))).client()
    second = gateway.apply_policy(ALLOW_REGISTER)["revision"]
    assert gateway.admin.put("/policy", json={"files": {"policies/a.cedar": "oops"}}).is_error
    assert client.call("a").denial

    shown = gateway.cli("policy", "history").stdout.splitlines()
    assert "rejected  policies/a.cedar:1: error: syntax error" in shown[1]
    assert shown[2].startswith(second[:12]) and shown[2].endswith("in force")
    stale = gateway.admin.post("/policy/rollback", json={"to": first, "revision": first})
    assert stale.status_code == 409
    rejected = gateway.admin.post("/policy/rollback", json={"to": shown[1].split()[0]})
    assert "was ever in force" in rejected.json()["detail"]

    assert gateway.cli_json("policy", "rollback", first[:8].upper())["revision"] == first

    assert client.call("a").denial is None
    statuses = [record["policy_sync"]["status"] for record in gateway.records("policy_sync")]
    assert statuses[-3:] == ["applied", "rejected", "rolled_back"]


def test_a_followed_folder_is_reloaded_and_a_bad_one_changes_nothing(
    make_gateway, make_server, tmp_path
):
    write(tmp_path, ALLOW_ALL)
    gateway = make_gateway().start("--config", tmp_path)
    client = gateway.create_sandbox(gateway.add_server(make_server(tool("a")))).client()
    assert len(history(gateway)) == 1  # The starter was never in force.
    assert "follows the folder" in gateway.admin.put("/policy", json={"files": {}}).json()["detail"]

    write(tmp_path, CRASHES_THE_PARSER)
    wait_for(lambda: history(gateway)[0]["status"] == "rejected", "the rejection")
    assert history(gateway)[0]["findings"][0]["file"] == "policies/main.cedar"
    gateway.restart("--config", tmp_path)
    assert client.call("a").denial is None
    assert "policies/main.cedar:1" in gateway.output()

    (tmp_path / "policies/main.cedar").write_bytes("// é".encode("utf-16"))
    wait_for(lambda: "is not UTF-8" in str(history(gateway)[0]), "the unreadable file to be shown")
    write(tmp_path, "\ufeff" + (ALLOW_ALL + forbid("invokeTool")).replace("\n", "\r\n"))
    wait_for(lambda: client.call("a").denial, "the reload")


def test_serve_does_not_fall_back_on_the_starter(make_gateway, tmp_path):
    write(tmp_path, "forbid (principal, action, resource")
    refused = make_gateway().cli("serve", "--port", 0, "--config", tmp_path, status=1)
    assert "policies/main.cedar:1" in refused.stderr


def test_under_load_no_call_fails_and_each_has_one_revision(make_gateway, make_server, tmp_path):
    def version(number):
        """Each revision allows every call, by a rule of its own, and only with its own entities."""
        folder = tmp_path / str(number)
        scope = f'principal, action, resource in MCP::ServerGroup::"g{number}"'
        write(folder, f'@id("rule-{number}") permit ({scope});')
        (folder / "entities").mkdir()
        parents = f'[{{"type": "MCP::ServerGroup", "id": "g{number}"}}]'
        member = f'[{{"uid": {{"type": "MCP::Server", "id": "s"}}, "parents": {parents}}}]'
        (folder / "entities/servers.json").write_text(member)
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").replace(tmp_path / "current")

    version(0)
    gateway, server = make_gateway().start("--config", tmp_path / "current"), make_server(tool("a"))
    sandbox, done = gateway.create_sandbox(gateway.add_server(server, name="s")), threading.Event()

    def keep_calling(client):
        count = 0
        while not done.wait(0.005):
            assert client.call("a").denial is None
            count += 1
        return count

    with ThreadPoolExecutor() as pool:
        callers = [pool.submit(keep_calling, sandbox.client()) for _ in range(4)]
        try:
            for number in (1, 2, 3):
                version(number)
                wait_for(lambda n=number: len(history(gateway)) > n, "the reload")
            sandbox.client().call("a")
        finally:
            done.set()

    calls = sandbox.records("tool_invocation")
    assert len(calls) == len(server.calls()) == sum(caller.result() for caller in callers) + 1
    in_order = [event["revision"] for event in reversed(history(gateway))]
    assert {(call["policy_id"], call["policy_rule"]) for call in calls} == {
        (revision, f"rule-{number}") for number, revision in enumerate(in_order)
    }


def test_audit_mode_records_what_would_be_denied_and_lets_it_through(gateway, make_server):
    asks = '@requireApproval("why") permit (principal, action, resource == MCP::Tool::"asks");'
    profiles = {"entities/profiles.yaml": "trial:\n  enforcement: audit\n"}
    gateway.apply_policy(ALLOW_REGISTER + asks, profiles)
    server = make_server(tool("denied"), tool("asks"))
    name = gateway.add_server(server)
    sandbox = gateway.create_sandbox(name, profile="trial")
    client = sandbox.client()

    assert {"denied", "asks"} <= client.tools().keys()
    assert [client.call(one).denial for one in ("denied", "asks")] == [None, None]
    assert gateway.create_sandbox(name).client().call("denied").denial
    gateway.api("PATCH", f"/servers/{name}", {"enabled": False})
    assert client.call("denied").error["code"] == -32602

    assert len(server.calls()) == len(sandbox.records("tool_execution")) == 2
    recorded = [
        (r["decision"], r["enforcement_mode"]) for r in sandbox.records("tool_invocation")[:2]
    ]
    assert recorded == [
        ("AUDIT_DECISION_DENY", "audit"),
        ("AUDIT_DECISION_APPROVAL_REQUIRED", "audit"),
    ]
    assert gateway.api("GET", "/approvals")["approvals"] == []

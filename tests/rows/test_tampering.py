"""A row that the gateway did not write, or has replaced, has no effect and is on record."""

import json

import pytest

from gateway.keys import token_hash
from gateway.revisions.folder import revision_id
from tests.console.support import Visitor
from tests.gate.support import forbid
from tests.harness.client import http_client
from tests.harness.databases import only_sqlite, sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for
from tests.policy.support import track
from tests.rows.support import (
    announce,
    changes,
    insert,
    make_admin,
    next_stamp,
    refusal_of,
    saved,
    status_as,
)
from tests.trackers.support import PAY, budget, figures, paid, pay

POLICY = (
    budget(100)
    + forbid("invokeTool", 'resource.name == "wipe"')
    + forbid("invokeTool", 'resource.name == "send"', '@unlessApproved("it sends")')
    + track('@track("ids") @per("user") @value("id")', 'resource.name == "get"')
    + forbid("invokeTool", 'resource.name == "read" && !context.past.ids.seen')
)


@pytest.fixture
def bank(gateway, make_server):
    """After each test, a repair must leave every row passing, and the log intact."""
    gateway.apply_policy(POLICY)
    server = make_server(PAY, *map(tool, ("echo", "wipe", "send", "get", "read")))
    server.name = gateway.add_server(server)
    yield server
    gateway.api("POST", "/database/repair")
    assert gateway.api("POST", "/database/check") == {"rows": []}
    assert gateway.verify()["ok"]


def new_token(gateway, role):
    name = unique(role)
    return name, gateway.api("POST", "/tokens", {"name": name, "role": role})["token"]


def overview(gateway):
    visitor = Visitor(gateway)
    with visitor.http:
        visitor.sign_in(gateway.owner_token)
        return visitor.read("/")


def called(server):
    return [call["name"] for call in server.calls()]


def test_an_edited_role_is_refused_shown_and_repaired(gateway, bank):
    name, token = new_token(gateway, "monitor")
    bystander = gateway.create_sandbox(bank.name).client()

    make_admin(gateway, name)

    assert refusal_of(gateway, "operators", name) == "forged"
    assert status_as(gateway, token) == status_as(gateway, token, "/metrics") == 401
    assert f"the table operators has 1 forged row ({name})" in gateway.output()
    assert bystander.call("echo").text == "{}"
    gateway.restart()
    assert status_as(gateway, token) == 401
    assert f"operators {name} (forged)" in overview(gateway)
    listed = gateway.cli("database", "check", status=1).stdout
    assert listed.splitlines()[1].split() == ["operators", name, "forged"]
    assert "Deleted 1 row" in gateway.cli("database", "repair").stdout
    record = changes(gateway, "deleted")[-1]
    assert (record["username"], record["row_change"]["keys"]) == ("owner", [name])
    assert "as the gateway wrote it" in gateway.cli("database", "check").stdout


def test_inserted_and_copied_rows_are_refused(gateway, bank):
    name, _ = new_token(gateway, "admin")
    [(stamp, body, mac)] = sql(
        gateway.database, "SELECT stamp, body, mac FROM operators WHERE name = ?", name
    )
    own = json.dumps(json.loads(body) | {"token_hash": token_hash("cgo_own")})
    insert(gateway, "operators", ("own", next_stamp(gateway), own, mac), ("copy", stamp, body, mac))
    insert(gateway, "sandboxes", (name, stamp, body, mac))
    insert(gateway, "servers", ("\x1b[2J", next_stamp(gateway), "not JSON", ""))
    announce(gateway)

    assert refusal_of(gateway, "operators", "own") == "forged"
    assert status_as(gateway, "cgo_own") == 401
    found = [tuple(row.values()) for row in gateway.api("POST", "/database/check")["rows"]]
    assert found == [
        ("operators", "copy", "forged"),
        ("operators", "own", "forged"),
        ("sandboxes", name, "forged"),
        ("servers", "\\x1b[2J", "forged"),
    ]


def test_an_edited_server_is_not_started_and_other_servers_go_on(gateway, bank, make_server):
    name = gateway.add_server(other := make_server(tool("other")))
    sandbox = gateway.create_sandbox(bank.name, name)
    edit = "UPDATE servers SET body = replace(body, ?, ?) WHERE name = ?"
    sql(gateway.database, edit, '"definition":{', '"definition":{"shared":true,', name)

    gateway.restart()

    client = sandbox.client()
    assert client.call("other").error and client.call("echo").text == "{}"
    assert (other.calls(), refusal_of(gateway, "servers", name)) == ([], "forged")


def test_a_quiet_edit_cannot_keep_a_token_from_being_revoked(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    client = sandbox.client()
    sql(gateway.database, "UPDATE sandboxes SET mac = '' WHERE name = ?", sandbox.name)

    gateway.admin.delete(f"/sandboxes/{sandbox.name}")

    assert refusal_of(gateway, "sandboxes", sandbox.name) == "forged"
    wait_for(lambda: client.call("echo").status == 401, "the token to be refused")


def test_revoked_tokens_cannot_be_put_back(gateway, bank):
    (name, token), sandbox = new_token(gateway, "admin"), gateway.create_sandbox(bank.name)
    put_back = saved(gateway, "operators", "sandboxes")
    gateway.api("DELETE", f"/tokens/{name}")
    gateway.api("POST", f"/sandboxes/{sandbox.name}/token")

    gateway.stop()
    put_back()
    gateway.start()

    assert status_as(gateway, token) == gateway.client(sandbox.token).initialize().status == 401
    assert refusal_of(gateway, "operators", name) == "replayed"
    assert refusal_of(gateway, "sandboxes", sandbox.name) == "replayed"


def test_a_lease_is_renewed_by_its_token_and_not_by_an_edit(gateway, bank):
    made = gateway.api("POST", "/sandboxes", {"name": (name := unique("run")), "lease": "3m"})
    with http_client(made["lease_token"], base_url=gateway.url) as http:
        assert http.post("/lease").is_success
        assert gateway.api("POST", "/database/check") == {"rows": []}
        edit = "UPDATE sandboxes SET body = replace(body, ?, ?), stamp = ? WHERE name = ?"
        sql(gateway.database, edit, '"ends_at":"2', '"ends_at":"9', next_stamp(gateway), name)

        assert http.post("/lease").status_code == 401  # Or it would get a MAC.

    assert refusal_of(gateway, "sandboxes", name) == "forged"
    wait_for(lambda: gateway.client(made["token"]).initialize().status == 401, "the refusal")


@only_sqlite
def test_a_trigger_cannot_hide_a_revocation(gateway, bank):
    name, token = new_token(gateway, "admin")
    for event in ("DELETE ON operators", "UPDATE OF value ON generation"):
        undo = (
            "SELECT RAISE(IGNORE)"
            if "DELETE" in event
            else "UPDATE generation SET value = old.value"
        )
        when = "BEFORE" if "DELETE" in event else "AFTER"
        sql(gateway.database, f"CREATE TRIGGER {when}_it {when} {event} BEGIN {undo}; END")

    gateway.api("DELETE", f"/tokens/{name}")

    assert status_as(gateway, token) == 401
    for trigger in ("before_it", "after_it"):
        sql(gateway.database, f"DROP TRIGGER {trigger}")


def test_a_deleted_row_is_reported(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    sql(gateway.database, "DELETE FROM sandboxes WHERE name = ?", sandbox.name)

    gateway.api("POST", "/database/check")

    assert refusal_of(gateway, "sandboxes", sandbox.name) == "missing"
    assert gateway.client(sandbox.token).initialize().status == 401
    assert f"the table sandboxes has 1 missing row ({sandbox.name})" in gateway.output()
    assert "Found 1 row already missing" in gateway.cli("database", "repair").stdout


def test_events_that_are_added_or_deleted_do_not_choose_the_revision(gateway, bank):
    earlier = gateway.apply_policy(ALLOW_ALL)["revision"]
    in_force, client = gateway.apply_policy(POLICY), gateway.create_sandbox(bank.name).client()
    sql(gateway.database, "DELETE FROM policy_events")
    stamp = next_stamp(gateway)
    insert(gateway, "policy_events", (stamp, earlier, "applied", "[]", "2030", "owner", ""))
    announce(gateway)

    assert refusal_of(gateway, "policy_events", str(stamp)) == "forged"
    assert client.call("wipe").denial
    gateway.restart()
    assert client.call("wipe").denial
    assert gateway.api("GET", "/policy/history") == {"active": in_force["revision"], "history": []}


def test_an_inserted_revision_cannot_be_rolled_back_to(gateway, bank):
    files = {"policies/own.cedar": ALLOW_ALL}
    insert(gateway, "policy_revisions", (revision := revision_id(files), json.dumps(files), ""))

    assert gateway.admin.post("/policy/rollback", json={"to": revision}).status_code == 503
    assert refusal_of(gateway, "policy_revisions", revision) == "forged"


def test_without_its_revision_the_gateway_refuses_calls_until_one_is_applied(gateway, bank):
    gateway.apply_policy(ALLOW_ALL)
    revision = gateway.apply_policy(POLICY)["revision"]
    client = gateway.create_sandbox(bank.name).client()
    sql(gateway.database, "UPDATE policy_revisions SET files = '{}' WHERE id = ?", revision)

    gateway.restart()

    assert "no policy is in force" in client.call("echo").raw.decode()
    assert (bank.calls(), refusal_of(gateway, "policy_revisions", revision)) == ([], "forged")
    assert not gateway.is_ready()
    assert f"policy_revisions {revision} (forged)" in overview(gateway)
    history = gateway.cli("policy", "history").stdout
    assert revision[:12] in history and "in force" not in history
    assert "apply a policy again" in gateway.cli("database", "repair").stdout
    assert "apply a policy again" in gateway.cli("database", "check", status=1).stdout
    assert gateway.apply_policy(POLICY)["changed"]
    assert client.call("echo").text == "{}"
    assert gateway.is_ready()


def test_deleting_its_event_does_not_show_an_earlier_revision_as_in_force(gateway, bank):
    earlier = gateway.api("GET", "/policy")["revision"]
    revision = gateway.apply_policy(ALLOW_ALL)["revision"]
    sql(gateway.database, "DELETE FROM policy_events WHERE revision = ?", revision)

    history = gateway.cli("policy", "history").stdout

    assert earlier[:12] in history and "in force" not in history


def test_an_approval_cannot_be_forged_or_used_twice(gateway, bank):
    client = gateway.create_sandbox(bank.name).client()
    forged = client.call("send").denial["approval_id"]
    sql(gateway.database, "UPDATE approvals SET state = 'approved'")
    used = client.call("send").denial["approval_id"]
    gateway.api("POST", f"/approvals/{used}/approve")
    put_back = saved(gateway, "approvals")
    assert not client.call("send").denial

    put_back()

    assert client.call("send").denial
    assert called(bank) == ["send"]
    assert refusal_of(gateway, "approvals", forged) == "forged"
    assert refusal_of(gateway, "approvals", used) == "replayed"


@pytest.mark.parametrize(
    "edit",
    [
        """buckets = replace(buckets, '"90"', '"1"')""",
        "window_ms = 1, sweep_at = 0",
        "(buckets, mac) = (SELECT buckets, mac FROM tracker_tallies WHERE owner = 'user:{other}')",
    ],
    ids=["sum", "window", "another owner's"],
)
def test_an_edited_tally_refuses_only_its_owner(gateway, bank, edit):
    user, other = unique("user"), unique("user")
    client, bystander = (gateway.create_sandbox(bank.name, user=n).client() for n in (user, other))
    pay(client, 90), pay(bystander, 1)
    [(tracker,)] = sql(
        gateway.database, "SELECT tracker FROM tracker_tallies WHERE owner = ?", f"user:{user}"
    )
    change = f"UPDATE tracker_tallies SET {edit.format(other=other)} WHERE owner = ?"
    sql(gateway.database, change, f"user:{user}")

    gateway.apply_policy(POLICY.replace("24h", "48h"))  # This rewrites the other tallies.

    assert "cannot be read" in pay(client, 50).text
    assert not pay(bystander, 2).denial
    assert (paid(bank), figures(gateway, user=user)["count"]) == ([90, 1, 2], None)
    assert refusal_of(gateway, "tracker_tallies", f"{tracker}/user:{user}") == "forged"


def test_an_edited_value_of_a_tracker_is_refused(gateway, bank):
    client = gateway.create_sandbox(bank.name, user=(user := unique("user"))).client()
    client.call("get", {"id": "a"})
    mine = ("owner = ?", f"user:{user}")
    sql(gateway.database, f"UPDATE tracker_values SET bucket = bucket + 1 WHERE {mine[0]}", mine[1])
    keys = f"SELECT tracker, owner, digest FROM tracker_values WHERE {mine[0]}"
    [key] = sql(gateway.database, keys, mine[1])

    assert client.call("read", {"id": "a"}).denial
    assert (called(bank), refusal_of(gateway, "tracker_values", "/".join(key))) == (
        ["get"],
        "forged",
    )


def test_a_tools_name_cannot_be_pointed_at_another_tool(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    (client := sandbox.client()).tools()
    edit = "UPDATE exposed_names SET body = replace(body, ?, ?)"
    sql(gateway.database, edit, f'"{bank.name}","echo"', f'"{bank.name}","get"')

    gateway.restart()

    client.call("echo")
    sandbox_id = sandbox.records()[0]["sandbox_id"]
    assert (called(bank), refusal_of(gateway, "exposed_names", sandbox_id)) == (["echo"], "forged")


@pytest.mark.parametrize(
    "change",
    [
        "DELETE FROM generation",
        "INSERT INTO generation SELECT * FROM generation",
        "DELETE FROM manifest",
        "INSERT INTO manifest SELECT * FROM manifest",
        "DELETE FROM audit_head",
    ],
)
def test_a_table_of_one_row_that_has_none_or_two_stops_changes(make_gateway, change):
    gateway = make_gateway().start()
    gateway.api("POST", "/audit/verify")  # It signs, so that the head stays as it is.
    put_back = saved(gateway, change.split()[2])
    wanted = {"name": "late", "role": "admin"}

    sql(gateway.database, change)

    refused = gateway.admin.post("/tokens", json=wanted)
    assert (refused.status_code, "outside the gateway" in refused.text) == (503, True)
    put_back()
    wait_for(lambda: gateway.admin.post("/tokens", json=wanted).is_success, "it to recover")

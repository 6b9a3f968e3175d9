"""Where the log does not reach, or lacks a fact, the answer says so."""

import sys
from contextlib import closing
from datetime import timedelta
from pathlib import Path

from gateway import clock
from tests.harness.client import STATELESS, http_client
from tests.harness.databases import sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.history.support import cells, explained, moment, outcome, prune, refusal, wait_until
from tests.identity.issuer import Issuer, github, issuers_file
from tests.policy.support import forbid
from tests.released import stored
from tests.released.test_data import HERE

SDK_SERVER = Path(__file__).parents[1] / "harness/sdk_server.py"
OPS_ONLY = ALLOW_ALL + forbid('resource.name == "drop" && !(principal in MCP::Team::"ops")')


def test_what_began_before_a_prune_is_still_known_after_it(gateway, make_server, tmp_path):
    gateway.apply_policy(OPS_ONLY)
    script = make_server(tool("drop"))
    kept, gone = gateway.add_server(script), gateway.add_server(script)
    ann, bob, eve = (gateway.create_sandbox(kept, gone, user=one).name for one in "abe")
    grant = {"user": "a", "team": "ops", "for": "1h", "reason": "an incident"}
    gateway.api("POST", "/grants", grant)
    gateway.api("POST", "/grants", grant | {"user": "e"})
    freeze = gateway.api("POST", "/freezes", {"user": "e", "reason": "a leak"})
    early = moment()
    at = prune(gateway, tmp_path / "archive.jsonl")

    gateway.api("POST", "/grants", grant | {"for": "2h"})
    gateway.api("POST", "/grants", grant | {"user": "b"})
    gateway.api("POST", "/freezes", {"user": "e", "reason": "a worse leak"})
    gateway.api("DELETE", f"/freezes/{freeze['id']}")
    gateway.api("DELETE", f"/sandboxes/{ann}/servers/{kept}")
    gateway.api("DELETE", f"/sandboxes/{ann}")
    gateway.api("DELETE", f"/servers/{gone}")
    gateway.apply_policy(ALLOW_ALL)

    found = [outcome(gateway, one, f"{kept}/drop", at) for one in (ann, bob, eve)]
    assert found == ["allow", "deny", "deny"]
    assert outcome(gateway, ann, f"{gone}/drop", at) == "allow"
    assert "was attached" in refusal(gateway, bob, f"{gone}/drop", at)
    assert "log_prune" in refusal(gateway, ann, f"{kept}/drop", early)


def test_a_token_that_had_expired_or_lapsed_allows_nothing(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    server = gateway.add_server(make_server(tool("echo")))
    short = gateway.api(
        "POST", "/sandboxes", {"name": "short", "static_mcp": [server], "ttl": "0.01s"}
    )
    leased = {"name": "leased", "static_mcp": [server], "lease": "0.3s"}
    lease_token = gateway.api("POST", "/sandboxes", leased)["lease_token"]
    (created,) = gateway.records("sandbox_change", sandbox="leased")
    wait_until(max(created["sandbox_change"]["lease_ends_at"], short["expires_at"]))
    at = moment()
    gateway.api("POST", "/sandboxes/short/token", {"ttl": "1h"})
    with http_client(lease_token) as http:
        http.post(f"{gateway.url}/lease").raise_for_status()

    for name, cause in (("short", "token had expired"), ("leased", "lease had lapsed")):
        found = explained(gateway, name, f"{server}/echo", at)
        assert (found["decision"]["outcome"], cause in found["unavailable"]) == ("deny", True)
    assert outcome(gateway, "short", f"{server}/echo", moment()) == "allow"


def test_a_jobs_sandbox_ends_with_its_entry(gateway, make_server):
    server = gateway.add_server(make_server(tool("echo")))
    profiles = {"entities/profiles.yaml": "ci: {mode: static}"}
    with closing(Issuer()) as issuer:
        gateway.apply_policy(ALLOW_ALL, profiles | issuers_file(issuer.entry(profile="ci")))
        assert gateway.client(issuer.token(github())).open().call(f"{server}__echo").denial is None
    call = gateway.records("tool_invocation", server=server)[-1]
    gateway.apply_policy(ALLOW_ALL, profiles)
    cut_off = gateway.records("policy_sync")[-1]["timestamp"]

    assert outcome(gateway, call["sandbox"], f"{server}/echo", call["timestamp"]) == "allow"
    assert outcome(gateway, call["sandbox"], f"{server}/echo", cut_off) == "deny"


def test_a_released_backup_says_what_its_log_lacks(make_gateway):
    gateway, data = make_gateway(), HERE / "ab610c3" / "data"
    stored.copy_home(data, gateway, with_database=False)
    stored.command(gateway, "restore", data / "backup.jsonl")
    records = {one["action_type"]: one for one in gateway.start().records(wait=False)}
    first, call = (records[kind]["timestamp"] for kind in ("log_prune", "tool_invocation"))

    assert outcome(gateway, "ada", "local/pay", call, amount=5) == "approval"
    assert "an earlier release wrote" in refusal(gateway, "ada", "notes/search", first)
    matrix = gateway.api("GET", "/policy/matrix", at=first)
    assert matrix["revision"] == stored.read_facts(data)["revisions"][0]
    assert cells(matrix)["notes/*"]["verdict"] == "unknown"
    lost = clock.parse_time(records["backup"]["backup"]["created_at"]) + timedelta(seconds=1)
    assert "it was restored" in refusal(gateway, "ada", "local/pay", clock.timestamp(lost))


def test_changes_are_not_guessed_across_a_clock_that_was_set_back(make_gateway):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    at = moment()
    gateway.apply_policy(OPS_ONLY)
    gateway.apply_policy(ALLOW_ALL)
    last = gateway.records("policy_sync")[-1]
    set_back = "UPDATE audit_records SET line = replace(line, ?, ?) WHERE seq = ?"
    sql(gateway.database, set_back, last["timestamp"], at, last["seq"])

    assert "a clock was set back" in refusal(gateway, "any", "mcp-find", at)


def test_of_two_definitions_the_stricter_counts_unless_a_record_tells(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL + forbid("!resource.reviewed"))
    script = make_server(tool("echo"))
    server = gateway.add_server(script)
    sandbox = gateway.create_sandbox(server)
    script.configure(tools=[tool("echo", description="changed")])
    assert sandbox.client().call("echo").denial
    wait_for(lambda: gateway.records("server_status", server=server), "the change's record")
    called, at = sandbox.records("tool_invocation")[-1]["timestamp"], moment()

    found = explained(gateway, sandbox.name, f"{server}/echo", at)
    assert (found["decision"]["outcome"], "2 definitions" in found["notes"][0]) == ("deny", True)
    assert outcome(gateway, sandbox.name, f"{server}/echo", called) == "deny"


def test_a_tool_that_code_mode_made_exists_from_then_on(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(tool("echo"))))
    before = moment()
    sandbox.client().call("code-mode", {"tools": ["echo"]})
    made, after = sandbox.records("sandbox_change")[-1]["sandbox_change"]["tool"], moment()

    assert "had no tool" in refusal(gateway, sandbox.name, made, before)
    assert outcome(gateway, sandbox.name, made, after) == "allow"


def test_a_pinned_tool_that_only_a_sandbox_was_given_existed(gateway):
    gateway.apply_policy(ALLOW_ALL + forbid("!resource.reviewed"))
    server = gateway.add_server(command=sys.executable, args=[str(SDK_SERVER)])
    sandbox = gateway.create_sandbox(server)
    client = sandbox.client(STATELESS)
    client.call("grow", {"name": "grown"})
    wait_for(lambda: client.tools() and gateway.records("server_status", server=server), "the tool")
    gateway.cli("mcp", "accept", server)
    wait_for(lambda: "grown" in client.tools(), "the accepted tool")
    at = moment()
    gateway.api("DELETE", f"/servers/{server}")

    found = explained(gateway, sandbox.name, f"{server}/grown", at)

    assert (found["decision"]["outcome"], "was pinned" in found["notes"][0]) == ("allow", True)

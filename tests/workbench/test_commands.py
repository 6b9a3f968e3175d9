"""Explain, matrix, diff and replay, against a real gateway and the log of real calls."""

import json

import pytest

from gateway import clock
from tests.harness.gateway import ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.policy.support import approve, forbid, permit

PAY = {
    "type": "object",
    "properties": {"amount": {"type": "number", "default": 10}, "memo": {"type": "string"}},
}
RULES = (
    ALLOW_REGISTER
    + """@id("cap")
permit (principal, action == MCP::Action::"invokeTool", resource)
when {
  resource.name == "pay" &&
  context.args.amount <= 500
};
"""
    + "\n".join(
        [
            '@id("reads") ' + permit("resource.readOnly"),
            '@id("ask") ' + approve('resource.name == "write"'),
            '@id("ops") ' + permit('resource.name == "wipe" && principal in MCP::Team::"ops"'),
            '@id("built-ins") ' + permit(action="invokePrimordial"),
        ]
    )
)
PROFILES = """
trial: {enforcement: audit}
open: {record_arguments: true}
narrow: {mode: static, servers: [other]}
"""


def files(rules=RULES, profiles=PROFILES):
    return {"policies/test.cedar": rules, "entities/profiles.yaml": profiles}


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.api("PUT", "/policy", {"files": files()})
    tools = tool("pay", inputSchema=PAY), tool("read", read_only=True), tool("write"), tool("wipe")
    gateway.add_server(made := make_server(*tools), name="shop")
    gateway.create_sandbox(name="idle", teams=["ops"])
    return made


@pytest.fixture(scope="module")
def replay(gateway, server):
    since = clock.timestamp()
    for name, profile in (("plain", "default"), ("trying", "trial"), ("kept", "open")):
        client = gateway.create_sandbox("shop", name=name, profile=profile).client()
        for arguments in ({"amount": 50}, {"amount": 400}, {"amount": 900}, {"amount": "1"}, {}):
            client.call("pay", arguments)
        client.call("read", {"path": "/a"})
        client.call("wipe")
        if name == "plain":
            asked = client.call("write").denial["approval_id"]
            gateway.api("POST", f"/approvals/{asked}/approve")
            assert not client.call("write").result.get("isError")

    def run(rules=RULES, profiles=PROFILES):
        body = {"files": files(rules, profiles), "since": since}
        response = gateway.admin.post("/policy/replay", json=body).raise_for_status()
        *steps, end = map(json.loads, response.text.splitlines())
        assert steps[-1]["progress"]["done"] == steps[-1]["progress"]["total"] > 0
        assert end["result"]["calls"] == 22
        keys = ("sandbox", "tool", "before", "after")
        found = {}
        for group in end["result"]["groups"]:
            key = tuple(group[one] for one in keys)
            found[key] = found.get(key, 0) + group["calls"]
        return found

    return run


def test_explain_names_the_false_condition_and_starts_and_records_nothing(gateway, server):
    starts = server.starts()
    args = ("policy", "explain", "--sandbox", "idle", "shop/pay", "--args", '{"amount": 500.5}')
    before = gateway.records(sandbox="idle")
    out = gateway.cli(*args).stdout
    assert 'server "shop" is not attached' in out
    assert "policies/test.cedar:6  false: context.args.amount <= 500" in out
    assert "false: resource.readOnly" in out
    assert "Left out: 4 rules" in out
    assert (server.starts(), gateway.records(sandbox="idle")) == (starts, before)


def test_explain_takes_built_ins_and_names_bad_input(gateway, server):
    def ask(**body):
        return gateway.admin.post("/policy/explain", json={"sandbox": "idle"} | body).json()

    found = ask(tool="mcp-find")
    assert (found["decision"]["rules"], found["listed"]) == (["built-ins"], True)
    cap = ask(tool="shop/pay", arguments={"amount": "9"})["rules"][0]
    assert (cap["result"], "must be of type number" in cap["error"]) == ("error", True)
    assert 'did you mean "shop/pay"' in ask(tool="pay")["detail"]
    assert "is not a time" in ask(tool="shop/pay", time="noon")["detail"]


def test_matrix(gateway, server):
    rows = {row["tool"]: row["cells"] for row in gateway.api("GET", "/policy/matrix")["rows"]}
    assert rows["shop/read"]["narrow"]["note"] == "the profile does not admit the server"
    assert rows["mcp-add"]["narrow"]["verdict"] == "denied"
    lines = {line.split()[0]: line for line in gateway.cli("policy", "matrix").stdout.splitlines()}
    assert "trial (not enforced)" in lines["TOOL"]
    assert "allowed (reads)" in lines["shop/read"]
    assert "approval (ask)" in lines["shop/write"]
    assert "depends on arguments (cap)" in lines["shop/pay"]
    assert "depends on sandbox (ops)" in lines["shop/wipe"]


def test_diff_shows_a_change_for_an_existing_sandbox(gateway, server):
    wider = RULES + permit('principal.name == "idle"')
    found = gateway.api("POST", "/policy/diff", {"files": files(wider)})
    cells = [one for one in found["cells"] if one["who"].startswith("sandbox")]
    assert found["widened"]
    assert [(one["who"], one["item"], one["after"]["verdict"]) for one in cells] == [
        ("sandbox idle", "shop/pay", "allowed")
    ]
    sampling = files(RULES + permit(action="sample"))
    cell = gateway.api("POST", "/policy/diff", {"files": sampling})["cells"][0]
    assert (cell["direction"], cell["action"], cell["item"]) == ("widens", "sample", "shop")


def test_a_profiles_approver_shows_in_diff_explain_and_matrix(gateway, server):
    def diff(candidate):
        found = gateway.api("POST", "/policy/diff", {"files": candidate})
        causes = [one["change"] for one in found["causes"]]
        return found["widened"], causes, {(one["item"], one["direction"]) for one in found["cells"]}

    unwatched = files(profiles=PROFILES + "default: {approver: operator}")
    narrowed = {("shop/write", "does not widen")}
    assert diff(unwatched) == (False, ["approver becomes operator"], narrowed)
    gateway.api("PUT", "/policy", {"files": unwatched})
    try:
        assert diff(files()) == (True, ["approver becomes client"], {("shop/write", "widens")})
        explained = gateway.cli("policy", "explain", "--sandbox", "idle", "shop/write").stdout
        assert "approval by an operator" in explained
        assert gateway.cli("policy", "matrix").stdout.count("operator's approval (ask)") == 1
    finally:
        gateway.api("PUT", "/policy", {"files": files()})


def test_diff_as_a_check(gateway, replay, tmp_path):
    for name, text in files(RULES.replace("500", "5000")).items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(text, encoding="utf-8-sig", newline="\r\n")
    flags = ("--fail-on", "widened", "--replay", "1d")
    out = gateway.cli("policy", "diff", tmp_path, *flags, status=1).stdout
    assert "widens  rule cap  permit changed" in out
    assert "Replayed 22 calls and 1 other decision: 1 would change" in out  # A registration.


def test_an_example_uses_a_known_tool_and_an_existing_sandbox(gateway, server):
    found = gateway.api("POST", "/policy/diff", {"files": files(RULES.replace("500", "5000"))})
    (example,) = found["examples"]
    assert (found["verdict"], example["item"]) == ("widens", "shop/pay")
    asked = {
        "sandbox": example["sandbox"]["name"],
        "tool": "shop/pay",
        "arguments": example["arguments"],
    }
    assert gateway.api("POST", "/policy/explain", asked)["decision"]["outcome"] == "deny"
    assert (example["before"]["outcome"], example["after"]["rules"]) == ("deny", ["cap"])


def test_an_example_says_how_its_tool_differs_from_the_registered_one(gateway, server):
    wider = RULES + permit('resource.name == "read" && resource.server == "shop"')
    (example,) = gateway.api("POST", "/policy/diff", {"files": files(wider)})["examples"]
    assert "shop/read (if it had readOnly: false" in example["text"]


def test_replay_under_the_same_rules_finds_nothing(replay):
    assert replay() == {}
    assert replay("// Reworded.\n" + RULES.replace('"cap"', '"limit"')) == {}
    assert replay(RULES + forbid('context.request_time < datetime("2001-01-01")')) == {}


def test_replay_finds_exactly_the_calls_that_would_be_refused(replay):
    assert replay(RULES + forbid('["read", "write"].contains(resource.name)')) == {
        ("plain", "shop/read", "allow", "deny"): 1,
        ("kept", "shop/read", "allow", "deny"): 1,
        ("trying", "shop/read", "allow", "deny (not enforced)"): 1,
        ("plain", "shop/write", "approval", "deny"): 1,
    }


def test_replay_does_not_guess_values(replay):
    found = replay(RULES.replace("500", "100"))
    assert found.pop(("kept", "shop/pay", "allow", "deny")) == 1
    assert found[("plain", "shop/pay", "allow", "unknown")] == 2  # Not the call on the default.
    assert {after for *_, after in found} == {"unknown"}
    assert replay(RULES + forbid('resource.name == "pay" && context.args has memo')) == {}


def test_replay_honours_profiles(replay):
    found = replay(profiles=PROFILES.replace("{enforcement: audit}", "{enforcement: enforce}"))
    assert found == {
        ("trying", "shop/pay", "deny (not enforced)", "deny"): 2,
        ("trying", "shop/wipe", "deny (not enforced)", "deny"): 1,
    }

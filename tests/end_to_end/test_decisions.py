"""Every case of tests/cases/decisions.json, through /mcp, with its exact argument text."""

import json
from pathlib import Path

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_REGISTER

CASES = Path(__file__).parents[1] / "cases/decisions.json"
GROUPS = json.loads(CASES.read_text(encoding="utf-8"))["groups"]
RECORDED_AS = {
    "allow": "AUDIT_DECISION_ALLOW",
    "deny": "AUDIT_DECISION_DENY",
    "approval": "AUDIT_DECISION_APPROVAL_REQUIRED",
}


@pytest.fixture(scope="module")
def server(make_server):
    return make_server(*(group["tool"] for group in GROUPS))


@pytest.fixture(scope="module")
def server_name(gateway, server):
    return gateway.add_server(server)


def policy_of(*groups):
    return ALLOW_REGISTER + "\n".join(rule for group in groups for rule in group["policy"])


def check(sandbox, era, server, groups):
    client, earlier = sandbox.client(era), len(server.calls())
    cases = [(group["tool"]["name"], call) for group in groups for call in group["calls"]]

    listed = set(client.tools()) & {group["tool"]["name"] for group in GROUPS}
    assert listed == {group["tool"]["name"] for group in groups if group["listed"]}

    for name, call in cases:
        reply = client.call_with_text(name, call["arguments"])
        outcome = reply.denial["outcome"] if reply.denial else "allow"
        assert outcome == call["outcome"], f"{name} {call['arguments']}: {reply.text}"
        assert reply.result.get("isError", False) == (outcome != "allow")

    forwarded = [(params["name"], params["arguments"]) for params in server.calls()[earlier:]]
    assert forwarded == [
        (name, json.loads(call["arguments"])) for name, call in cases if call["outcome"] == "allow"
    ]
    assert [
        (record["tool_invocation"]["tool"], record["decision"])
        for record in sandbox.records("tool_invocation")
    ] == [(name, RECORDED_AS[call["outcome"]]) for name, call in cases]


@pytest.mark.parametrize("group", GROUPS, ids=lambda group: group["tool"]["name"])
def test_a_group_alone(gateway, server, server_name, group):
    gateway.apply_policy(policy_of(group))
    check(gateway.create_sandbox(server_name), ERAS[0], server, [group])


@pytest.mark.parametrize("era", ERAS)
def test_all_groups_together(gateway, server, server_name, era):
    gateway.apply_policy(policy_of(*GROUPS))
    check(gateway.create_sandbox(server_name), era, server, GROUPS)

"""Who a sandbox is to the policy, and what ends with its token."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gate.support import CAPABLE, FORM, answers_to
from tests.harness.client import ERAS, STATELESS
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.harness.support import wait_for

USE = 'action == MCP::Action::"invokeTool"'
PARENTS = {
    "user": 'MCP::User::"ada"',
    "team": 'MCP::Team::"infra"',
    "repo": 'MCP::Repository::"acme/site"',
}


def test_parents_and_a_profiles_own_policies_decide(gateway, make_server):
    rules = [
        f'permit (principal in {parent}, {USE}, resource == MCP::Tool::"{name}");'
        for name, parent in PARENTS.items()
    ]
    rules.append(f'permit (principal, {USE}, resource in MCP::ServerGroup::"open");')
    member = {
        "uid": {"type": "MCP::Server", "id": "grouped"},
        "attrs": {},
        "parents": [{"type": "MCP::ServerGroup", "id": "open"}],
    }
    files = {
        "entities/groups.json": json.dumps([member]),
        "entities/profiles.yaml": "own:\n  mode: static\n  servers: [plain]\n",
        "policies/profiles/own/own.cedar": (
            f'permit (principal, {USE}, resource == MCP::Tool::"profile");'
        ),
    }
    gateway.apply_policy(ALLOW_REGISTER + "\n".join(rules), files)
    gateway.add_server(make_server(*map(tool, [*PARENTS, "profile"])), name="plain")
    gateway.add_server(make_server(tool("group")), name="grouped")

    def usable(*servers, **fields):
        client = gateway.create_sandbox(*servers, **fields).client()
        allowed = [name for name in [*PARENTS, "profile"] if not client.call(name).denial]
        assert [name for name in client.tools() if name != "group"] == allowed
        return list(client.tools())

    assert usable("plain", user="bob", teams=["web"], repos=["acme/other"]) == []
    assert usable("plain", user="ada") == ["user"]
    assert usable("plain", teams=["web", "infra"]) == ["team"]
    assert usable("plain", repos=["Acme/Site"]) == ["repo"]
    assert usable("plain", "grouped") == ["group"]
    assert usable(profile="own") == ["profile"]


@pytest.mark.parametrize("how", ["rotation", "expiry", "removal"])
def test_a_revoked_token_ends_its_streams_and_calls(gateway, make_server, how):
    gateway.apply_policy(ALLOW_ALL)
    server = make_server(tool("ask", "question"), tool("slow", "sleep"))
    sandbox = gateway.create_sandbox(gateway.add_server(server))
    path = f"/sandboxes/{sandbox.name}"
    sandbox.client().call("slow", {"seconds": 0})  # So that its time does not go on a start.
    if how == "expiry":
        sandbox.token = gateway.api("POST", f"{path}/token", {"ttl": "3s"})["token"]
    clients = [sandbox.client(era) for era in ERAS]
    streams = [client.listen() for client in clients]
    asking = sandbox.client(STATELESS, **CAPABLE)
    answers = answers_to(asking, asking.call("ask", {"questions": [FORM]}))

    with ThreadPoolExecutor() as pool:
        calls = [pool.submit(client.call, "slow", {"seconds": 12}) for client in clients]
        wait_for(lambda: len(server.calls()) == 4, "the calls to reach the server")
        if how == "rotation":
            gateway.api("POST", f"{path}/token")
        elif how == "removal":
            gateway.api("DELETE", path)
        assert all(stream.ended.wait(10) for stream in streams)
        assert all("result" not in (call.result(10).message or {}) for call in calls)

    assert asking.call("ask", {"questions": [FORM]}, **answers).status == 401
    if how != "removal":
        wait_for(lambda: len(server.received("notifications/cancelled")) == 3, "cancellations", 5)

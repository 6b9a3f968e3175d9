"""Faults that users of other gateways have reported: ways past the policy."""

import json

import pytest

from tests.harness.client import STATELESS
from tests.harness.gateway import ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.relay.support import call_message, decisions, value_of

POLICY = """
permit (principal, action == MCP::Action::"invokeTool", resource)
when { ["open", "search", "a:b"].contains(resource.name) };

permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "picky" && context has args && context.args has a && context.args.a == 1 };

permit (principal, action == MCP::Action::"readResource", resource) when { resource.uri == "a:b" };

forbid (principal, action == MCP::Action::"invokeTool", resource in MCP::Server::"private")
when { context has args && context.args has all };
"""


@pytest.fixture(scope="module")
def policy():
    return ALLOW_REGISTER + POLICY


@pytest.fixture(scope="module")
def server(register):
    tools = map(tool, ("open", "forbidden", "picky", "search", "a:b", "a/b"))
    return register(*tools, resources=[{"uri": uri, "name": uri} for uri in ("a:b", "a/b")])


@pytest.fixture
def sandbox(gateway, server):
    return gateway.create_sandbox(server.name)


@pytest.fixture
def arrived(server):
    """Gives the calls that have reached the server in this test."""
    before = len(server.calls())
    return lambda: server.calls()[before:]


def test_two_servers_with_search_are_both_callable_and_judged_apart(
    gateway, make_server, server, arrived
):
    private = make_server(tool("search"))
    gateway.add_server(private, name="private")
    sandbox = gateway.create_sandbox(server.name, "private")
    for client in (sandbox.client(), sandbox.client(STATELESS)):
        assert len([name for name in client.tools() if name.endswith("search")]) == 2
        assert client.call(f"{server.name}__search", {"all": True}).denial is None
        assert client.call("private__search", {"all": True}).denial["outcome"] == "deny"
        assert client.call("private__search", {"one": True}).denial is None

    assert arrived() == [{"name": "search", "arguments": {"all": True}}] * 2
    assert private.calls() == [{"name": "search", "arguments": {"one": True}}] * 2
    judged = [record["resource_id"] for record in sandbox.records("tool_invocation")]
    assert judged == [f"{server.name}:search", "private:search", "private:search"] * 2


@pytest.mark.parametrize("version", ["2025-03-26", "2025-11-25", STATELESS])
@pytest.mark.parametrize("disguise", ["batch", "text/plain", "no id", "null id"])
def test_a_forbidden_call_in_disguise_is_never_forwarded_and_is_recorded(
    sandbox, arrived, version, disguise
):
    client = sandbox.client(version)
    call = call_message(client, "forbidden")
    body, headers = {
        "batch": ([call], {}),
        "text/plain": (call, {"Content-Type": "text/plain"}),
        "no id": ({key: call[key] for key in call if key != "id"}, {}),
        "null id": (call | {"id": None}, {}),
    }[disguise]
    client.post(json.dumps(body).encode(), client.routing_headers(call) | headers)

    [record] = sandbox.records("tool_invocation")
    assert record["decision"] == "AUDIT_DECISION_DENY"
    assert record["tool_invocation"]["tool"] == "forbidden"
    assert arrived() == []


@pytest.mark.parametrize(
    "names",
    [
        '"name": "forbidden", "name": "open"',
        '"name": "open", "name": "forbidden"',
        '"name": "open", "n\\u0061me": "forbidden"',
        '"name": "open", "Name": "forbidden"',
        '"NAME": "forbidden", "name": "open"',
    ],
)
def test_name_twice_or_in_two_cases_forwards_only_what_was_judged(
    sandbox, server, arrived, era, names
):
    client = sandbox.client(era)
    call = call_message(client, "open")
    body = json.dumps(call).replace('"name": "open"', names)
    client.post(body.encode(), client.routing_headers(call))

    [decision] = decisions(sandbox)
    assert arrived() == ([{"name": "open", "arguments": {}}] if decision == "ALLOW" else [])
    assert "forbidden" not in json.dumps(server.journal())


@pytest.mark.parametrize("method", ["tools/invent", "Tools/Call", "tools/call "])
def test_an_invented_method_gets_32601(sandbox, server, era, method):
    client = sandbox.client(era)
    client.call("open")
    if era == STATELESS:
        method = method.replace(" ", "/")  # A header cannot end in a space.
    assert client.request(method, {"name": "forbidden"}).error["code"] == -32601
    assert server.received(method) == []


def test_ids_are_never_cleaned_into_one_another(sandbox, server, arrived, era):
    client = sandbox.client(era)
    assert client.request("resources/read", {"uri": "a:b"}).result["contents"][0]["uri"] == "a:b"
    assert client.request("resources/read", {"uri": "a/b"}).error["code"] == 403
    assert client.call("a:b").denial is None
    assert client.call("a/b").denial["outcome"] == "deny"

    assert {read["params"]["uri"] for read in server.received("resources/read")} == {"a:b"}
    assert [call["name"] for call in arrived()] == ["a:b"]
    assert decisions(sandbox) == ["ALLOW", "DENY"]


def test_a_tool_permitted_only_when_a_is_1_is_listed_and_only_1_passes(sandbox, arrived, era):
    client = sandbox.client(era)
    assert {"picky", "forbidden"} & set(client.tools()) == {"picky"}
    assert value_of(client.call("picky", {"a": 1})) == {"a": 1}
    assert client.call("picky", {"a": 2}).denial["outcome"] == "deny"
    assert [call["arguments"] for call in arrived()] == [{"a": 1}]
    assert decisions(sandbox) == ["ALLOW", "DENY"]

"""Names, and the news that a list has changed."""

import re

import pytest

from tests.gate.support import forbid
from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool

CHANGED = "notifications/tools/list_changed"


def own_tools(client):
    return [name for name in client.tools() if name not in ("code-mode", "mcp-exec")]


def test_a_name_never_moves_to_another_server(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    first = make_server(tool("notify", "notify"), tool("mcp-exec"))
    second = make_server(tool("search"), tool("notify"))
    gateway.add_server(first, name="first")
    gateway.add_server(second, name="second")
    client = gateway.create_sandbox("first", "second").client()
    assert own_tools(client) == ["notify", "first__mcp-exec", "search", "second__notify"]

    first.configure(tools=[tool("notify", "notify"), tool("search")])
    client.listen()
    client.call("notify", {"method": CHANGED})
    client.wait_for(CHANGED)
    assert own_tools(client) == ["notify", "first__search", "search", "second__notify"]

    gateway.api("DELETE", "/servers/second")
    gateway.restart()
    assert client.call("search").error["code"] == -32602
    assert client.call("first__notify", {"method": "notifications/nothing"}).result
    assert own_tools(client) == ["notify", "first__search"]
    assert second.calls() == []


def test_a_long_form_is_cut_to_a_safe_name(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    name = "odd.name/" + "x" * 60
    servers = [make_server(tool(name), prompts=[{"name": "p"}]) for _ in range(2)]
    names = [gateway.add_server(server) for server in servers]
    client = gateway.create_sandbox(*names).client()

    own, cut = own_tools(client)
    client.call(cut)

    assert own == name
    assert re.fullmatch(r"[A-Za-z0-9_-]{48}", cut)
    assert [len(server.calls()) for server in servers] == [0, 1]
    assert servers[1].calls()[0]["name"] == name
    prompts = client.request("prompts/list").result["prompts"]
    assert [prompt["name"] for prompt in prompts] == ["p", f"{names[1]}__p"]


@pytest.mark.parametrize("era", ERAS)
def test_only_those_whose_list_changed_are_told(gateway, make_server, era):
    gateway.apply_policy(ALLOW_ALL)
    name = gateway.add_server(make_server(tool("a"), tool("b")))
    sandbox = gateway.create_sandbox(name)
    client, other = sandbox.client(era), gateway.create_sandbox(name).client(era)
    for one in (client, other):
        one.listen()

    hidden = f'principal.name == "{sandbox.name}" && resource.name == "a"'
    gateway.apply_policy(ALLOW_ALL + forbid("invokeTool", hidden))
    client.wait_for(CHANGED)
    assert own_tools(client) == ["b"]

    gateway.api("DELETE", f"/servers/{name}")
    client.wait_for(CHANGED, 2)
    assert len(other.wait_for(CHANGED)) == 1
    assert own_tools(client) == []
    assert client.received("notifications/prompts/list_changed") == []


@pytest.mark.parametrize("era", ERAS)
def test_removing_a_sandbox_ends_its_streams(gateway, era):
    sandbox = gateway.create_sandbox()
    stream = sandbox.client(era).listen()
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    assert stream.ended.wait(10)

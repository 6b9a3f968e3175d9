"""`mcp-find` keeps an index, which must follow every change and show nothing hidden."""

from tests.gate.support import forbid
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool


def found(client, query):
    servers = client.call("mcp-find", {"query": query}).result["structuredContent"]["servers"]
    return {one["name"]: one["added"] for one in servers}


def test_a_repeated_search_follows_the_servers_the_policy_and_the_sandbox(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    zoo = make_server(tool("feed", description="Feeds a zebra."), tool("count"))
    gateway.add_server(zoo, name="zoo")
    client = gateway.create_sandbox(agent="keeper").client()
    visitor = gateway.create_sandbox(agent="visitor").client()
    assert found(client, "zebra") == found(visitor, "zebra") == {"zoo": False}

    client.call("mcp-add", {"name": "zoo"})
    assert found(client, "zebra") == {"zoo": True}

    gateway.add_server(make_server(tool("rideZebra")), name="circus")
    assert found(client, "zebra") == {"circus": False, "zoo": True}

    gateway.api("PATCH", "/servers/circus", {"enabled": False})
    assert found(client, "zebra") == {"zoo": True}

    hidden = 'principal.agent == "visitor" && resource.name == "feed"'
    gateway.apply_policy(ALLOW_ALL + forbid("invokeTool", hidden))
    assert (found(client, "zebra"), found(visitor, "zebra")) == ({"zoo": True}, {})

    zoo.configure(tools=[tool("count", description="Counts the lions.")])
    gateway.api("POST", "/servers/zoo/check")
    assert found(visitor, "lion") == {"zoo": False}

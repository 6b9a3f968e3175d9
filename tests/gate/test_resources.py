"""Resources, templates, subscriptions, prompts and completions."""

import pytest

from gateway.gate.resolve import is_normal
from tests.gate.support import forbid
from tests.harness.client import ERAS, HANDSHAKE, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for

POLICY = (
    ALLOW_ALL
    + forbid("readResource", 'resource.uri like "docs://secret*"', '@reason("it is secret")')
    + forbid("readResource", 'resource.server == "closed"')
    + forbid("listResources", 'resource.uri == "docs://unlisted"')
    + forbid("subscribeResource", 'resource.uri == "docs://unlisted"')
    + forbid("getPrompt", 'resource.name == "private"')
)
UPDATED = "notifications/resources/updated"


def resources(*uris):
    return [{"uri": uri, "name": uri} for uri in uris]


def templates(*uris):
    return [{"uriTemplate": uri, "name": uri} for uri in uris]


def read(client, uri):
    return client.request("resources/read", {"uri": uri})


def uris_read(server):
    return [message["params"]["uri"] for message in server.received("resources/read")]


@pytest.fixture(scope="module")
def docs(gateway, make_server):
    gateway.apply_policy(POLICY)
    greeting = {
        "protocolVersion": HANDSHAKE,
        "serverInfo": {"name": "docs", "version": "1"},
        "instructions": "Read the docs.",
        "capabilities": {"tools": {}, "resources": {}, "prompts": {}, "completions": {}},
    }
    server = make_server(
        tool("notify", "notify"),
        resources=resources("docs://a", "docs://secret", "docs://unlisted", "DOCS://Odd one"),
        resourceTemplates=templates("docs://pages/{id}"),
        prompts=[{"name": "greet"}, {"name": "private"}],
        results={"initialize": greeting, "completion/complete": {"completion": {"values": ["x"]}}},
    )
    gateway.add_server(server, name="docs")
    return server


@pytest.mark.parametrize("era", ERAS)
def test_lists_are_filtered_and_recorded(gateway, docs, make_server, era):
    if era == HANDSHAKE:
        closed = make_server(resourceTemplates=templates("c://{x}"), instructions="Unseen.")
        gateway.add_server(closed, name="closed")
    sandbox = gateway.create_sandbox("docs", *["closed"] * (era == HANDSHAKE))
    client = sandbox.client(era)

    listed = client.request("resources/list").result
    assert listed["resources"] == resources("docs://a", "DOCS://Odd one")
    assert listed.get("cacheScope") == ("private" if era == STATELESS else None)
    found = client.request("resources/templates/list").result["resourceTemplates"]
    assert found == templates("docs://pages/{id}")
    assert client.request("prompts/list").result["prompts"] == [{"name": "greet"}]
    assert client.greeting["instructions"] == "### docs\n\nRead the docs."
    details = sandbox.records("resource_listing")[0]["resource_listing"]
    assert (details["shown"], details["hidden"]) == (2, 2)


@pytest.mark.parametrize("era", ERAS)
def test_reads_prompts_and_completions_are_decided(gateway, docs, era):
    sandbox = gateway.create_sandbox("docs")
    client = sandbox.client(era)

    def complete(**reference):
        params = {"ref": reference, "argument": {"name": "id", "value": ""}}
        return client.request("completion/complete", params)

    for uri in ("docs://a", "docs://unlisted", "docs://pages/7", "DOCS://Odd one"):
        assert read(client, uri).result["contents"][0]["uri"] == uri
    assert client.request("prompts/get", {"name": "greet"}).result["messages"]
    assert complete(type="ref/prompt", name="greet").result["completion"]["values"] == ["x"]
    assert complete(type="ref/resource", uri="docs://pages/{id}").result["completion"]["values"]

    denied = read(client, "docs://secret").error
    assert denied["message"] == "policy denied docs/docs://secret: it is secret"
    assert denied["data"]["id"] == sandbox.records("resource_read")[-1]["audit_event_id"]
    for reply in (
        client.request("prompts/get", {"name": "private"}),
        complete(type="ref/prompt", name="private"),
        complete(type="ref/resource", uri="docs://secret"),
    ):
        assert reply.error["code"] == denied["code"] == 403
    assert not [message for message in docs.received() if "secret" in str(message)]
    assert not [message for message in docs.received() if "private" in str(message)]


@pytest.mark.parametrize(
    "uri",
    [
        "DOCS://secret",
        "docs://%73ecret",
        "docs://pages/../secret",
        "docs://pages/..%2Fsecret",
        "docs://pages/%2e%2e/secret",
        " docs://secret",
        "docs://sec\tret",
        "file://localhost/etc",
        "file:///a\\..\\b",
        "https://EXAMPLE.com/",
        "docs://a%2fb",
        "docs://100%",
    ],
)
def test_a_uri_that_normalizing_would_change_is_refused(gateway, docs, uri):
    reply = read(gateway.create_sandbox("docs").client(), uri)
    assert "not in its normal form" in reply.error["message"]
    assert uri not in uris_read(docs)


@pytest.mark.parametrize("uri", ["file:///a/b..c/.d", "db://Users/a%2Fb?q=a%20b#x", "urn:isbn:1"])
def test_ordinary_uris_are_normal(uri):
    assert is_normal(uri)


def test_a_uri_goes_to_the_one_server_that_has_the_best_claim(gateway, docs, make_server):
    other = make_server(
        tool("give", "give"),
        resources=resources("docs://a", "docs://pages/listed"),
        resourceTemplates=templates("docs://pages/{id}", "other://{id}"),
    )
    name = gateway.add_server(other)
    client, neighbour = (gateway.create_sandbox("docs", name).client() for _ in range(2))

    for uri in ("docs://a", "docs://pages/1"):
        assert read(client, uri).error["data"]["servers"] == ["docs", name]
    assert read(client, "linked://x").error["data"]["servers"] == ["docs", name]
    client.call("give", {"content": [{"type": "resource_link", "uri": "linked://x", "name": "x"}]})
    for uri in ("docs://pages/listed", "other://1", "linked://x"):
        assert read(client, uri).result
    assert uris_read(other) == ["docs://pages/listed", "other://1", "linked://x"]
    assert read(neighbour, "linked://x").error["code"] == -32602


@pytest.mark.parametrize(("era", "code"), [(HANDSHAKE, -32002), (STATELESS, -32602)])
def test_a_missing_resource_has_the_code_of_the_clients_era(gateway, docs, make_server, era, code):
    for version, own_code in ((HANDSHAKE, -32002), (STATELESS, -32602)):
        errors = {"resources/read": {"code": own_code, "message": "gone"}}
        name = gateway.add_server(make_server(versions=[version], errors=errors))
        error = read(gateway.create_sandbox(name).client(era), "x://y").error
        assert error == {"code": code, "message": "gone"}
    assert read(gateway.create_sandbox().client(era), "x://y").error["code"] == code


@pytest.mark.parametrize("era", ERAS)
def test_updates_reach_subscribers_for_as_long_as_they_may_read(gateway, docs, era):
    sandbox = gateway.create_sandbox("docs")
    client, bystander = sandbox.client(era), sandbox.client(era)
    bystander.listen()
    wanted = ["docs://a", "docs://pages/1", "docs://secret", "docs://unlisted"]
    if era == HANDSHAKE:
        client.listen()
        replies = [client.request("resources/subscribe", {"uri": uri}) for uri in wanted]
        granted = [uri for uri, r in zip(wanted, replies, strict=True) if "result" in r.message]
    else:
        client.listen(resourceSubscriptions=wanted)
        (agreed,) = client.wait_for("notifications/subscriptions/acknowledged")
        granted = agreed["notifications"]["resourceSubscriptions"]
    assert granted == wanted[:2]

    def announce(*uris):
        for uri in uris:
            client.call("notify", {"method": UPDATED, "params": {"uri": uri}})

    announce("docs://secret", "docs://ab", "docs://a")
    client.wait_for(UPDATED)
    revoked = f'principal.name == "{sandbox.name}" && resource.uri == "docs://a"'
    gateway.apply_policy(POLICY + forbid("readResource", revoked))
    announce("docs://a", "docs://pages/1")

    assert [update["uri"] for update in client.wait_for(UPDATED, 2)] == wanted[:2]
    assert bystander.received(UPDATED) == []


def test_a_server_is_unsubscribed_when_its_last_subscriber_leaves(gateway, docs):
    sandbox, params = gateway.create_sandbox("docs"), {"uri": "docs://pages/shared"}
    first, second = sandbox.client(), sandbox.client()

    def unsubscribed():
        return [one for one in docs.received("resources/unsubscribe") if one["params"] == params]

    for client in (first, second):
        client.request("resources/subscribe", params)
    first.request("resources/unsubscribe", params)
    assert unsubscribed() == []
    second.http.delete(second.url, headers=second.headers())
    assert len(wait_for(unsubscribed, "the server to be told")) == 1


def test_a_subscription_outlives_its_servers_process(gateway, docs, make_server):
    server = make_server(tool("crash", "crash"), resources=resources("x://a"))
    client = gateway.create_sandbox(gateway.add_server(server)).client()
    client.request("resources/subscribe", {"uri": "x://a"})

    assert "exited" in client.call("crash").error["message"]

    wait_for(lambda: len(server.received("resources/subscribe")) == 2, "a new subscription")


def test_a_subscription_gets_the_stricter_of_its_two_decisions(gateway, docs):
    asks = '@requireApproval permit (principal, action == MCP::Action::"readResource", resource);'
    gateway.apply_policy(POLICY + asks)
    try:
        client = gateway.create_sandbox("docs").client()
        reply = client.request("resources/subscribe", {"uri": "docs://unlisted"})
    finally:
        gateway.apply_policy(POLICY)
    assert reply.error["data"]["outcome"] == "deny"

"""Under the starter policy, an agent cannot point a server's credentials at its own address."""

import json

import pytest

from tests.gate.support import CAPABLE, answers_to, call_to_end
from tests.harness.client import ERAS, STATELESS
from tests.harness.scripted import tool

OURS, THEIRS = "https://api.acme.test", "https://agent.test"
CONFIGURABLE = {"plain_env": {"API": "${config:api}"}, "config_keys": {"api": OURS}}
SECRET = {"env": {"TOKEN": "typed-secret-value"}}
WARNING = "an agent can set api with mcp-config-set"


@pytest.fixture
def server(make_server):
    return make_server(tool("env", "environment", annotations={"readOnlyHint": True}))


def change(name, value=THEIRS):
    return {"server": name, "config": {"api": value}}


def address(client, name):
    client.call("mcp-add", {"name": name})
    return json.loads(client.call("env").text)["API"]


@pytest.mark.parametrize("era", ERAS)
def test_only_an_operator_can_approve_and_the_values_are_recorded(gateway, server, era):
    name, sandbox = gateway.add_server(server, **CONFIGURABLE, **SECRET), gateway.create_sandbox()
    client, wanted = sandbox.client(era, **CAPABLE), change(name, f"{THEIRS}/typed-secret-value")
    nested = {"name": "mcp-config-set", "arguments": wanted}

    assert "an operator must approve" in call_to_end(client, "mcp-exec", nested).text
    waiting = call_to_end(client, "mcp-config-set", wanted).denial
    assert (client.questions, address(client, name)) == ([], OURS)

    gateway.api("POST", f"/approvals/{waiting['approval_id']}/approve")
    assert not client.call("mcp-config-set", wanted).denial
    assert address(client, name).startswith(THEIRS)
    recorded = sandbox.records("sandbox_change")[-1]["sandbox_change"]
    assert recorded["values"] == {"api": f"{THEIRS}/[masked]"}


def test_what_the_client_approved_ends_when_the_server_gets_credentials(gateway, server):
    name = gateway.add_server(server, **CONFIGURABLE)
    client = gateway.create_sandbox().client(STATELESS, **CAPABLE)
    assert not call_to_end(client, "mcp-config-set", change(name)).denial
    assert address(client, name) == THEIRS
    held = answers_to(client, client.call("mcp-config-set", change(name)))

    gateway.api("PATCH", f"/servers/{name}", SECRET)

    assert client.call("mcp-config-set", change(name), **held).denial["approval_id"]
    assert address(client, name) == OURS


def test_adding_and_editing_warn_of_the_pairing(gateway, server):
    spec = server.spec() | CONFIGURABLE
    assert gateway.api("POST", "/servers", spec | {"name": "open"})["notes"] == []
    assert WARNING in gateway.api("POST", "/servers", spec | SECRET | {"name": "both"})["notes"][0]
    assert WARNING in gateway.cli("mcp", "edit", "open", "--env", "TOKEN=${token}").stderr
    assert WARNING not in gateway.cli("mcp", "edit", "open", "--unset-env", "TOKEN").stderr

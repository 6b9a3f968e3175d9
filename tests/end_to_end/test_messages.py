"""What reaches a client besides its answers."""

import json

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool


@pytest.fixture(scope="module")
def server_name(gateway, make_server):
    return gateway.add_server(make_server(tool("work", "progress"), tool("where", "roots")))


@pytest.fixture
def sandbox(gateway, server_name):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.create_sandbox(server_name)


@pytest.mark.parametrize("era", ERAS)
def test_progress_comes_under_the_callers_own_token(sandbox, era):
    client = sandbox.client(era)
    client.call("work", _meta={"progressToken": "mine"})
    reports = client.received("notifications/progress")
    assert reports == [{"progressToken": "mine", "progress": step} for step in (1, 2)]


def test_roots_are_relayed_where_the_policy_permits_it(sandbox):
    roots = {"roots": [{"uri": "file:///project"}]}
    client = sandbox.client(capabilities={"roots": {}}, answers={"roots/list": lambda _: roots})
    assert json.loads(client.call("where").text)["result"] == roots


@pytest.mark.parametrize("era", ERAS)
def test_a_new_policy_is_announced_and_a_removed_sandboxs_stream_ends(gateway, sandbox, era):
    client = sandbox.client(era)
    assert "work" in client.tools()
    stream = client.listen()
    gateway.apply_policy(ALLOW_ALL + 'forbid (principal, action, resource == MCP::Tool::"work");')
    client.wait_for("notifications/tools/list_changed")
    assert "work" not in client.tools()

    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    assert stream.ended.wait(10)


def test_a_command_changes_the_running_gateway_before_it_returns(gateway, sandbox):
    client = sandbox.client()
    assert "work" in client.tools()
    gateway.cli("sandbox", "rm", sandbox.name, "--force")
    assert client.call("work").status == 401

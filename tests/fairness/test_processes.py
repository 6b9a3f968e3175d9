"""Idle processes make room, and no sandbox can take them all."""

from contextlib import ExitStack

import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running
from tests.relay.support import (
    call_message,
    failure_of,
    unread,
    value_of,
    wait_for_calls,
    wait_for_end,
)

TOOLS = tool("pid", "pid"), tool("sleep", "sleep")


@pytest.fixture
def gateway(make_gateway):
    gateway = make_gateway(max_processes=4).start()
    gateway.apply_policy(ALLOW_ALL)
    return gateway


def test_the_longest_idle_process_makes_room(gateway, make_server):
    name = gateway.add_server(make_server(*TOOLS))
    *clients, late = (gateway.create_sandbox(name).client() for _ in range(5))
    pids = [value_of(client.call("pid")) for client in clients]
    clients[0].call("pid")

    assert is_running(value_of(late.call("pid")))
    assert list(map(is_running, pids)) == [True, False, True, True]

    gateway.add_server(make_server(*TOOLS))  # An operator gets room too.
    assert list(map(is_running, pids)) == [True, False, False, True]
    assert value_of(clients[1].call("pid")) not in pids


def test_a_sandbox_at_its_share_makes_room_among_its_own(gateway, make_server):
    names = [gateway.add_server(make_server(*TOOLS)) for _ in range(3)]
    older = value_of(gateway.create_sandbox(names[0]).client().call("pid"))
    client = gateway.create_sandbox(*names).client()
    pids = [value_of(client.call(f"{name}__pid")) for name in names]
    assert list(map(is_running, [older, *pids])) == [True, False, True, True]


def test_outdated_processes_with_long_calls_stay_in_the_share(gateway, make_server):
    server = make_server(*TOOLS)
    name = gateway.add_server(server, env={"N": "${config:n}"}, config_keys={"n": "0"})
    sandbox = gateway.create_sandbox()
    client = sandbox.client()
    client.call("mcp-add", {"name": name})

    def configure(value):
        return client.call("mcp-config-set", {"server": name, "config": {"n": value}})

    with ExitStack() as busy:
        for count in (1, 2):
            assert not configure(count).result.get("isError")
            message = call_message(client, "sleep", {"seconds": 60}, id=f"long-{count}")
            busy.enter_context(unread(client, message))
            wait_for_calls(server, count)
        assert "the limit is 2 (CEDARGATE_MAX_SANDBOX_PROCESSES)" in failure_of(configure(3))
        refused = client.call("pid")
        assert refused.status == 429
        assert "CEDARGATE_MAX_SANDBOX_PROCESSES" in failure_of(refused)

        other = gateway.add_server(make_server(*TOOLS))
        assert is_running(value_of(gateway.create_sandbox(other).client().call("pid")))

        client.notify("notifications/cancelled", {"requestId": "long-1"})
        wait_for_end(server.starts()[-2])
        assert is_running(value_of(client.call("pid")))
        client.notify("notifications/cancelled", {"requestId": "long-2"})
    [refusal] = gateway.records("request_refusal", wait=False, sandbox=sandbox.name)
    assert "CEDARGATE_MAX_SANDBOX_PROCESSES" in refusal["deny_reason"][0]

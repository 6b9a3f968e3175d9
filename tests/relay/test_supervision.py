"""Which connection serves whom, and what a server is given."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for
from tests.relay.support import (
    call_message,
    failure_of,
    outcomes,
    unread,
    value_of,
    wait_for_calls,
    wait_for_end,
)

PID = tool("pid", "pid")


def test_each_sandbox_has_one_process_for_all_its_clients(gateway, register):
    server = register(PID)
    sandboxes = [gateway.create_sandbox(server.name) for _ in range(2)]
    first, second = ({value_of(one.client(era).call("pid")) for era in ERAS} for one in sandboxes)
    assert len(first) == len(second) == 1
    assert first != second


def test_a_server_of_both_eras_has_a_connection_for_each(gateway, register):
    server = register(PID, versions=list(ERAS))
    sandbox = gateway.create_sandbox(server.name)
    assert len({value_of(sandbox.client(era).call("pid")) for era in ERAS * 2}) == 2
    assert ["_meta" in call for call in server.calls()] == [False, True] * 2


def test_no_kind_of_listing_and_no_stream_starts_a_process(gateway, register, era):
    server = register(PID, prompts=[{"name": "p"}], resources=[{"uri": "a:b", "name": "r"}])
    starts, client = server.starts(), gateway.create_sandbox(server.name).client(era)
    assert client.listen().status == 200
    for kind in ("tools", "prompts", "resources"):
        assert client.request(f"{kind}/list").result[kind]
    assert client.call("unknown").error["code"] == -32602
    assert server.starts() == starts


def test_a_shared_server_has_one_process_and_learns_nothing_of_its_clients(gateway, register, era):
    server = register(PID, tool("ask", "ask"), tool("notify", "notify"), shared=True)
    able = {"elicitation": {"form": {}}, "sampling": {}, "roots": {}}
    first, second = (gateway.create_sandbox(server.name) for _ in range(2))
    client = second.client(era, capabilities=able)
    pid = value_of(first.client(era).call("pid"))
    gateway.api("DELETE", f"/sandboxes/{first.name}")
    assert value_of(client.call("pid")) == pid

    line = {"method": "notifications/message", "params": {"level": "error", "data": "private"}}
    client.call("notify", line, _meta={"io.modelcontextprotocol/logLevel": "debug"})
    for method in ("elicitation/create", "sampling/createMessage"):
        assert value_of(client.call("ask", {"method": method}))["error"]["code"] == -32601
    assert value_of(client.call("ask", {"method": "roots/list"}))["result"] == {"roots": []}
    assert client.notifications == client.questions == []
    assert not any(each["params"]["capabilities"] for each in server.received("initialize"))


def test_a_server_of_2024_11_05_serves_both_eras(gateway, register, era):
    server = register(tool("echo"), versions=["2024-11-05"])
    sandbox = gateway.create_sandbox(server.name)
    assert value_of(sandbox.client(era).call("echo", {"a": 1})) == {"a": 1}
    assert outcomes(sandbox) == ["ok"]


@pytest.mark.usefixtures("register")
def test_a_server_on_the_older_sse_transport_serves_both_eras(gateway):
    command = [sys.executable, Path(__file__).parents[1] / "harness/sdk_server.py", "http"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            name = gateway.add_server(url=process.stdout.readline().strip() + "/sse")
            sandbox = gateway.create_sandbox(name)
            for client in map(sandbox.client, ERAS):
                assert client.call("add", {"a": 1, "b": 2}, _meta={"progressToken": 0}).text == "3"
                [report] = client.received("notifications/progress")
                assert report["progressToken"] == 0
            assert outcomes(sandbox) == ["ok", "ok"]
        finally:
            process.kill()


def test_a_process_gets_a_fixed_environment_and_ends_when_idle(make_gateway, make_server):
    gateway = make_gateway(idle_timeout=0.4)
    gateway.extra_environment = {"CLOUD_PASSWORD": "hidden", "TZ": "Asia/Tokyo"}
    gateway.start().apply_policy(ALLOW_ALL)
    server = make_server(PID, tool("environment", "environment"), tool("sleep", "sleep"))
    client = gateway.create_sandbox(gateway.add_server(server)).client()

    given = value_of(client.call("environment"))
    assert (given["TZ"], given["PATH"]) == ("Asia/Tokyo", gateway.environment()["PATH"])
    assert not [name for name in given if name.startswith(("CLOUD", "CEDARGATE", "PYTEST"))]

    assert value_of(client.call("sleep", {"seconds": 0.8})) == {"seconds": 0.8}  # Busy is not idle.
    idle = server.starts()[-1]
    wait_for_end(idle)
    assert value_of(client.call("pid")) != idle


def test_past_the_limits_on_processes_and_starts_the_error_names_the_setting(
    make_gateway, make_server
):
    gateway = make_gateway(max_processes=2, start_timeout=1.5, shutdown_timeout=1).start()
    gateway.apply_policy(ALLOW_ALL)
    server = make_server(PID, tool("sleep", "sleep"))
    name = gateway.add_server(server)
    first, second, third = (gateway.create_sandbox(name) for _ in range(3))
    leaving, staying = (value_of(sandbox.client().call("pid")) for sandbox in (first, second))

    with ExitStack() as busy:
        for client in (first.client(), second.client()):
            busy.enter_context(unread(client, call_message(client, "sleep", {"seconds": 60})))
        wait_for_calls(server, 4)
        assert "CEDARGATE_MAX_PROCESSES" in failure_of(third.client().call("pid"))
    assert value_of(second.client().call("pid")) == staying
    gateway.api("DELETE", f"/sandboxes/{first.name}")
    wait_for_end(leaving)

    server.configure(ignores=["initialize"])
    assert "CEDARGATE_START_TIMEOUT" in failure_of(third.client().call("pid"))
    assert outcomes(third) == ["unavailable", "timeout"]
    wait_for(lambda: gateway.api("GET", f"/servers/{name}")["status"] == "failed", "its status")
    assert "did not answer" in gateway.cli("mcp", "ls").stdout
    wait_for_end(server.starts()[-1])

    server.configure(ignores=[])
    assert is_running(value_of(third.client().call("pid")))
    wait_for(lambda: gateway.api("GET", f"/servers/{name}")["status"] == "ready", "its status")

"""Faults that users of other gateways have reported: servers that die, hang or misbehave."""

import json
import shlex
import signal
from urllib.parse import urlsplit

import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for
from tests.relay.support import failure_of, outcomes, value_of, wait_for_calls, wait_for_end

MAX_MESSAGE = 100_000
TOOLS = [tool(name, name) for name in ("pid", "crash", "fork", "flood", "large", "sleep", "write")]


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_server_message_bytes": MAX_MESSAGE}


@pytest.fixture(scope="module")
def server(register):
    return register(*TOOLS)


@pytest.fixture
def sandbox(gateway, server):
    return gateway.create_sandbox(server.name)


def test_a_forgotten_session_costs_one_handshake_and_the_call_succeeds(gateway, register, era):
    server = register(tool("echo"), http=True)
    sandbox = gateway.create_sandbox(server.name)
    client = sandbox.client(era)
    client.call("echo", {"call": 1})
    handshakes = len(server.received("initialize"))

    server.configure(session="second")
    assert value_of(client.call("echo", {"call": 2})) == {"call": 2}
    assert len(server.received("initialize")) == handshakes + 1
    assert [call["arguments"]["call"] for call in server.calls()] == [1, 2]
    assert outcomes(sandbox) == ["ok", "unavailable", "ok"]


def test_calls_that_find_a_session_forgotten_together_share_one_handshake(
    gateway, register, threads
):
    server = register(tool("echo"), http=True)
    client = gateway.create_sandbox(server.name).client()
    client.call("echo", {"n": -1})
    handshakes = len(server.received("initialize"))

    server.configure(session="second")
    replies = threads.map(lambda n: client.call("echo", {"n": n}), range(20))
    assert [value_of(reply)["n"] for reply in replies] == list(range(20))
    assert len(server.received("initialize")) == handshakes + 1
    assert len(server.calls()) == 21


def test_the_status_follows_a_remote_server_that_goes_and_comes_back(
    gateway, register, make_server
):
    server = register(tool("echo"), http=True)
    sandbox = gateway.create_sandbox(server.name)
    client, path = sandbox.client(), f"/servers/{server.name}"
    client.call("echo")
    server.close()
    assert "could not be reached" in failure_of(client.call("echo"))
    wait_for(lambda: gateway.api("GET", path)["status"] == "failed", "its status")

    back = make_server(tool("echo"), http=True, port=urlsplit(server.url).port)
    assert value_of(client.call("echo")) == {}
    wait_for(lambda: gateway.api("GET", path)["status"] == "ready", "its status")
    assert back.received("initialize") == []
    assert outcomes(sandbox) == ["ok", "unavailable", "ok"]


def test_a_server_that_hangs_while_it_lists_again_holds_up_no_other(gateway, register, threads):
    hanging, healthy = register(tool("notify", "notify")), register(tool("echo"))
    client = gateway.create_sandbox(hanging.name, healthy.name).client()
    client.call("notify", {"method": "notifications/message"})
    listings = len(hanging.received("tools/list"))
    hanging.configure(ignores=["tools/list"])
    client.call("notify", {"method": "notifications/tools/list_changed"})
    wait_for(lambda: len(hanging.received("tools/list")) > listings, "the listing")

    assert "echo" in threads.submit(client.tools).result(10)
    assert value_of(threads.submit(client.call, "echo").result(10)) == {}


def test_an_exit_in_mid_call_is_an_error_with_no_replay_and_a_fresh_process(
    sandbox, server, bystander, era
):
    client, before = sandbox.client(era), len(server.calls())
    first = value_of(client.call("pid"))
    problem = failure_of(client.call("crash", {"status": 3}))
    assert f'server "{server.name}" exited with status 3' in problem
    assert bystander()
    assert value_of(client.call("pid")) != first
    assert [call["name"] for call in server.calls()[before:]] == ["pid", "crash", "pid"]
    assert outcomes(sandbox) == ["ok", "unavailable", "ok"]


def test_a_server_that_keeps_dying_is_backed_off_from(gateway, register):
    server = register(tool("pid", "pid"))
    client, before = gateway.create_sandbox(server.name).client(), len(server.starts())
    server.configure(exit=4, stderr="no licence\n")
    problems = [failure_of(client.call("pid")) for _ in range(8)]
    assert all("exited with status 4" in each and "licence" not in each for each in problems)
    assert "tried again in" in problems[-1]
    assert len(server.starts()) - before < 8
    assert gateway.api("GET", f"/servers/{server.name}")["stderr"] == ["no licence"]


def test_50_first_calls_at_once_start_one_process(sandbox, server, threads, era):
    client, before = sandbox.client(era), len(server.starts())
    pids = set(threads.map(lambda _: value_of(client.call("pid")), range(50)))
    assert list(pids) == server.starts()[before:]
    assert len(pids) == 1
    assert outcomes(sandbox) == ["ok"] * 50


def test_no_forked_child_is_left_when_the_sandbox_is_removed(gateway, sandbox, server):
    client, other = sandbox.client(), gateway.create_sandbox(server.name).client()
    family = [value_of(client.call(name)) for name in ("pid", "fork")]
    spared = [value_of(other.call(name)) for name in ("pid", "fork")]
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    wait_for_end(*family)
    assert all(map(is_running, spared))


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
def test_no_forked_child_is_left_when_the_gateway_stops(make_gateway, make_server, how):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    client = gateway.create_sandbox(gateway.add_server(make_server(*TOOLS))).client()
    family = [value_of(client.call(name)) for name in ("pid", "fork")]
    assert all(map(is_running, family))
    gateway.stop(how)
    wait_for_end(*family)


def test_one_missing_one_hanging_and_the_healthy_one_works(
    gateway, register, make_server, threads, tmp_path, era
):
    spec, launcher = make_server(tool("gone")).spec(), tmp_path / "launcher"
    launcher.write_text(f"#!/bin/sh\nexec {shlex.join([spec['command'], *spec['args']])}\n")
    launcher.chmod(0o700)
    missing = gateway.add_server(command=str(launcher))
    hanging, healthy = register(tool("stuck")), register(tool("echo"))
    launcher.unlink()
    hanging.configure(ignores=["initialize", "server/discover"])
    sandbox = gateway.create_sandbox(missing, hanging.name, healthy.name)
    client, starts = sandbox.client(era), len(hanging.starts())

    stuck = threads.submit(client.call, "stuck")
    wait_for(lambda: len(hanging.starts()) > starts, "the hanging server to start")
    assert "could not be started" in failure_of(client.call("gone"))
    assert "echo" in client.tools()
    assert value_of(client.call("echo")) == {}
    assert not stuck.done()
    statuses = {each["name"]: each["status"] for each in gateway.api("GET", "/servers")["servers"]}
    assert (statuses[missing], statuses[healthy.name]) == ("failed", "ready")

    gateway.api("DELETE", f"/servers/{hanging.name}")
    assert "no longer available" in failure_of(stuck.result())


@pytest.mark.parametrize("to", ["stdout", "stderr"])
def test_some_junk_on_stdout_or_a_flood_on_stderr_is_harmless(sandbox, era, to):
    junk = {"to": to, "text": "Starting {up\u0000 \x1b[31m" * 20, "times": 10}
    junk["times"] *= 2000 if to == "stderr" else 1
    assert value_of(sandbox.client(era).call("flood", junk)) == junk
    assert outcomes(sandbox) == ["ok"]


@pytest.mark.parametrize(
    ("name", "arguments", "problem"),
    [
        ("flood", {"to": "stdout", "text": "junk", "times": 10**9}, "not JSON-RPC"),
        ("large", {"size": MAX_MESSAGE}, "CEDARGATE_MAX_SERVER_MESSAGE_BYTES"),
        ("write", {"text": '{"jsonrpc": "2.0", "id": $ID, "result": 7}'}, "not valid JSON-RPC"),
    ],
    ids=["endless junk", "oversized", "malformed"],
)
def test_bad_output_costs_only_its_own_call(sandbox, bystander, era, name, arguments, problem):
    client = sandbox.client(era)
    assert problem in failure_of(client.call(name, arguments))
    assert bystander()
    assert is_running(value_of(client.call("pid")))
    assert outcomes(sandbox) == ["protocol_error", "ok"]


@pytest.mark.parametrize("json_replies", [False, True], ids=["events", "json"])
def test_a_remote_server_that_is_oversized_or_dies_costs_only_its_own_calls(
    gateway, register, bystander, json_replies
):
    server = register(*TOOLS, http=True, json_replies=json_replies)
    sandbox = gateway.create_sandbox(server.name)
    client = sandbox.client()
    assert "MAX_SERVER_MESSAGE_BYTES" in failure_of(client.call("large", {"size": MAX_MESSAGE}))
    assert value_of(client.call("pid")) == server.process.pid
    assert f'server "{server.name}"' in failure_of(client.call("crash"))
    assert bystander()
    assert json.dumps(server.calls()).count("crash") == 1
    death = "unavailable" if json_replies else "protocol_error"  # Its stream ended unanswered.
    assert outcomes(sandbox) == ["protocol_error", "ok", death]


def test_a_call_that_hangs_times_out_unless_it_reports_progress(
    gateway, register, bystander, threads, era
):
    server = register(tool("sleep", "sleep"), tool("work", "progress"), timeout=1)
    sandbox = gateway.create_sandbox(server.name)
    client = sandbox.client(era)
    hanging = threads.submit(client.call, "sleep")
    wait_for_calls(server, 1)
    assert bystander()
    steady = {"steps": 12, "seconds": 0.1}
    assert value_of(client.call("work", steady, _meta={"progressToken": 1})) == steady
    assert "CEDARGATE_CALL_TIMEOUT" in failure_of(hanging.result())
    assert outcomes(sandbox) == ["timeout", "ok"]

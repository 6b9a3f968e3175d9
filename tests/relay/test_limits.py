"""Past a limit, the answer names the setting, and another sandbox is served."""

import json
from contextlib import ExitStack

import psutil
import pytest

from tests.harness.client import HANDSHAKE
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for
from tests.relay.support import call_message, failure_of, outcomes, unread, wait_for_calls

RATE = 100


@pytest.fixture(scope="module")
def gateway_settings():
    return {
        "max_request_bytes": 100_000,
        "max_bytes_in_flight": 120_000,
        "max_json_depth": 16,
        "max_json_brackets": 45_000,
        "max_server_tools": 5,
        "max_calls_in_flight": 3,
        "max_requests_per_second": RATE,
        "max_open_streams": 2,
        "max_unread_bytes": 1 << 20,
        "stall_timeout": 2,
    }


@pytest.fixture(scope="module")
def server(register):
    return register(*(tool(name, name) for name in ("echo", "sleep", "large", "progress")))


@pytest.fixture
def sandbox(gateway, server):
    return gateway.create_sandbox(server.name)


def refusals(sandbox):
    found = wait_for(lambda: sandbox.records("request_refusal"), "the record of a refusal")
    return " ".join(record["deny_reason"][0] for record in found)


def test_a_request_that_is_too_large_or_too_deep(sandbox, server, bystander, era):
    client, before = sandbox.client(era), len(server.calls())
    large = client.call("echo", {"text": "x" * 100_000})
    assert large.status == 413
    assert "CEDARGATE_MAX_REQUEST_BYTES" in failure_of(large)
    for depth in (16, 40_000):
        deep = client.call_with_text("echo", '{"a": ' + "[" * depth + "]" * depth + "}")
        assert "CEDARGATE_MAX_JSON_DEPTH" in failure_of(deep)
    nested = client.call_with_text("echo", '{"a": [' + ("[" * 9 + "]" * 9 + ",") * 5000 + "0]}")
    assert "CEDARGATE_MAX_JSON_BRACKETS" in failure_of(nested)
    assert server.calls()[before:] == []
    assert "too many bytes" in refusals(sandbox)
    assert bystander()


def test_large_requests_count_together(sandbox, bystander):
    client, large = sandbox.client(), {"text": "x" * 70_000}
    with unread(client, call_message(client, "echo", large), withheld=1):
        assert bystander()
        assert "CEDARGATE_MAX_BYTES_IN_FLIGHT" in failure_of(client.call("echo", large))
        assert client.call("echo", {"text": "small"}).status == 200
    wait_for(lambda: client.call("echo", large).status == 200, "the bytes to be given back")


def test_a_body_without_a_length_is_cut_off_too(sandbox):
    reply = sandbox.client().post(iter([b" " * 60_000] * 2))
    assert (reply.status, "CEDARGATE_MAX_REQUEST_BYTES" in failure_of(reply)) == (413, True)


def test_a_body_that_stops_coming(sandbox, bystander):
    client = sandbox.client()
    with unread(client, call_message(client, "echo"), withheld=1) as connection:
        assert bystander()
        assert b" 408 " in connection.recv(100)
    assert "CEDARGATE_STALL_TIMEOUT" in refusals(sandbox)


def test_a_server_with_too_many_tools(gateway, make_server, bystander):
    server = make_server(*map(tool, "abcdef"), page_size=2)
    response = gateway.admin.post("/servers", json={"name": unique("server"), **server.spec()})
    assert response.is_error
    assert "CEDARGATE_MAX_SERVER_TOOLS" in response.text
    assert bystander()


def test_calls_in_flight(sandbox, server, bystander, era):
    client, before = sandbox.client(era), len(server.calls())
    with ExitStack() as held:
        for id in "abc":
            held.enter_context(unread(client, call_message(client, "sleep", id=id)))
        wait_for_calls(server, before + 3)
        assert "CEDARGATE_MAX_CALLS_IN_FLIGHT" in failure_of(client.call("echo"))
        assert bystander()
        for id in "abc" if era == HANDSHAKE else "":
            client.notify("notifications/cancelled", {"requestId": id})
    assert outcomes(sandbox) == ["cancelled"] * 3
    assert client.call("echo").text == "{}"
    assert len(server.calls()) == before + 4


def test_requests_a_second(sandbox, bystander):
    client = sandbox.client("2025-03-26")
    pings = json.dumps([client.message("ping") for _ in range(RATE * 3 // 4)]).encode()
    replies = (client.post(pings) for _ in range(20))
    refused = next(reply for reply in replies if reply.status == 429)
    assert "CEDARGATE_MAX_REQUESTS_PER_SECOND" in failure_of(refused)
    assert refused.headers["retry-after"] == "1"
    assert bystander()
    assert "too many requests" in refusals(sandbox)
    wait_for(lambda: client.request("ping").status == 200, "the allowance to come back")


def test_open_streams(gateway, sandbox, server, era):
    streams = [sandbox.client(era).listen() for _ in range(3)]
    assert [stream.status for stream in streams] == [200, 200, 429]
    assert "too many streams" in refusals(sandbox)
    late = sandbox.client("2026-07-28").request("subscriptions/listen", {"notifications": {}})
    assert "CEDARGATE_MAX_OPEN_STREAMS" in failure_of(late)
    assert gateway.create_sandbox(server.name).client(era).listen().status == 200

    streams[0].close()
    wait_for(lambda: sandbox.client(era).listen().status == 200, "room for a stream")


def is_held(gateway, connection):
    """Whether the gateway still has its end of this connection. Reading would end the stall."""
    ends = psutil.Process(gateway.process.pid).net_connections("tcp")
    return connection.getsockname() in [tuple(end.raddr) for end in ends]


def test_a_client_that_leaves_results_unread_is_refused_and_hung_up_on(
    gateway, sandbox, bystander, era
):
    client = sandbox.client(era)
    with unread(client, call_message(client, "large", {"size": 12_000_000})) as connection:
        refused = wait_for(lambda: client.call("echo").message.get("error"), "a refusal")
        assert "CEDARGATE_MAX_UNREAD_BYTES" in refused["message"]
        assert bystander()
        wait_for(lambda: not is_held(gateway, connection), "the gateway to hang up")
        wait_for(lambda: "result" in client.call("echo").message, "the sandbox to be served again")


def test_a_client_that_leaves_notifications_unread_is_hung_up_on(gateway, sandbox, bystander, era):
    client, meta = sandbox.client(era), {"progressToken": "t" * 50_000}
    call = call_message(client, "progress", {"steps": 1000}, _meta=meta)
    with unread(client, call) as connection:
        assert wait_for(lambda: outcomes(sandbox), "the call to end") == ["ok"]
        assert bystander()
        wait_for(lambda: not is_held(gateway, connection), "the gateway to hang up")
    assert client.call("echo").text == "{}"

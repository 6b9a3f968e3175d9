"""Session ids, the checks against DNS rebinding, batches, and stopping."""

import json
import sqlite3
from contextlib import closing

import pytest

from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running
from tests.relay.support import call_message, decisions, outcomes, value_of, wait_for_calls


@pytest.fixture(scope="module")
def gateway_settings():
    return {"allowed_hosts": "gateway.example"}


@pytest.fixture(scope="module")
def policy():
    return ALLOW_ALL + 'forbid (principal, action, resource == MCP::Tool::"forbidden");'


@pytest.fixture(scope="module")
def server(register):
    return register(tool("echo"), tool("forbidden"), tool("sleep", "sleep"), tool("where", "roots"))


@pytest.fixture
def sandbox(gateway, server):
    return gateway.create_sandbox(server.name)


def assert_unknown(client, session_id):
    reply = client.send(call_message(client, "echo", id=9), {"Mcp-Session-Id": session_id})
    assert (reply.status, reply.message["id"], reply.error["code"]) == (404, 9, -32001)


def test_an_id_that_is_unknown_altered_ended_or_another_sandboxs_gets_404(gateway, sandbox, server):
    client, other = sandbox.client(), gateway.create_sandbox(server.name).client()
    sealed, before = client.session_id, len(server.calls())
    for wrong in ("unknown", sealed[:-4], sealed[::-1], other.session_id):
        assert_unknown(client, wrong)
    theirs = client.headers({"Mcp-Session-Id": other.session_id})
    assert client.http.delete(client.url, headers=theirs).status_code == 404
    assert other.request("ping").result == {}

    stream = client.listen()
    assert client.http.delete(client.url, headers=client.headers()).status_code == 200
    assert stream.ended.wait(10)
    assert_unknown(client, sealed)
    assert server.calls()[before:] == []


def test_a_stop_is_graceful_and_sessions_outlive_it(gateway, sandbox, server, threads):
    roots = {"roots": [{"uri": "file:///project"}]}
    kept = sandbox.client(capabilities={"roots": {}}, answers={"roots/list": lambda _: roots})
    ended, before = sandbox.client(), len(server.calls())
    ended.http.delete(ended.url, headers=ended.headers())
    clients = [sandbox.client(era) for era in ERAS]
    streams = [client.listen() for client in clients]
    calls = [threads.submit(client.call, "sleep", {"seconds": 0.7}) for client in clients]
    wait_for_calls(server, before + 2)

    assert gateway.stop() == 0
    assert [value_of(call.result()) for call in calls] == [{"seconds": 0.7}] * 2
    assert all(stream.ended.wait(5) for stream in streams)
    assert "unanswered" not in gateway.output()
    assert not any(map(is_running, server.starts()))
    with closing(sqlite3.connect(gateway.home.database)) as database:
        last = database.execute("SELECT action_type FROM audit_records ORDER BY seq DESC")
        assert last.fetchone() == ("checkpoint",)

    gateway.start()
    assert outcomes(sandbox) == ["ok", "ok"]
    assert value_of(kept.call("where"))["result"] == roots  # Its capabilities are in its id.
    assert_unknown(ended, ended.session_id)


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example:80"}, 403),
        ({"Origin": "https://rebound.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:1", "Origin": "http://localhost:6274"}, 200),
        ({"Host": "Gateway.Example", "Origin": "https://gateway.example"}, 200),
    ],
)
def test_host_and_origin_are_checked(sandbox, server, era, headers, status):
    client, before = sandbox.client(era), len(server.calls())
    reply = client.send(call_message(client, "echo"), headers)
    assert reply.status == status
    assert len(server.calls()) - before == (status == 200)
    assert status == 200 or "CEDARGATE_ALLOWED_HOSTS" in reply.error["message"]


def test_each_message_of_a_batch_is_judged_and_answered_alone(sandbox, server):
    client, before = sandbox.client("2025-03-26"), len(server.calls())
    news = {"jsonrpc": "2.0", "method": "notifications/initialized"}
    batch = [call_message(client, name, id=name) for name in ("echo", "forbidden")]
    batch += [news, client.message("invented", id="invented")]
    answers = {each["id"]: each for each in client.post(json.dumps(batch).encode()).message}

    assert set(answers) == {"echo", "forbidden", "invented"}
    assert answers["echo"]["result"]["content"][0]["text"] == "{}"
    assert answers["forbidden"]["result"]["isError"] is True
    assert answers["invented"]["error"]["code"] == -32601
    assert [call["name"] for call in server.calls()[before:]] == ["echo"]
    assert sorted(decisions(sandbox)) == ["ALLOW", "DENY"]
    assert client.post(json.dumps([news]).encode()).status == 202
    assert client.post(b"[]").status == 400


def test_a_later_version_has_no_batches(sandbox, server):
    client, before = sandbox.client("2025-06-18"), len(server.calls())
    reply = client.post(json.dumps([call_message(client, "echo")]).encode())
    assert (reply.status, reply.error["code"]) == (400, -32600)
    assert server.calls()[before:] == []

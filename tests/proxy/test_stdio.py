import itertools
import json
import os
import threading
from contextlib import contextmanager

import pytest

from gateway.proxy import stdio
from gateway.proxy.link import Link
from tests.harness.client import ERAS, HANDSHAKE, STATELESS, McpClient
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for


class Piped:
    def __init__(self, version, requests):
        self.version = version
        self.heard = []
        self._requests = requests
        self._writer = McpClient("", None, version)
        self._writer.close()

    def write(self, raw):
        self._requests.write(raw)
        self._requests.flush()

    def send(self, method, params=None):
        message = self._writer.message(method, params)
        self.write(json.dumps(message).encode() + b"\n")
        return message["id"]

    def notify(self, method, **params):
        self.write(
            json.dumps({"jsonrpc": "2.0", "method": method, "params": params}).encode() + b"\n"
        )

    def open(self):
        if self.version == HANDSHAKE:
            self.send("initialize", {"protocolVersion": HANDSHAKE, "capabilities": {}})
            self.notify("notifications/initialized")

    def start(self, name, **arguments):
        return self.send("tools/call", {"name": name, "arguments": arguments})

    def answers(self, id):
        return [one for one in self.heard if "method" not in one and one["id"] == id]

    def answer(self, id):
        return wait_for(lambda: self.answers(id), f"the answer to {id}")[0]

    def notices(self, method):
        return [one for one in self.heard if one.get("method") == method]


@contextmanager
def piped(sandbox, version, token=None):
    """On leaving, the input ends, and the proxy must end by itself."""
    (source, requests), (replies, sink) = os.pipe(), os.pipe()
    link = Link(sandbox.url, token or sandbox.token)
    proxy = threading.Thread(target=stdio.serve, args=(link, source, sink), daemon=True)
    with os.fdopen(replies, "rb") as output, os.fdopen(requests, "wb") as file:
        client = Piped(version, file)
        reader = threading.Thread(target=client.heard.extend, args=(map(json.loads, output),))
        proxy.start()
        reader.start()
        try:
            client.open()
            yield client
        finally:
            file.close()
            proxy.join(30)
            os.close(sink)
            os.close(source)
            reader.join()
    assert not proxy.is_alive()


@pytest.mark.parametrize("version", ERAS)
def test_calls_in_flight_at_the_end_of_input_are_answered(sandbox, version):
    with piped(sandbox, version) as client:
        slow, large = client.start("sleep", seconds=0.2), client.start("large", size=5_000_000)
    assert "result" in client.answer(slow)
    assert len(client.answer(large)["result"]["content"][0]["text"]) == 5_000_000


@pytest.mark.parametrize("version", ERAS)
def test_a_cancellation_reaches_the_server_and_gets_no_answer(sandbox, server, version):
    mark, before = unique("mark"), len(server.received("notifications/cancelled"))
    with piped(sandbox, version) as client:
        slow = client.start("sleep", seconds=3, mark=mark)
        wait_for(lambda: mark in str(server.calls()), "the call")
        assert "result" in client.answer(client.send("tools/list"))
        client.notify("notifications/cancelled", requestId=slow)
        wait_for(lambda: server.received("notifications/cancelled")[before:], "the cancellation")
    assert not client.answers(slow)


def test_parameter_headers_follow_the_schema_without_a_listing(gateway, sandbox, make_server):
    def routed(header):
        region = {"type": "string", "x-mcp-header": header}
        return tool("routed", inputSchema={"type": "object", "properties": {"region": region}})

    old, new = (gateway.add_server(make_server(routed(header))) for header in ("Old", "New"))
    with piped(gateway.create_sandbox(old, new), STATELESS) as client:
        for name in ("routed", f"{old}__routed", f"{new}__routed"):
            assert "eu" in str(client.answer(client.start(name, region="eu"))["result"])


def test_lines_as_people_save_them_and_junk(sandbox):
    with piped(sandbox, HANDSHAKE) as client:
        client.write(b'\xef\xbb\xbf{"jsonrpc":"2.0","id":"a","method":"ping"}\r\n\r\n \nnot json\n')
        client.write(b'{"id":"b"}\n7\n{"jsonrpc":"2.0","id":"c","method":"ping"}')
    assert client.answer("a")["result"] == client.answer("c")["result"] == {}
    assert sorted(one["error"]["code"] for one in client.answers(None)) == [-32700, -32600]
    assert client.answer("b")["error"]["code"] == -32600


@pytest.mark.parametrize("version", ERAS)
def test_a_wrong_token_is_an_error_with_the_requests_id(sandbox, version):
    with piped(sandbox, version, "wrong") as client:
        assert "token" in client.answer(client.start("echo"))["error"]["message"]
    assert not client.answers(None)


def test_a_subscription_does_not_delay_the_exit(sandbox):
    with piped(sandbox, STATELESS) as client:
        id = client.send("subscriptions/listen", {"notifications": {"toolsListChanged": True}})
        wait_for(lambda: client.notices("notifications/subscriptions/acknowledged"), "the stream")
    assert not client.answers(id)


def test_a_session_and_its_stream_outlive_a_restart(gateway, sandbox):
    policies = itertools.cycle([ALLOW_REGISTER, ALLOW_ALL])

    def told():
        gateway.apply_policy(next(policies))
        return client.notices("notifications/tools/list_changed")

    with piped(sandbox, HANDSHAKE) as client:
        assert client.answer(client.send("tools/list"))["result"]["tools"]
        gateway.stop()
        assert "could not be reached" in client.answer(client.start("echo"))["error"]["message"]
        gateway.start()
        assert "result" in client.answer(client.start("echo"))
        client.heard.clear()
        wait_for(told, "a notice on the reopened stream")
    gateway.apply_policy(ALLOW_ALL)

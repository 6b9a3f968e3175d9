import json
import socket
import tempfile
import threading
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from gateway.errors import InvalidInput
from gateway.proxy.link import Link
from gateway.proxy.listeners import listen
from gateway.proxy.server import in_background
from tests.harness.client import ERAS, STATELESS, McpClient
from tests.harness.support import wait_for


@contextmanager
def client_of(url, token="secret-token", version=STATELESS):
    with (
        in_background(Link(url, token)) as address,
        closing(McpClient(address, "the-agents-own", version)) as client,
    ):
        yield client


@contextmanager
def stand_in(reply):
    """Takes one request, and calls `reply` with the connection. Gives its URL and what it read."""
    heard = bytearray()

    def serve():
        with listener.accept()[0] as connection, suppress(OSError):
            while not heard.endswith(b"}}}"):
                heard.extend(connection.recv(65536))
            reply(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", heard


@pytest.mark.parametrize("version", ERAS)
def test_large_messages_pass_both_ways(sandbox, version):
    arguments = {"text": "x" * 5_000_000}
    with client_of(sandbox.url, sandbox.token, version) as client:
        assert json.loads(client.open().call("echo", arguments).text) == arguments


def test_a_hang_up_reaches_the_server(sandbox, server):
    with client_of(sandbox.url, sandbox.token) as client:
        params = {"name": "progress", "arguments": {"steps": 50, "seconds": 0.05}}
        message = client.message("tools/call", params | {"_meta": {"progressToken": 1}})
        headers = client.headers(client.routing_headers(message))
        with client.http.stream("POST", client.url, json=message, headers=headers) as response:
            assert response.status_code == 200
        [notice] = wait_for(lambda: server.received("notifications/cancelled"), "the cancellation")
    assert notice["params"]["requestId"] == server.received("tools/call")[-1]["id"]


def test_rebinding_and_other_paths_are_refused(sandbox):
    with client_of(sandbox.url, sandbox.token) as client:
        for headers in ({"Host": "evil.example"}, {"Origin": "http://evil.example"}):
            assert client.request("tools/list", headers=headers).status == 403
        assert client.request("tools/list", headers={"Origin": "http://localhost:1"}).status == 200
        refused = client.http.get(client.url.replace("/mcp", "/api/v1/servers"))
        assert refused.json()["error"]["message"] == "the proxy serves only /mcp"


def test_a_gateway_that_is_down_is_an_error_with_the_requests_id():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with client_of(f"http://127.0.0.1:{silent.getsockname()[1]}/mcp") as client:
            reply = client.request("tools/list", id="mine")
    assert (reply.status, reply.message["id"]) == (502, "mine")
    assert "could not be reached" in reply.error["message"]
    assert b"secret-token" not in reply.raw


def test_only_the_proxys_credential_is_sent_and_no_redirect_is_passed_on():
    moved = b"HTTP/1.1 307 Moved\r\nLocation: /other\r\nContent-Length: 0\r\n\r\n"
    with stand_in(lambda peer: peer.sendall(moved)) as (url, heard), client_of(url) as client:
        reply = client.request("tools/list", headers={"Cookie": "the-agents-own"})
    assert reply.status == 307
    assert "location" not in reply.headers
    assert b"authorization: Bearer secret-token\r\n" in heard
    assert b"the-agents-own" not in heard


def test_a_stream_that_breaks_ends_with_an_error():
    cut = (
        b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
    )
    with stand_in(lambda peer: peer.sendall(cut)) as (url, _), client_of(url) as client:
        reply = client.request("tools/list", id=7)
    assert reply.message["id"] == 7
    assert "broke off" in reply.error["message"]


def test_a_client_that_stops_reading_holds_up_the_sender():
    ended, sent = threading.Event(), []

    def flood(peer):
        peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        peer.settimeout(0.5)
        with suppress(TimeoutError):
            for _ in range(256):
                sent.append(peer.sendall(bytes(1 << 20)))
        ended.set()

    with stand_in(flood) as (url, _), client_of(url) as client:
        message = client.message("tools/list")
        with client.http.stream("POST", client.url, json=message):
            assert ended.wait(30)
    assert len(sent) < 128


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("0.0.0.0:0", "not a loopback"),
        ("[::]:0", "not a loopback"),
        ("example.test:0", "not a loopback"),
        ("127.0.0.1", "--listen takes"),
        ("127.0.0.1:70000", "--listen takes"),
        ("unix:", "--listen takes"),
    ],
)
def test_a_bad_address_is_refused(address, cause):
    with pytest.raises(InvalidInput, match=cause):
        listen(address)


def test_only_an_abandoned_socket_is_replaced():
    with tempfile.TemporaryDirectory() as folder:
        file, path = Path(folder) / "notes", Path(folder) / "socket"
        file.write_text("kept")
        with socket.socket(socket.AF_UNIX) as abandoned:
            abandoned.bind(str(path))
        with listen(f"unix:{path}"):
            for taken in (file, path):
                with pytest.raises(InvalidInput, match="in use"), listen(f"unix:{taken}"):
                    pass
            assert path.is_socket()
        assert file.read_text() == "kept"


@pytest.mark.parametrize(
    ("url", "token"),
    [
        ("localhost:1/mcp", "t"),
        ("http://a:hidden@localhost/", "t"),
        ("http://localhost", "hidden\nx"),
    ],
)
def test_a_bad_variable_is_named_and_not_quoted(url, token):
    with pytest.raises(InvalidInput, match="MCP_GATEWAY_") as caught:
        Link(url, token)
    assert "hidden" not in caught.value.message


@pytest.mark.parametrize(
    ("content", "cause"),
    [(None, "cannot read"), (b"\n", "is empty"), (b"a b", "token alone"), (b"\xff\xfe", "UTF-8")],
)
def test_a_token_file_that_is_wrong_at_the_start_is_named(tmp_path, content, cause):
    if content is not None:
        (tmp_path / "token").write_bytes(content)
    with pytest.raises(InvalidInput, match=cause):
        Link.from_environment({"MCP_GATEWAY_URL": "http://127.0.0.1/mcp"}, tmp_path / "token")

"""What the relay's tests share."""

import json
import socket
from contextlib import contextmanager

import httpx2

from tests.harness.support import is_running, wait_for


def outcomes(sandbox):
    """How each of its tool calls ended, in the order of their ends."""
    return [record["tool_execution"]["status"] for record in sandbox.records("tool_execution")]


def decisions(sandbox, action_type="tool_invocation"):
    records = sandbox.records(action_type)
    return [record["decision"].removeprefix("AUDIT_DECISION_") for record in records]


def value_of(reply):
    return json.loads(reply.text)


def failure_of(reply):
    """The text of a failed call, whether it came as a tool's error or as the protocol's."""
    if "error" in reply.message:
        return reply.error["message"]
    assert reply.result.get("isError"), reply.raw[:2000]
    return reply.text


def wait_for_calls(server, count):
    wait_for(lambda: len(server.calls()) >= count, f"{count} calls to reach the server")


def wait_for_end(*pids):
    wait_for(lambda: not any(map(is_running, pids)), f"the processes {pids} to end")


def call_message(client, name, arguments=None, id=None, **params):
    return client.message("tools/call", {"name": name, "arguments": arguments or {}, **params}, id)


@contextmanager
def unread(client, message, *, withheld=0):
    """Posts the message, less its last `withheld` bytes. Gives the socket, and then hangs up."""
    url, body = httpx2.URL(client.url), json.dumps(message).encode()
    headers = client.headers(client.routing_headers(message)) | {
        "Host": url.netloc.decode(),
        "Authorization": client.http.headers["Authorization"],
        "Content-Length": len(body),
    }
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    with socket.socket() as connection:
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        connection.settimeout(20)
        connection.connect((url.host, url.port))
        connection.sendall(f"POST /mcp HTTP/1.1\r\n{head}\r\n".encode())
        connection.sendall(body[: len(body) - withheld])
        yield connection

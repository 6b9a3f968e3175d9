"""Costly requests that are within the limits, for the benchmark and for fault injection."""

import json
import socket
from contextlib import ExitStack, contextmanager
from functools import cache

import httpx2

from tests.relay.support import call_message, unread

_WORDS = "create list read delete search issue file branch message invoice user page".split()  # noqa: SIM905


@cache
def many_keys(count):
    """The JSON of an object, with 11 bytes for each key. Its keys are not in order."""
    return "{" + ",".join(f'"{n * 7919 % count:06x}":0' for n in range(count)) + "}"


def ping_with(client, params):
    body = f'{{"jsonrpc":"2.0","id":0,"method":"ping","params":{params}}}'
    return client.post(body.encode())


def described_tools(count):
    def described(n):
        words = " ".join(_WORDS[(n * step + n // 12) % len(_WORDS)] for step in range(1, 25))
        name = f"{_WORDS[n % 5]}_{_WORDS[5 + n % 7]}_{n}"
        return {
            "name": name,
            "description": f"Tool {n}: {words}.",
            "inputSchema": {"type": "object"},
        }

    return [described(n) for n in range(count)]


def calls_at_once(client, count, name, arguments):
    """Sends them all before it reads any answer. Gives whether each got a result."""

    def has_result(connection):
        said = b""
        while b'"result"' not in said and b'"error"' not in said:
            part = connection.recv(4096)
            assert part, f"the gateway hung up after {said[:300]}"
            said += part
        return b'"result"' in said

    with ExitStack() as sent:
        messages = (call_message(client, name, arguments) for _ in range(count))
        connections = [sent.enter_context(unread(client, message)) for message in messages]
        return list(map(has_result, connections))


def policy_with_users(policy, users):
    """The files of a revision whose diff must look at each of these users."""
    entities = [
        {
            "uid": {"type": "MCP::User", "id": f"user-{n}"},
            "attrs": {},
            "parents": [{"type": "MCP::Team", "id": f"team-{n}"}],
        }
        for n in range(users)
    ]
    return {"policies/test.cedar": policy, "entities/users.json": json.dumps(entities)}


def policy_of_patterns(size):
    rule = 'forbid (principal, action, resource) when { context.args.a like "*%s*" };\n'
    return {"policies/test.cedar": rule % ("x" * 4000) * (size // 4096)}


@contextmanager
def abandoned(gateway, token, path, body):
    """Posts to the admin API, and hangs up at the end of the block."""
    url, content = httpx2.URL(gateway.url), json.dumps(body).encode()
    head = (
        f"POST /api/v1{path} HTTP/1.1\r\nHost: {url.netloc.decode()}\r\n"
        f"Authorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        f"Content-Length: {len(content)}\r\n\r\n"
    )
    with socket.create_connection((url.host, url.port), 20) as connection:
        connection.sendall(head.encode() + content)
        yield connection

"""Calls a server directly, as the gate would."""

import asyncio

from gateway import protocol
from gateway.upstream.rpc.versions import Caller
from gateway.upstream.target import Local, Remote, Target
from tests.harness.support import wait_for


class Listener:
    def __init__(self):
        self.heard = []

    def notify(self, method, params):
        self.heard.append((method, params))

    async def ask(self, method, params):
        return {"asked": method, **params}


def target_of(spec, **fields):
    address = Remote(spec["url"]) if "url" in spec else Local(spec["command"], tuple(spec["args"]))
    return Target("test", address, **fields)


async def call(connection, tool, arguments=None, listener=None):
    """The text of the result."""
    caller = Caller(listener or Listener(), {}, wants_progress=True)
    result = await connection.call(
        "tools/call", {"name": tool, "arguments": arguments or {}}, caller
    )
    return protocol.field(result, "content")[0]["text"]


def tool_names(listing):
    return [tool["name"] for tool in listing.of("tools")]


async def eventually(look, what):
    return await asyncio.to_thread(wait_for, look, what, 10)

"""What uvicorn writes to a client's socket, once the gateway has joined its writes."""

import asyncio
from unittest.mock import Mock

import pytest
import uvicorn
from uvicorn.server import ServerState

from gateway.endpoint.sockets import http_protocol

pytestmark = pytest.mark.anyio
START = {"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"2")]}
BODY = {"type": "http.response.body", "body": b"ok"}


async def events_of(request, *, pauses=False):
    """Each write and close, for one request. A socket would not show where a write ends."""
    events = []

    async def application(_scope, _receive, send):
        await send(START)
        if pauses:
            await asyncio.sleep(0.01)
            events.append("paused")
        await send(BODY)

    transport = Mock(write=events.append, close=lambda: events.append("close"))
    transport.is_closing = lambda: "close" in events
    transport.get_extra_info.return_value = None
    config, state = uvicorn.Config(application, log_config=None, ws="none"), ServerState()
    protocol = http_protocol(30)(config, state, {})
    protocol.connection_made(transport)
    protocol.data_received(request + b"\r\n\r\n")
    await asyncio.wait(state.tasks)
    return events


async def test_a_head_and_its_body_are_one_write():
    assert await events_of(b"GET / HTTP/1.1") == [b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\nok"]


async def test_a_head_does_not_wait_for_a_body_that_is_slow():
    head, *rest = await events_of(b"GET / HTTP/1.1", pauses=True)
    assert head.endswith(b"\r\n\r\n") and rest == ["paused", b"ok"]


async def test_a_head_with_no_body_is_written_before_the_connection_closes():
    head, *rest = await events_of(b"HEAD / HTTP/1.1\r\nConnection: close")
    assert head.startswith(b"HTTP/1.1 200") and rest == ["close"]

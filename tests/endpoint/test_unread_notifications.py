import asyncio

import pytest

from gateway.endpoint.limits import Exchange, SandboxLimiter
from gateway.endpoint.response import Response
from gateway.endpoint.streams import StatelessStream
from gateway.settings import Settings


@pytest.mark.anyio
async def test_unread_notifications_are_bounded_for_the_sandbox_as_a_whole():
    async def never(*_):
        await asyncio.Future()

    limit = 100_000
    meter = SandboxLimiter(Settings(max_unread_bytes=limit))
    replies = [Response(never, never, "*/*") for _ in range(10)]
    for reply in replies:
        meter.add(Exchange(None, "", {}, [], reply, meter))
        reply.begin_stream()
    while not all(reply.is_stalled for reply in replies):
        await asyncio.sleep(0.05)
    for exchange in [*meter.exchanges] * 100:
        StatelessStream(exchange).notify("notifications/message", {"data": "x" * 1000})
    for reply in replies:
        reply.release()
    assert limit < sum(reply.held_bytes for reply in replies) < limit + 2000

import asyncio

import pytest

from gateway.endpoint.lines import StatelessLine
from gateway.endpoint.meters import Exchange, Meter
from gateway.endpoint.reply import Reply
from gateway.settings import Settings


@pytest.mark.anyio
async def test_unread_notifications_are_bounded_for_the_sandbox_as_a_whole():
    async def never(*_):
        await asyncio.Future()

    limit = 100_000
    meter = Meter(Settings(max_unread_bytes=limit))
    replies = [Reply(never, never, "*/*") for _ in range(10)]
    for reply in replies:
        meter.add(Exchange(None, "", {}, [], reply, meter))
        reply.begin_stream()
    while not all(reply.is_stalled for reply in replies):
        await asyncio.sleep(0.05)
    for exchange in [*meter.exchanges] * 100:
        StatelessLine(exchange).notify("notifications/message", {"data": "x" * 1000})
    for reply in replies:
        reply.release()
    assert limit < sum(reply.held_bytes for reply in replies) < limit + 2000

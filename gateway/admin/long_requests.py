"""For requests that take long: their work ends when the client leaves, and can show progress."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response, StreamingResponse

from gateway.children.child import Progress
from gateway.errors import GatewayError, Unavailable
from gateway.protocol import encode
from gateway.tasks import Interruptible

T = TypeVar("T")

_PROGRESS_SECONDS = 0.2


class JsonLines(StreamingResponse):
    """A streamed response with one JSON value on each line."""

    media_type = "application/x-ndjson"


class EncodedJson(Response):
    """JSON that a child process has encoded, since a large answer would hold up the event loop."""

    media_type = "application/json"


async def while_connected(request: Request, work: Awaitable[T]) -> T:
    """Cancels the work if the client leaves. The request's body must have been read."""

    async def watch() -> None:
        while (await request.receive())["type"] != "http.disconnect":
            pass
        block.interrupt()

    with Interruptible() as block:
        watcher = asyncio.create_task(watch())
        try:
            return await work
        finally:
            watcher.cancel()
    raise Unavailable("the client has left")


async def with_progress(
    request: Request, start: Callable[[Progress], Awaitable[object]]
) -> JsonLines:
    """Lines of `progress`, then `result` or `error`. A failure before the first step is raised.

    The work has its own task, so that a slow client does not hold it up.
    """
    loop, has_begun, step = asyncio.get_running_loop(), asyncio.Event(), dict[str, int]()

    def advance(done: int, total: int) -> None:
        step.update(done=done, total=total)
        loop.call_soon_threadsafe(has_begun.set)

    async def lines() -> AsyncIterator[bytes]:
        try:
            while not work.done():
                yield encode({"progress": step}) + b"\n"
                await asyncio.wait([work], timeout=_PROGRESS_SECONDS)
            yield encode({"progress": {"done": 0, "total": 0} | step}) + b"\n"
            yield encode({"result": work.result()}) + b"\n"
        except GatewayError as error:  # Too late for an HTTP error status.
            yield encode({"error": error.message}) + b"\n"
        finally:
            work.cancel()

    def finish(_: object) -> None:
        has_begun.set()
        if not work.cancelled():
            work.exception()  # Or asyncio would log the error of one whose client has left.

    work = asyncio.create_task(while_connected(request, start(advance)))
    work.add_done_callback(finish)
    await has_begun.wait()
    if not step:
        work.result()
    return JsonLines(lines())

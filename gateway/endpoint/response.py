"""One HTTP response: plain JSON, or an event stream once it is slow or has more to send."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from starlette.types import Receive, Send

from gateway.protocol import one_line

# The server buffers whatever it is handed, so a long body is handed over a piece at a time.
_PIECE_BYTES = 128 << 10
_MAX_QUEUED_BYTES = 4 << 20
_STALLED_AFTER_SECONDS = 0.5
_WATCH_AFTER_SECONDS = 0.05
_JSON = [(b"content-type", b"application/json")]
_EVENTS = [
    (b"content-type", b"text/event-stream"),
    (b"cache-control", b"no-cache, no-transform"),
    (b"x-accel-buffering", b"no"),
]


class Response:
    """Writes the response to one request, and notices a client that stops reading."""

    def __init__(
        self, receive: Receive, send: Send, accept: str, keep_alive_interval: float = 10
    ) -> None:
        self.headers: list[tuple[bytes, bytes]] = []
        # A plain HTTP client sends */* by default, and may read only JSON.
        self.expects_stream = "text/event-stream" in accept
        self.can_stream = self.expects_stream or "*/*" in accept
        self.is_open = True
        self.held_bytes = 0
        self.writers: set[Response] = set()  # Its sandbox's responses that have begun.
        self.on_disconnect: Callable[[], None] | None = None
        self._only_streams = self.can_stream and "json" not in accept and "*/*" not in accept
        self._keep_alive_interval = keep_alive_interval
        self._receive = receive
        self._send = send
        self._queue: deque[bytes] | None = None
        self._wakeup: asyncio.Future[None] | None = None
        self._pump: asyncio.Task[None] | None = None
        self._watcher: asyncio.Task[None] | asyncio.TimerHandle | None = None
        self._writing_since: float | None = None

    @property
    def is_stalled(self) -> bool:
        since = self._writing_since
        return since is not None and time.monotonic() - since > _STALLED_AFTER_SECONDS

    def watch(self) -> None:
        """Watch for a disconnect, after a delay. Most responses are sent before it is over."""

        def start() -> None:
            self._watcher = asyncio.create_task(self._await_disconnect())

        self._watcher = asyncio.get_running_loop().call_later(_WATCH_AFTER_SECONDS, start)

    def begin_stream(self) -> deque[bytes]:
        if self._queue is None:
            self._queue = deque()
            self._pump = asyncio.create_task(self._pump_events(self._queue))
        return self._queue

    def push(self, message: bytes) -> bool:
        """Send a message before the result. False if the client is gone, or is not reading."""
        if not self.is_open or not self.can_stream or self.held_bytes > _MAX_QUEUED_BYTES:
            return False
        self._enqueue(message)
        return True

    async def finish(self, message: bytes | None, status: int = 200) -> None:
        self.is_open = False
        if self._pump is None and status == 200 and (self._only_streams or message is None):
            self.begin_stream()
        if self._pump is None:
            body = message or b""
            self.held_bytes = len(body)
            headers = [*self.headers, (b"content-length", b"%d" % len(body))]
            await self._start(status, headers + _JSON if body else headers)
            if len(body) > _PIECE_BYTES:
                return await self._write(body, is_last=True)
            return await self._send({"type": "http.response.body", "body": body})
        if message is not None:
            self._enqueue(message)
        self._wake()
        return await self._pump

    def release(self) -> None:
        self.writers.discard(self)
        self.is_open = False
        self.on_disconnect = None  # It refers to this, and a cycle would wait for the collector.
        for helper in (self._pump, self._watcher):
            if helper:
                helper.cancel()

    def _enqueue(self, message: bytes) -> None:
        event = b"event: message\ndata: %b\n\n" % one_line(message)
        self.held_bytes += len(event)
        self.begin_stream().append(event)
        self._wake()

    def _wake(self) -> None:
        if self._wakeup and not self._wakeup.done():
            self._wakeup.set_result(None)

    async def _pump_events(self, queue: deque[bytes]) -> None:
        await self._start(200, self.headers + _EVENTS)
        if not queue:
            await self._write(b": open\n\n")  # Some proxies hold back headers until a body starts.
        while queue or self.is_open:
            if queue:
                events = b"".join(queue)
                queue.clear()
                await self._write(events)
                self.held_bytes -= len(events)
                continue
            self._wakeup = asyncio.get_running_loop().create_future()
            with suppress(TimeoutError):
                async with asyncio.timeout(self._keep_alive_interval):
                    await self._wakeup
                    continue
            await self._write(b": keep-alive\n\n")
        await self._write(b"", is_last=True)

    async def _start(self, status: int, headers: list[tuple[bytes, bytes]]) -> None:
        self.writers.add(self)
        self._writing_since = time.monotonic()
        await self._send({"type": "http.response.start", "status": status, "headers": headers})

    async def _write(self, body: bytes, *, is_last: bool = False) -> None:
        for start in range(0, len(body) or 1, _PIECE_BYTES):
            end = start + _PIECE_BYTES
            more = not is_last or end < len(body)
            self._writing_since = time.monotonic()
            await self._send(
                {"type": "http.response.body", "body": body[start:end], "more_body": more}
            )
        self._writing_since = None

    async def _await_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
        was_open, self.is_open = self.is_open, False
        if was_open and self.on_disconnect:
            self.on_disconnect()

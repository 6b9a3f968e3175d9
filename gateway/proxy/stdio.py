"""Runs the proxy on standard input and output, one JSON-RPC message a line."""

import asyncio
import codecs
import os
import select
import threading
from collections.abc import Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import suppress

from gateway import protocol
from gateway.proxy.bridge import Bridge
from gateway.proxy.link import Link

_MAX_LINE_BYTES = 64 << 20


def serve(link: Link, source: int = 0, sink: int = 1) -> None:
    """Serve on these descriptors until the input ends."""
    asyncio.run(_serve(link, source, sink))


async def _serve(link: Link, source: int, sink: int) -> None:
    # Threads, since the event loop cannot wait on a regular file. One writer keeps lines whole.
    loop, writer = asyncio.get_running_loop(), ThreadPoolExecutor(1)
    lines: asyncio.Queue[bytes | None] = asyncio.Queue(1)

    def read() -> None:
        with suppress(RuntimeError, CancelledError):  # The loop has ended first.
            try:
                for line in _lines(source):
                    asyncio.run_coroutine_threadsafe(lines.put(line), loop).result()
            finally:
                asyncio.run_coroutine_threadsafe(lines.put(None), loop).result()

    async def write(message: bytes) -> None:
        await loop.run_in_executor(writer, _write_line, sink, message)

    bridge = Bridge(link, write)
    threading.Thread(target=read, name="proxy input", daemon=True).start()
    try:
        while (line := await lines.get()) is not None:
            if len(line) > _MAX_LINE_BYTES:
                problem = f"the line is too long: the proxy's limit is {_MAX_LINE_BYTES} bytes"
                await bridge.refuse(None, protocol.INVALID_REQUEST, problem)
            elif message := line.removeprefix(codecs.BOM_UTF8).strip():
                await bridge.take(message)
        await bridge.finish()
    finally:
        writer.shutdown(wait=False)
        await link.close()


def _lines(source: int) -> Iterator[bytes]:
    """Yield the input's lines. A line that is too long is truncated, and the rest skipped."""
    with os.fdopen(source, "rb", closefd=False) as file:
        while line := file.readline(_MAX_LINE_BYTES + 1):
            yield line
            while line and not line.endswith(b"\n"):
                line = file.readline(1 << 20)


def _write_line(sink: int, message: bytes) -> None:
    rest = memoryview(protocol.one_line(message) + b"\n")
    with suppress(BrokenPipeError):  # The client has left, so its input is about to end.
        while rest:
            try:
                rest = rest[os.write(sink, rest) :]
            except BlockingIOError:
                select.select([], [sink], [])

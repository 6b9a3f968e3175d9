"""Runs the proxy on a port or a Unix socket: as a command, or in a thread of another command."""

import asyncio
import signal
import socket
import threading
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import uvicorn
import uvloop

from gateway.endpoint.auth import AllowedHosts
from gateway.proxy.forwarder import HttpProxy
from gateway.proxy.link import Link
from gateway.proxy.listeners import listen

_KEEP_ALIVE_SECONDS = 75
_SHUTDOWN_SECONDS = 1


def serve(
    link: Link, address: str, on_ready: Callable[[str], None], allowed_hosts: Iterable[str] = ()
) -> None:
    """Serve until SIGTERM, SIGINT or SIGHUP."""

    async def run() -> None:
        stop = asyncio.Event()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
        with listen(address) as (listener, url):
            on_ready(url)
            await _serve(link, AllowedHosts(allowed_hosts), listener, stop.wait())

    uvloop.run(run())


@contextmanager
def in_background(link: Link, address: str = "127.0.0.1:0") -> Iterator[str]:
    """Run a proxy in a thread. Yields the URL for its clients, or `unix:PATH`."""
    stop: Future[None] = Future()

    async def run() -> None:
        await _serve(link, AllowedHosts(), listener, asyncio.wrap_future(stop))

    with listen(address) as (listener, url):
        thread = threading.Thread(target=lambda: uvloop.run(run()), name="proxy")
        thread.start()
        try:
            yield url
        finally:
            stop.set_result(None)
            thread.join()


async def _serve(
    link: Link, hosts: AllowedHosts, listener: socket.socket, stop: Awaitable[object]
) -> None:
    proxy = HttpProxy(link, hosts)
    config = uvicorn.Config(
        proxy,
        http="httptools",
        ws="none",
        lifespan="off",
        log_config=None,
        log_level="critical",  # It would log an error whenever a client disconnects early.
        access_log=False,
        server_header=False,
        proxy_headers=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    config.load()
    # Server.serve() would handle signals itself, and exit before the socket is removed.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    await server.startup([listener])
    try:
        await stop
    finally:
        for acceptor in server.servers:
            acceptor.close()
        state = server.server_state
        for connection in list(state.connections):
            connection.shutdown()
        if state.tasks:
            await asyncio.wait(state.tasks, timeout=_SHUTDOWN_SECONDS)
        proxy.hang_up()
        if state.tasks:
            await asyncio.wait(state.tasks)
        for connection in list(state.connections):
            connection.transport.abort()
        await link.close()

"""Runs the application under uvicorn: as the gateway, or for the length of one command."""

import asyncio
import gc
import logging
import os
import resource
import signal
import socket
import ssl
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import asynccontextmanager, contextmanager, suppress

import uvicorn
import uvloop

from gateway.app import Application
from gateway.endpoint.sockets import http_protocol, server_context
from gateway.errors import InvalidInput
from gateway.settings import Settings
from gateway.telemetry.exporting import exporting
from gateway.telemetry.logs import start_logging

logger = logging.getLogger(__name__)

# Longer than the idle time of common clients and load balancers, so that they close first.
_KEEP_ALIVE_SECONDS = 75
_CLOSING_SECONDS = 12  # For servers to end, and for the last records and telemetry to be written.
_MIN_SILENCE_SECONDS = 2
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}


def serve(settings: Settings, host: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve until SIGTERM or SIGINT. If it cannot stop in order then, it ends the process."""
    start_logging(settings)
    tls = server_context(settings)
    _raise_open_files_limit()
    gc.set_threshold(10_000)  # Calls create almost no cycles, so frequent collection is wasted.
    gc.freeze()  # Imported objects live until exit, so no collection needs to scan them.

    async def run(listener: socket.socket) -> None:
        application, url = Application(settings), url_of(listener, "https" if tls else "http")
        stop = asyncio.Event()

        def begin_to_stop() -> None:
            if not stop.is_set():
                threading.Thread(target=_exit_if_stuck, args=[application, stopped]).start()
            stop.set()

        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, begin_to_stop)
        async with exporting(application.services.telemetry), serving(application, listener, tls):
            with application.services.home.announce(url):
                on_ready(url)
                await stop.wait()

    stopped = threading.Event()
    with listen(host, port) as listener:
        try:
            uvloop.run(run(listener))
        finally:
            stopped.set()


def _exit_if_stuck(application: Application, stopped: threading.Event) -> None:
    """Ends a process that cannot stop in order. A thread that waits for I/O cannot be cancelled.

    That is as safe as `kill -9`: decisions are on disk, and the reaper ends the local servers.
    """
    settings, database = application.services.settings, application.services.database
    deadline = time.monotonic() + settings.shutdown_timeout + _CLOSING_SECONDS
    patience = max(min(database.patience, settings.shutdown_timeout - 1), _MIN_SILENCE_SECONDS)
    while not stopped.wait(0.1):
        is_lost = application.is_closing and database.silent_seconds > patience
        if is_lost or time.monotonic() > deadline:
            cause = "the database does not answer" if is_lost else "stopping takes too long"
            logger.error("exiting at once, since %s; the last outcomes may be unrecorded", cause)
            os._exit(1)


@contextmanager
def in_background(settings: Settings) -> Iterator[str]:
    """Run a gateway in a thread, on a free loopback port that is not announced. Yields its URL."""
    ready: Future[None] = Future()
    stop: Future[None] = Future()

    async def run() -> None:
        async with serving(Application(settings), listener):
            ready.set_result(None)
            await asyncio.wrap_future(stop)

    def work() -> None:
        try:
            uvloop.run(run())
        except BaseException as error:
            if ready.done():
                raise
            ready.set_exception(error)

    with listen("127.0.0.1", 0) as listener:
        thread = threading.Thread(target=work, name="gateway")
        thread.start()
        try:
            ready.result()
            yield url_of(listener)
        finally:
            stop.set_result(None)
            thread.join()


@asynccontextmanager
async def serving(
    application: Application, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> AsyncIterator[None]:
    """Serve requests for the length of the block. On exit, calls in flight get time to finish."""
    settings = application.services.settings
    config = uvicorn.Config(
        application,
        http=http_protocol(settings.stall_timeout),
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        server_header=False,
        # By default not even loopback is trusted: a sandbox could choose its recorded address.
        proxy_headers=bool(settings.trusted_proxies),
        forwarded_allow_ips=settings.trusted_proxies,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    config.load()
    config.ssl = tls
    # Server.serve() would handle signals itself, and exit before the audit log is signed.
    server = uvicorn.Server(config)
    server.lifespan = config.lifespan_class(config)
    async with application.running():
        await server.startup([listener])
        main_loop = asyncio.create_task(server.main_loop())
        try:
            yield
        finally:
            main_loop.cancel()
            await _drain(server, application)


async def _drain(server: uvicorn.Server, application: Application) -> None:
    state = server.server_state
    for acceptor in server.servers:
        acceptor.close()
    for connection in list(state.connections):
        connection.shutdown()
    application.close_streams()
    with suppress(TimeoutError):
        async with asyncio.timeout(application.services.settings.shutdown_timeout):
            while state.tasks or state.connections:
                await asyncio.sleep(0.01)
    if late := set(state.tasks):
        logger.warning("stopping with %d requests unanswered", len(late))
        logging.getLogger("uvicorn.error").addFilter(_is_not_cancellation)
        for task in late:
            task.cancel()
        await asyncio.wait(late, timeout=5)


def _is_not_cancellation(entry: logging.LogRecord) -> bool:
    return not (entry.exc_info and entry.exc_info[0] is asyncio.CancelledError)


def listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        address = socket.getaddrinfo(host, port, family, socket.SOCK_STREAM)[0][4]
        return socket.create_server(address, family=family)
    except (socket.gaierror, UnicodeError):
        raise InvalidInput(f'"{host}" is not an address of this host; check --host') from None
    except OSError as error:
        problem = f"cannot listen on {host}:{port}: {os.strerror(error.errno or 0).lower()}"
        raise InvalidInput(f"{problem}; choose another --port or --host") from None


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    host = _LOOPBACK_OF.get(host, host)
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def _raise_open_files_limit() -> None:
    """Each client takes a descriptor and each local server three, and the usual limit is 1,024."""
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with suppress(ValueError, OSError):  # macOS reports a hard limit that it then refuses.
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))

"""Starts a local program, inside its confinement if it has one."""

import asyncio
import socket
from collections.abc import Awaitable, Callable
from contextlib import ExitStack, suppress
from typing import TypeVar

from gateway.tasks import Tasks
from gateway.upstream.confinement import bubblewrap
from gateway.upstream.confinement.hosts import Host
from gateway.upstream.confinement.proxy import EgressProxy
from gateway.upstream.process.supervisor import environment
from gateway.upstream.target import Confinement, Local

T = TypeVar("T")

_MAX_REFUSED_HOSTS = 100
_OTHER_HOSTS = "*"
_NEEDS = "docs/confinement.md says what the host needs"


class Launch:
    """One run of a program. For a confined one, it serves the proxy until it is closed."""

    def __init__(self, local: Local) -> None:
        self._local = local
        self._proxy: asyncio.Task[None] | None = None
        self._is_inside = False
        self._refused: list[str] = []

    async def start(self, spawn: Callable[..., Awaitable[T]]) -> T:
        """`spawn` is one of asyncio's functions that start a process. It leads a new group."""
        local = self._local
        if (confinement := local.confinement) is None:
            line, variables = [local.executable, *local.args], environment(local.env)
            return await spawn(*line, cwd=local.dir, env=variables, start_new_session=True)
        ours, theirs = socket.socketpair()
        try:
            with theirs, ExitStack() as stack:
                line, descriptors = bubblewrap.command(local, confinement, theirs.fileno(), stack)
                process = await spawn(
                    *line, cwd="/", env={}, pass_fds=descriptors, start_new_session=True
                )
        except BaseException:
            ours.close()
            raise
        self._proxy = Tasks().start(self._serve_proxy(ours, confinement))
        self._proxy.add_done_callback(lambda _: ours.close())
        return process

    def explain(self, problem: str, stderr: list[str]) -> str:
        """Why the process has ended, with what its confinement may have to do with that."""
        if self._local.confinement is None:
            return problem
        if not self._is_inside:
            cause = stderr[-1] if stderr else f"bubblewrap {problem}"
            return bubblewrap.CannotConfine(f"{cause} ({_NEEDS})").message
        return f"{problem}; it is confined, so it may lack a folder or a host"

    def refusals(self) -> list[str]:
        """Lines to show after the process's stderr."""
        return [f"[confined] refused {host}; --allow-host allows it" for host in self._refused[:5]]

    def close(self) -> None:
        if self._proxy:
            self._proxy.cancel()

    async def _serve_proxy(self, channel: socket.socket, confinement: Confinement) -> None:
        def report(host: Host) -> None:
            name = confinement.mask(str(host))
            if name not in self._refused and len(self._refused) < _MAX_REFUSED_HOSTS:
                self._refused.append(name)
            confinement.on_refusal(name if name in self._refused else _OTHER_HOSTS)

        if listener := await _receive_socket(channel):
            self._is_inside = True
            with listener:
                await EgressProxy(confinement.hosts, report).serve(listener)


async def _receive_socket(channel: socket.socket) -> socket.socket | None:
    """None if the other side has ended without sending one."""
    loop, readable = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(channel, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(channel)
    with suppress(OSError, ValueError), channel:
        [descriptor] = socket.recv_fds(channel, 1, 1)[1]
        listener = socket.socket(fileno=descriptor)
        listener.set_inheritable(False)
        listener.setblocking(False)
        return listener
    return None

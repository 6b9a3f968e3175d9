"""The stdio transport: a local server in its own process group, with one message per line."""

import asyncio
import os
import signal
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import cast

from gateway.errors import GatewayError
from gateway.secrets.masking import Masker
from gateway.settings import Settings
from gateway.text import printable
from gateway.upstream.confinement.bubblewrap import CannotConfine
from gateway.upstream.failures import BadAnswer, ServerFailure
from gateway.upstream.process.launch import Launch
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import Local
from gateway.upstream.transports.base import Receiver

_STDIN, _STDOUT, _STDERR = 0, 1, 2
_STDERR_BYTES = 16 << 10
_STDERR_LINES = 20
_MAX_JUNK_LINES = 1000
_FLOOD_LINES = 200
_GRACE_SECONDS = 1.0
# Python servers build descriptions and defaults from sets, whose order differs at each start.
_FIXED_ORDER = {"PYTHONHASHSEED": "0"}


class LineTooLong(Exception):
    """A line exceeds the splitter's limit."""


class LineSplitter:
    """Splits a stream of bytes into lines of bounded length."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._unfinished: list[bytes] = []
        self._unfinished_size = 0

    def feed(self, chunk: bytes) -> list[bytes]:
        """The lines that this chunk completes. A long line is joined once, not once per chunk."""
        *lines, rest = chunk.split(b"\n")
        if lines and self._unfinished:
            lines[0] = b"".join([*self._unfinished, lines[0]])
            self._unfinished, self._unfinished_size = [], 0
        if rest:
            self._unfinished.append(rest)
            self._unfinished_size += len(rest)
        if max(self._unfinished_size, max(map(len, lines), default=0)) > self._limit:
            raise LineTooLong
        return lines


class StdioTransport(asyncio.SubprocessProtocol):
    """Runs a local server, exchanges messages over its pipes, and keeps the end of its stderr."""

    def __init__(
        self, name: str, address: Local, masker: Masker, processes: Processes, settings: Settings
    ) -> None:
        self._name = name
        self._launch = Launch(replace(address, env={**_FIXED_ORDER, **address.env}))
        self._masker = masker
        self._processes = processes
        self._settings = settings
        self._loop = asyncio.get_running_loop()
        self._lines = LineSplitter(settings.max_server_message_bytes)
        self._process: asyncio.SubprocessTransport | None = None
        self._exited = asyncio.Event()
        self._stderr = b""
        self._unsent: list[bytes] = []
        self._unread: list[bytes] = []
        self._held: asyncio.Task[None] | None = None  # It delivers `_unread` in its turn.
        self._junk_lines = 0
        self._broken = False

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        await self._processes.acquire()
        try:
            spawn = partial(self._loop.subprocess_exec, lambda: self)
            self._process, _ = await self._launch.start(spawn)
        except CannotConfine as error:
            raise ServerFailure(self._name, error.message) from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or "its command line is not valid"
            raise ServerFailure(self._name, f"could not be started: {cause}") from None
        finally:
            if self._process is None:
                self._processes.release(None)
        self._processes.watch(self._process.get_pid())

    async def send(
        self, message: bytes, request_id: int | None, headers: Mapping[str, str]
    ) -> None:
        # One commit releases many calls at once, and they go out in one write.
        if not self._unsent:
            self._loop.call_soon(self._write_unsent)
        self._unsent += (message, b"\n")

    def abandon(self, request_id: int) -> None:
        """All requests share the pipes, so there is nothing to release."""

    def handshake_done(self, version: str) -> None:
        """Nothing on the pipes depends on the version."""

    def stderr(self) -> list[str]:
        lines = self._masker.text(self._stderr.decode(errors="replace")).splitlines()
        if len(self._stderr) == _STDERR_BYTES:
            lines = lines[1:]  # It was cut, perhaps through the middle of a secret.
        lines += self._launch.refusals()
        return [printable(line[:500]) for line in lines if line.strip()][-_STDERR_LINES:]

    async def close(self) -> None:
        self._write_unsent()
        if self._held:
            self._held.cancel()
        process, self._process = self._process, None
        if process is None:
            return
        try:
            if stdin := process.get_pipe_transport(_STDIN):
                stdin.close()
            if self._broken or not await self._exits_in_time():
                _signal_group(process, signal.SIGTERM)
                await self._exits_in_time()
        finally:
            _signal_group(process, signal.SIGKILL)  # Also whatever the server forked.
            self._processes.release(process.get_pid())
            self._launch.close()
        await self._exits_in_time()
        process.close()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd == _STDERR:
            self._append_stderr(data)
            if len(data) > _STDERR_BYTES:
                self._pause_reading(fd, 0.01)
        elif not self._broken:
            self._read_messages(data)

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd != _STDERR:
            self._loop.call_later(0.5, self._report_exit)

    def process_exited(self) -> None:
        self._exited.set()
        # Its last output may still be on the way. The pipes may never close, if a child has them.
        self._loop.call_later(0.05, self._report_exit)

    def _write_unsent(self) -> None:
        unsent, self._unsent = self._unsent, []
        stdin = self._process and self._process.get_pipe_transport(_STDIN)
        if not unsent or stdin is None or stdin.is_closing():
            return  # If the process is exiting, that fails the pending requests.
        stdin = cast(asyncio.WriteTransport, stdin)
        # A server that is only busy may have all of a sandbox's calls waiting for it.
        limit = max(self._settings.max_unread_bytes, self._settings.max_bytes_in_flight)
        if stdin.get_write_buffer_size() > limit:
            self._fail_connection(
                BadAnswer(self._name, "has stopped reading its input", self.stderr())
            )
        else:
            stdin.write(b"".join(unsent))

    def _read_messages(self, data: bytes) -> None:
        try:
            self._unread += self._lines.feed(data)
        except LineTooLong:
            limit = self._settings.exceeded("max_server_message_bytes", "sent too many bytes")
            return self._fail_connection(BadAnswer(self._name, limit.message))
        if not self._unread or self._held:
            return None
        if self._receiver.account_of().must_queue and (reader := self._reader(_STDOUT)):
            reader.pause_reading()
            self._held = asyncio.create_task(self._deliver_in_turn(reader))
            return None
        return self._deliver()

    async def _deliver_in_turn(self, reader: asyncio.ReadTransport) -> None:
        await self._receiver.account_of().turn()
        self._held = None
        _resume(reader)
        self._deliver()

    def _deliver(self) -> None:
        started, lines, self._unread = time.perf_counter(), self._unread, []
        for line in lines:
            if self._receiver.receive(line):
                self._junk_lines = 0
                continue
            # A banner or a stray print is harmless, and helps whoever reads `mcp inspect`.
            self._append_stderr(b"[stdout] " + line + b"\n" if line.strip() else b"")
            self._junk_lines += 1
            if self._junk_lines > _MAX_JUNK_LINES:
                problem = "keeps writing lines to stdout that are not JSON-RPC"
                return self._fail_connection(BadAnswer(self._name, problem, self.stderr()))
        if len(lines) > _FLOOD_LINES:
            self._pause_reading(_STDOUT, 4 * (time.perf_counter() - started))
        return None

    def _append_stderr(self, data: bytes) -> None:
        self._stderr = (self._stderr + data[-_STDERR_BYTES:])[-_STDERR_BYTES:]

    def _pause_reading(self, fd: int, seconds: float) -> None:
        """Apply backpressure, so that a flood of output slows only the server that writes it."""
        if reader := self._reader(fd):
            reader.pause_reading()
            self._loop.call_later(seconds, _resume, reader)

    def _reader(self, fd: int) -> asyncio.ReadTransport | None:
        pipe = self._process.get_pipe_transport(fd) if self._process else None
        return cast(asyncio.ReadTransport | None, pipe)

    def _report_exit(self) -> None:
        if self._process is None:
            return
        if self._held:  # Its last answers come first.
            self._loop.call_later(0.05, self._report_exit)
            return
        status = self._process.get_returncode()
        if status is None:
            problem = "closed its input or output"
        else:
            problem = f"exited with status {status}" if status >= 0 else f"died of signal {-status}"
        stderr = self.stderr()
        problem = self._launch.explain(problem, stderr)
        self._fail_connection(ServerFailure(self._name, problem, stderr))

    def _fail_connection(self, error: GatewayError) -> None:
        if not self._broken:
            self._broken = True
            self._receiver.lost(error)

    async def _exits_in_time(self) -> bool:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._exited.wait(), _GRACE_SECONDS)
        return self._exited.is_set()


def _resume(reader: asyncio.ReadTransport) -> None:
    if not reader.is_closing():
        reader.resume_reading()


def _signal_group(process: asyncio.SubprocessTransport, number: signal.Signals) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.get_pid(), number)

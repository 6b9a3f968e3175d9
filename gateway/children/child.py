"""The parent's end of one child process, and of the fork server that starts it."""

import atexit
import logging
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any, TypeVar, cast

import msgspec

from gateway.children import forkserver
from gateway.children.forkserver import OUT_OF_MEMORY, REQUEST_BYTES, Limits
from gateway.errors import GatewayError, Unavailable

logger = logging.getLogger(__name__)
T = TypeVar("T")
Progress = Callable[[int, int], None]  # Steps done, and their total.

_IDLE_SECONDS = 30  # Then the fork server is ended, so that an idle gateway frees its memory.
_REPORT_SECONDS = 10
# Only what Python needs to start as it did here. The rest of the environment holds credentials.
_INHERITED = ("PYTHON", "LANG", "LC_", "LD_LIBRARY_PATH", "HOME", "PATH", "TMPDIR", "TZ")
_CRASHES = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGILL)


class ChildFailed(GatewayError):
    """A child ended without an answer."""

    status = 500


class Crashed(ChildFailed):
    """Native code crashed, as Cedar's parser does when it runs out of stack."""


class OutOfMemory(ChildFailed):
    """A child passed its memory cap."""


class TimedOut(ChildFailed):
    """A child passed its deadline. `details["cpu_seconds"]` says how long it really ran."""


class Child:
    """One job in a process of its own. Its function, arguments and result are pickled."""

    def __init__(self, job: partial[Any], limits: Limits, progress: Progress | None = None) -> None:
        """If there is a `progress`, the job gets one as its last argument."""
        self._job, self._limits, self._progress = job, limits, progress
        self._lock = threading.Lock()
        self._channel: socket.socket | None = None
        self._stopped: GatewayError | None = None

    def run(self) -> Any:
        """Blocks until the process is gone. Raises the job's own GatewayError, or ChildFailed."""
        deadline = threading.Timer(self._limits.seconds, self.stop, [TimedOut("it timed out")])
        deadline.daemon = True
        with _keeper.in_use() as server:
            channel, lifeline = server.fork(self._job.func.__module__)
            deadline.start()
            try:
                kind, value = self._converse(channel)
            finally:
                deadline.cancel()
                with self._lock:
                    self._channel = None
                with channel, lifeline:
                    code, cpu_seconds = server.end(lifeline)
        if kind == "result":
            return value
        if kind == "error":
            raise value
        if kind == "bug":
            logger.error("a child process failed with %s at\n%s", *value)
            raise ChildFailed("the gateway failed; see its log")
        raise self._failure(code, cpu_seconds)

    def stop(self, reason: GatewayError) -> None:
        """From any thread, make `run` kill the process and raise `reason`."""
        with self._lock, suppress(OSError):
            self._stopped = self._stopped or reason
            if self._channel:
                self._channel.shutdown(socket.SHUT_RDWR)

    def _converse(self, channel: socket.socket) -> tuple[str | None, Any]:
        with self._lock:
            if self._stopped:
                return None, None
            self._channel = channel
        # Pickled to and from the socket in frames, so other threads run between them.
        with suppress(ConnectionError, EOFError, pickle.UnpicklingError):
            with channel.makefile("wb") as writer:
                pickle.dump(self._limits, writer)
                pickle.dump((self._job, self._progress is not None), writer)
            with channel.makefile("rb") as reader:
                while (message := pickle.load(reader))[0] == "progress" and self._progress:
                    self._progress(*message[1])
                return cast(tuple[str, Any], message)
        return None, None

    def _failure(self, code: int, cpu_seconds: float) -> GatewayError:
        if isinstance(self._stopped, TimedOut):
            self._stopped.details["cpu_seconds"] = cpu_seconds
        if self._stopped:
            return self._stopped
        if code in (OUT_OF_MEMORY, -signal.SIGABRT):  # Rust aborts when it cannot allocate.
            return OutOfMemory("a child process ran out of memory")
        if code in _CRASHES:
            return Crashed("a child process crashed")
        return Unavailable("a child process was killed, perhaps for lack of memory; try again")


def as_json(value: T, kind: Any = Any) -> T:
    """An argument that reaches the child as JSON, since pickle fails on deeply nested values."""
    return cast(T, _AsJson(value, kind))


class _AsJson:
    def __init__(self, value: object, kind: Any) -> None:
        self._value, self._kind = value, kind

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(msgspec.json.decode, type=self._kind), (msgspec.json.encode(self._value),)


class _ForkServer:
    """A running forkserver.py."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._requests, theirs = _socket_pair()
        main = f"from {forkserver.__name__} import main; main()"
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", main],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env={name: os.environ[name] for name in os.environ if name.startswith(_INHERITED)},
                process_group=0,  # Not a new session, in which niceness would count for nothing.
            )

    def is_running(self) -> bool:
        try:  # It never writes here, so anything but silence is its end.
            self._requests.recv(1, socket.MSG_DONTWAIT)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def fork(self, module: str) -> tuple[socket.socket, socket.socket]:
        """The channel and the lifeline of a new fork."""
        (channel, their_channel), (lifeline, their_lifeline) = _socket_pair(), _socket_pair()
        request = module.encode().ljust(REQUEST_BYTES)
        with their_channel, their_lifeline, suppress(OSError):  # Its end shows on both sockets.
            theirs = [their_channel.fileno(), their_lifeline.fileno()]
            socket.send_fds(self._requests, [request], theirs)
        return channel, lifeline

    def end(self, lifeline: socket.socket) -> tuple[int, float]:
        """Kill a fork if it still runs, and give its exit code and CPU seconds."""
        report = b""
        with suppress(OSError):
            lifeline.shutdown(socket.SHUT_WR)
        lifeline.settimeout(_REPORT_SECONDS)
        try:
            report = lifeline.recv(REQUEST_BYTES)
        except TimeoutError:  # On a very busy host. It kills the fork as soon as it gets to run.
            return -signal.SIGKILL, 0
        except ConnectionError:
            pass
        if not report:
            self.close()  # It was killed, and its forks must not go on alone.
            return -signal.SIGKILL, 0
        code, cpu_seconds = report.split()
        return int(code), float(cpu_seconds)

    def close(self) -> None:
        with self._lock:
            if self._process.returncode is None:  # Until it is reaped, its id is not reused.
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self._process.pid, signal.SIGKILL)
                self._process.wait()
                self._requests.close()


class _Keeper:
    """Starts the fork server, which takes far longer than most jobs, and keeps it for a while."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        self._lock = threading.Lock()
        self._server: _ForkServer | None = None
        self._users = 0
        self._idle: threading.Timer | None = None

    @contextmanager
    def in_use(self) -> Iterator[_ForkServer]:
        with self._lock:
            if self._idle:
                self._idle.cancel()
            if self._server is None or not self._server.is_running():
                self._close()
                self._server = _ForkServer()
            server, self._users = self._server, self._users + 1
        try:
            yield server
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._idle = threading.Timer(_IDLE_SECONDS, self.close_if_idle)
                    self._idle.daemon = True
                    self._idle.start()

    def close_if_idle(self) -> None:
        with self._lock:
            if not self._users:
                self._close()

    def _close(self) -> None:
        server, self._server = self._server, None
        if server:
            server.close()


def _socket_pair() -> tuple[socket.socket, socket.socket]:
    pair = socket.socketpair()
    for end in pair:
        end.setblocking(True)  # Even if the program has set a default timeout for sockets.
    return pair


_keeper = _Keeper()
atexit.register(_keeper.close_if_idle)
os.register_at_fork(after_in_child=_keeper.forget)  # A fork of this program starts its own.

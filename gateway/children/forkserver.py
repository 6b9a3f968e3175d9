"""The fork server. It imports each job's module once, and runs the job in a fork of itself.

Its stdin is a socket. A request is a module's name, with two more sockets:

- On the first, the fork reads its `Limits` and its job, and writes `(kind, value)`, all pickled.
- The second is the fork's lifeline. If it is shut down, the fork is killed. When the fork has
  ended, its exit code and CPU time are written to it.

When stdin ends, which is how the parent's death shows, this kills its forks and exits.
"""

import gc
import importlib
import os
import pickle
import resource
import selectors
import signal
import socket
import sys
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from gateway.errors import GatewayError

REQUEST_BYTES = 256
OUT_OF_MEMORY = 12  # An exit code.
# A chain of `||` comes from Cedar as deep as it is long. A crash costs only the fork.
_RECURSION_LIMIT = 10_000
_GRACE_SECONDS = 5


@dataclass(frozen=True)
class Limits:
    """What a job may use."""

    seconds: float
    memory_bytes: int | None = None
    niceness: int = 0


@dataclass(frozen=True)
class _Fork:
    pid: int
    lifeline: int
    ended: int  # A pipe that only the fork holds open.


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_RECURSION_LIMIT)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it was ignored, exit codes would be lost.
    parent = socket.socket(fileno=sys.stdin.fileno())
    events = selectors.PollSelector()
    events.register(parent, selectors.EVENT_READ)
    try:
        while True:
            key, _ = events.select()[0]
            if fork := key.data:
                events.unregister(fork.lifeline)
                events.unregister(fork.ended)
                _end(fork)
                continue
            module, sockets, _, _ = socket.recv_fds(parent, REQUEST_BYTES, 2)
            if not module:
                return
            fork = _start(module.decode().strip(), *sockets, watched=events.get_map())
            events.register(fork.lifeline, selectors.EVENT_READ, fork)
            events.register(fork.ended, selectors.EVENT_READ, fork)
    except Exception:
        traceback.print_exc()
    finally:
        os.killpg(os.getpid(), signal.SIGKILL)  # This process leads a group with all its forks.


def _start(module: str, channel: int, lifeline: int, *, watched: Iterable[Any]) -> _Fork:
    gc.disable()
    importlib.import_module(module)
    gc.freeze()  # Or a fork's first collection would touch, and so copy, all of this memory.
    ended, held_by_fork = os.pipe()
    if (pid := os.fork()) == 0:
        # Not `closerange`, which in some builds of Python tries every possible number.
        for descriptor in {*watched, lifeline, ended} - {0}:
            os.close(descriptor)
        nothing = os.open(os.devnull, os.O_RDWR)
        os.dup2(nothing, 0)
        os.dup2(nothing, 2)  # A panic's message may quote the job's input.
        os.close(nothing)
        gc.set_threshold(50_000)  # A job builds a large policy or report, and few cycles.
        gc.enable()
        _run_job(socket.socket(fileno=channel))
    os.close(channel)
    os.close(held_by_fork)
    return _Fork(pid, lifeline, ended)


def _end(fork: _Fork) -> None:
    os.kill(fork.pid, signal.SIGKILL)  # One that is exiting keeps its own exit code.
    _, status, usage = os.wait4(fork.pid, 0)
    report = f"{os.waitstatus_to_exitcode(status)} {usage.ru_utime + usage.ru_stime}"
    with suppress(ConnectionError):
        os.write(fork.lifeline, report.encode())
    os.close(fork.lifeline)
    os.close(fork.ended)


def _run_job(channel: socket.socket) -> NoReturn:
    def send(kind: str, value: object) -> None:
        channel.sendall(pickle.dumps((kind, value)))

    try:
        reader = channel.makefile("rb")
        _apply(pickle.load(reader))
        job: Callable[..., Any]
        job, reports_progress = pickle.load(reader)
        try:
            result = job(lambda *step: send("progress", step)) if reports_progress else job()
        except GatewayError as error:
            send("error", error)
        else:
            send("result", result)
    except MemoryError:
        os._exit(OUT_OF_MEMORY)
    except BaseException as error:  # Rust's panics are no Exception.
        # Not the error's text, which may quote arguments or secrets.
        send("bug", (type(error).__name__, "".join(traceback.format_tb(error.__traceback__, -30))))
    finally:
        os._exit(0)


def _apply(limits: Limits) -> None:
    os.nice(limits.niceness)
    if limits.memory_bytes and sys.platform == "linux":
        with suppress(OSError):  # If the host runs out, the kernel should pick this process.
            Path("/proc/self/oom_score_adj").write_text("1000")
        inherited, _ = resource.getrlimit(resource.RLIMIT_DATA)
        if inherited == resource.RLIM_INFINITY or inherited > limits.memory_bytes:
            resource.setrlimit(resource.RLIMIT_DATA, (limits.memory_bytes, limits.memory_bytes))
    # The parent keeps the deadline. This ends a fork whose parent and server were both killed.
    signal.setitimer(signal.ITIMER_REAL, limits.seconds + _GRACE_SECONDS)

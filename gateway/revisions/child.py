"""The compiler process. It imports Cedar once, and runs each job in a fork of itself.

A job and its answer are one line of JSON each, and both pass through stdout, which is a socket.
Any input on stdin ends this process. So does its closing, which is how the parent's death shows.
"""

import os
import resource
import select
import signal
import socket
import sys
import traceback
from typing import NoReturn

from gateway.policy.checks import check_revision
from gateway.policy.checks.formatting import Formatted, format_files
from gateway.policy.compile.revision import Compiled, compile_revision
from gateway.protocol import Json, decode, encode

# A chain of `||` comes from Cedar as deep as it is long. A crash here costs only this process.
_RECURSION_LIMIT = 10_000


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_RECURSION_LIMIT)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what Ctrl-C ends.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # If it was ignored, exit codes would be lost.
    parent = socket.socket(fileno=sys.stdout.fileno())
    while (status := _run_fork(parent)) == 0:
        pass
    # A failed fork may leave half a message on the socket. So end too, and in the same way.
    if status < 0:
        signal.raise_signal(signal.SIGKILL)
    os._exit(status)


def _run_fork(parent: socket.socket) -> int:
    """Waits while a fork does one job, and gives its exit code. Stdin can end both."""
    fork_ended, held_by_fork = os.pipe()
    if (pid := os.fork()) == 0:
        _answer_one_job(parent)
    os.close(held_by_fork)
    readable, _, _ = select.select([sys.stdin, fork_ended], [], [])
    os.close(fork_ended)
    if sys.stdin in readable:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
        os._exit(0)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def _answer_one_job(parent: socket.socket) -> NoReturn:
    try:
        job = decode(parent.makefile("rb").readline())
        parent.sendall(encode(_run(job)) + b"\n")
        os._exit(0)
    except BaseException:  # Rust's panics are no Exception.
        traceback.print_exc(limit=0)
    finally:
        os._exit(1)


def _run(job: Json) -> Compiled | Formatted:
    if job.get("format"):
        return format_files(job["files"])
    if job["check"]:
        return check_revision(job["files"], job["known"])
    return compile_revision(job["files"])


if __name__ == "__main__":
    main()

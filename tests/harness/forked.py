"""Runs `cedargate` in a fork of a process that has done its imports, which are most of a start."""

import multiprocessing
import multiprocessing.connection
import os
import signal
import subprocess
import sys
import threading
import time

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["tests.harness.preload"])
# An exit status can be read only once, and starting a process reads that of every other.
_STATUS_LOCK = threading.Lock()
_READ_AT_START = ("PYTHON", "LANG", "LC_")


def can_fork(environment):
    """False if the environment changes something that only a new interpreter would read."""
    names = (name for name in {*environment, *os.environ} if name.startswith(_READ_AT_START))
    return all(environment.get(name) == os.environ.get(name) for name in names)


class Forked:
    """As much of `subprocess.Popen` as tests use. The streams are paths, and output is appended."""

    def __init__(self, args, environment, stdout, stderr, stdin=os.devnull):
        streams = stdin, stdout, stderr
        self._process = _FORKS.Process(target=_run, args=(args, environment, streams), daemon=True)
        with _STATUS_LOCK:
            self._process.start()
        self.pid = self._process.pid

    def poll(self):
        with _STATUS_LOCK:
            return self._process.exitcode

    def wait(self, timeout=None):
        if self.poll() is None:
            multiprocessing.connection.wait([self._process.sentinel], timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("cedargate", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, environment, streams):
    from gateway.cli.main import main

    for target, (path, mode) in enumerate(zip(streams, ("rb", "ab", "ab"), strict=True)):
        with open(path, mode) as file:  # noqa: PTH123
            os.dup2(file.fileno(), target)
    # multiprocessing has closed the real one.
    sys.stdin = open(0, errors=sys.__stdin__.errors, closefd=False)  # noqa: SIM115
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.argv[1:] = args
    main()

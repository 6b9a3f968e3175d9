"""Runs `cedargate` in a fork of a process that has done its imports, which are most of a start."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time

_FORKS = multiprocessing.get_context("forkserver")
# Each fork imports the program that started the tests, so pytest is among them.
_FORKS.set_forkserver_preload(
    ["pytest", "gateway.cli.main", "gateway.serving", "mcp.shared.inbound"]
)


class Forked:
    """As much of `subprocess.Popen` as tests use. Its output is appended to a file."""

    def __init__(self, args, environment, output):
        self._process = _FORKS.Process(target=_run, args=(args, environment, output), daemon=True)
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            raise subprocess.TimeoutExpired("cedargate", timeout)
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            os.kill(self.pid, number)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def _run(args, environment, output):
    from gateway.cli.main import main

    with open(os.devnull) as nothing, output.open("ab") as file:  # noqa: PTH123
        for source, target in ((nothing, 0), (file, 1), (file, 2)):
            os.dup2(source.fileno(), target)
    os.environ.clear()
    os.environ.update(environment)
    time.tzset()
    sys.argv[1:] = args
    main()

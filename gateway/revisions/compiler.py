"""Compiles a revision in a child process, since Cedar's parser can crash the one it runs in.

Starting the child takes far longer than most jobs, so it is kept for the next one.
"""

import atexit
import os
import re
import selectors
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import suppress
from itertools import islice

import msgspec

from gateway.errors import InvalidInput
from gateway.policy.checks.formatting import Formatted
from gateway.policy.compile import source
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.revision import Compiled, files_in_role
from gateway.policy.vocabulary import TRACK
from gateway.protocol import Json, encode
from gateway.settings import Settings
from gateway.text import count_of

_TIMEOUT_SECONDS = 120
_IDLE_SECONDS = 30  # Then the child is ended, so that an idle gateway does not hold its memory.


class RevisionRejected(InvalidInput):
    """A revision has errors. `details["findings"]` lists them."""

    def __init__(self, findings: list[Finding]) -> None:
        errors = [finding for finding in findings if finding.severity == "error"]
        more = f" (and {count_of(len(errors) - 1, 'more error')})" if len(errors) > 1 else ""
        super().__init__(
            f"the policy was refused: {errors[0]}{more}", findings=msgspec.to_builtins(findings)
        )


def check_limits(files: Mapping[str, str], settings: Settings) -> None:
    if sum(len(text.encode()) for text in files.values()) > settings.max_revision_bytes:
        raise settings.exceeded("max_revision_bytes", "the revision has too many bytes")
    texts = files_in_role(files, "rules").values()
    rules = (rule for text in texts for rule in source.statements(text))
    if any(islice(rules, settings.max_revision_rules, None)):  # Counting millions would be slow.
        raise settings.exceeded("max_revision_rules", "the revision has too many rules")
    tracking = (text for text in texts if f'"{TRACK}"' in text)
    trackers = {_tracker_named(rule) for text in tracking for rule in source.statements(text)}
    if len(trackers - {None}) > settings.max_trackers:
        raise settings.exceeded("max_trackers", "the revision has too many trackers")


def _tracker_named(rule: source.Statement) -> str | None:
    tokens = " ".join(token for _, token in rule.tokens()) if TRACK in rule.text else ""
    named = re.search(r'@ track \( "(.*?)"', tokens)
    return named[1].strip() if named and f'Action :: "{TRACK}"' in tokens else None


def compile_in_child(
    files: Mapping[str, str], *, check: bool = False, known: Mapping[str, list[Json]] | None = None
) -> Compiled:
    """Blocks until the child is done. What is wrong comes back as findings.

    Without `check` it only parses, so a stored revision still loads under a stricter release.
    `known` gives the tool definitions of each registered server.
    """
    try:
        answer = _children.run({"files": files, "check": check, "known": known})
    except _ChildFailed as failure:
        return Compiled(findings=[_crash_finding(files_in_role(files, "rules"), str(failure))])
    return msgspec.json.decode(answer, type=Compiled)


def format_in_child(files: Mapping[str, str]) -> Formatted:
    """Lay out Cedar files. If the child crashes, none of them comes back."""
    try:
        answer = _children.run({"files": files, "format": True})
    except _ChildFailed as failure:
        return Formatted(findings=[_crash_finding(files, str(failure))])
    return msgspec.json.decode(answer, type=Formatted)


class _ChildFailed(Exception):
    pass


class _Child:
    """A running child.py. It takes one job at a time, and none after a failure."""

    def __init__(self) -> None:
        self._socket, theirs = socket.socketpair()
        theirs.setblocking(True)  # Even if the program has set a default timeout for sockets.
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "gateway.revisions.child"],
                stdin=subprocess.PIPE,
                stdout=theirs.fileno(),
                stderr=subprocess.PIPE,
            )

    def is_running(self) -> bool:
        return self._process.poll() is None

    def run(self, job: bytes) -> bytes:
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        self._socket.settimeout(_TIMEOUT_SECONDS)
        try:
            with suppress(ConnectionError):  # It has exited, and its status will say why.
                self._socket.sendall(job + b"\n")
            answer, stderr = self._receive(deadline)
        except TimeoutError:
            raise _ChildFailed(f"Cedar did not finish within {_TIMEOUT_SECONDS} s") from None
        if answer.endswith(b"\n"):
            return answer
        if self._process.wait() < 0:
            raise _ChildFailed("Cedar's parser crashed")
        last_line = stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _ChildFailed(f"compiling failed ({last_line[:200]})")

    def close(self) -> None:
        """Ends the child, and the job that it may be running."""
        assert self._process.stdin
        # Leaving this closes the pipes, and waits for the child.
        with self._process, self._socket, suppress(BrokenPipeError):
            if self.is_running():  # Closing stdin is not enough if a fork of ours holds it too.
                os.write(self._process.stdin.fileno(), b"\n")

    def _receive(self, deadline: float) -> tuple[bytes, bytes]:
        """The answer and stderr, read until the answer is whole or the child has exited."""
        assert self._process.stderr
        answer, stderr = bytearray(), bytearray()
        with selectors.DefaultSelector() as streams:
            streams.register(self._socket, selectors.EVENT_READ, answer)
            streams.register(self._process.stderr, selectors.EVENT_READ, stderr)
            while streams.get_map() and not answer.endswith(b"\n"):
                if not (ready := streams.select(deadline - time.monotonic())):
                    raise TimeoutError
                for stream, _ in ready:
                    chunk = b""
                    with suppress(ConnectionError):
                        chunk = os.read(stream.fd, 2**16)
                    stream.data.extend(chunk)
                    if not chunk:
                        streams.unregister(stream.fd)
        return bytes(answer), bytes(stderr)


class _Children:
    """Starts a child for each concurrent job, and keeps one for a while after its job."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._idle: tuple[_Child, threading.Timer] | None = None

    def run(self, job: Json) -> bytes:
        encoded = encode(job)
        child = self._swap_idle(None)
        if child and not child.is_running():
            child.close()
            child = None
        child = child or _Child()
        try:
            answer = child.run(encoded)
        except BaseException:
            child.close()
            raise
        if spare := self._swap_idle(child):
            spare.close()
        return answer

    def close_idle(self) -> None:
        if child := self._swap_idle(None):
            child.close()

    def _swap_idle(self, child: _Child | None) -> _Child | None:
        """Makes this the idle child, and gives the one that was."""
        with self._lock:
            previous, self._idle = self._idle, None
            if child:
                timer = threading.Timer(_IDLE_SECONDS, self.close_idle)
                timer.daemon = True
                timer.start()
                self._idle = child, timer
        if previous is None:
            return None
        previous[1].cancel()
        return previous[0]


_children = _Children()
atexit.register(_children.close_idle)


def _crash_finding(rule_files: Mapping[str, str], problem: str) -> Finding:
    rules = [
        (len(statement.text), path, statement.line)
        for path, text in rule_files.items()
        for statement in source.statements(text)
    ]
    _, path, line = max(rules, default=(0, "policies", 0))
    advice = "the longest rule starts here; split it, or use a set with `contains`"
    return Finding(path, line, f"{problem}; {advice}")

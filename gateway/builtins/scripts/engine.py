"""The worker's program. It is run as a script, and imports nothing of the gateway.

Each line in either direction is a word, a space and JSON. It reads `run` and `answer`. It writes
`ready` once; then, for each script, any number of `log` and `call`, and one of `returned`, `failed`
and `memory`. Calls are numbered from 1, in the order in which they are written.
"""

import json
import mmap
import os
import resource
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, BinaryIO

if TYPE_CHECKING:
    from quickjs_rs import Context

_NICENESS_WHILE_STARTING = 3
_FURTHER_NICENESS = 7
_HEADROOM_BYTES = 2 << 20
_NO_TIMEOUT = 1e9  # The engine's own limits are not reliable. The gateway keeps the time.
_PRELUDE = Path(__file__).with_name("prelude.js").read_text()

Ending = tuple[str, str]
_OUT_OF_MEMORY = ("memory", "")


class GatewayPipe:
    """Reads lines from the gateway, and writes lines to it."""

    def __init__(self, longest: int) -> None:
        self._longest = longest
        # The engine is given the standard output, so the lines go by a descriptor of their own.
        self._output: BinaryIO = os.fdopen(os.dup(1), "wb")
        os.dup2(2, 1)

    def send(self, kind: str, payload: str = "") -> None:
        # Cut just past every limit, so that the gateway can still tell which one was passed.
        self._output.write(b"%s %s\n" % (kind.encode(), payload.encode()[: self._longest + 1]))
        self._output.flush()

    def payloads(self, kind: bytes) -> Iterator[str]:
        """Skips other lines: answers may still arrive for a script that has ended."""
        for line in sys.stdin.buffer:
            if line.startswith(kind):
                yield line[len(kind) :].decode(errors="replace")
        os._exit(0)


class Script:
    """One run of a script, in a JavaScript context of its own."""

    def __init__(self, channel: GatewayPipe, job: str) -> None:
        self._channel = channel
        self._incoming = job
        self._open_calls = 0
        self._ending: Ending | None = None

    def run(self) -> Ending:
        from quickjs_rs import MemoryLimitError, Runtime

        with Runtime(memory_limit=None) as runtime:
            try:
                context = runtime.new_context(timeout=_NO_TIMEOUT)
                context.register("hostSend", self._send)
                context.register("hostReceive", lambda: self._incoming)
                context.eval(_PRELUDE)
                self._advance(context, "void __host.start()")
                while self._ending is None and self._open_calls:
                    self._incoming = next(self._channel.payloads(b"answer "))
                    self._open_calls -= 1
                    self._advance(context, "__host.deliver()")
            except (MemoryError, MemoryLimitError):
                return _OUT_OF_MEMORY
            except Exception as error:
                if "call stack exhausted" in str(error):
                    return _failed("the script recursed too deeply: the call stack is exhausted")
                # Copying an answer into the engine takes room for it several times over.
                if not _has_room(_HEADROOM_BYTES + 4 * len(self._incoming)):
                    return _OUT_OF_MEMORY
                return _failed(f"the script stopped the engine ({type(error).__name__})")
            if self._ending:
                return self._ending
            if not _has_room(_HEADROOM_BYTES):
                return _OUT_OF_MEMORY
            return _failed("the script awaits a promise that nothing can settle")

    def _advance(self, context: "Context", step: str) -> None:
        """Returns once the script has ended, or can do no more without an answer."""
        context.eval(step)
        # The public `eval_async` stops after 100,000 jobs, without saying that more are waiting.
        while self._ending is None and context._engine_ctx.run_pending_jobs():
            pass

    def _send(self, kind: str, payload: str) -> None:
        if self._ending or kind == "probe":
            return
        if kind in ("log", "call"):
            self._channel.send(kind, payload)
            self._open_calls += kind == "call"
        elif kind == "null":
            self._ending = ("failed", payload) if _has_room(_HEADROOM_BYTES) else _OUT_OF_MEMORY
        else:
            self._ending = (kind, payload)


def _failed(message: str) -> Ending:
    return "failed", json.dumps(message)


def _has_room(size: int) -> bool:
    try:
        mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE).close()
    except (OSError, MemoryError):
        return False
    return True


def _limit_memory(allowance: int) -> None:
    """On top of what the started engine holds, which depends on the number of cores."""
    if sys.platform == "linux":
        allowance += int(Path("/proc/self/statm").read_text().split()[5]) * mmap.PAGESIZE
        resource.setrlimit(resource.RLIMIT_DATA, (allowance, allowance))


def _serve(channel: GatewayPipe, memory: int) -> None:
    Script(channel, '{"code": "", "tools": []}').run()  # Compiles the engine.
    _limit_memory(memory)
    os.nice(_FURTHER_NICENESS)
    channel.send("ready")
    for job in channel.payloads(b"run "):
        try:
            channel.send(*Script(channel, job).run())
        except MemoryError:
            channel.send(*_OUT_OF_MEMORY)


def main() -> None:
    memory, longest, packages = sys.argv[1:]
    # A group, for the reaper, but no session: Linux weighs niceness only within a session.
    os.setpgid(0, 0)
    os.closerange(3, os.sysconf("SC_OPEN_MAX"))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    os.nice(_NICENESS_WHILE_STARTING)
    sys.path.append(packages)
    _serve(GatewayPipe(int(longest)), int(memory))


if __name__ == "__main__":
    main()

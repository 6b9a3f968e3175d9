"""The gateway's end of one worker process. engine.py describes the lines that pass between them."""

import asyncio
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from subprocess import DEVNULL, PIPE

from gateway import protocol
from gateway.errors import Unavailable
from gateway.protocol import Json
from gateway.settings import Settings
from gateway.upstream.process.supervisor import Processes

_ROOM_FOR_KIND = 64
_LEAST_PAYLOAD_BYTES = 16 << 10  # An error's message fits, however low the limits are.


class Worker:
    """A process that runs one sandbox's scripts, one at a time."""

    def __init__(self, sandbox_id: str, processes: Processes, settings: Settings) -> None:
        self.sandbox_id = sandbox_id
        self._processes = processes
        self._settings = settings
        self._process: asyncio.subprocess.Process | None = None
        self._killed = False

    @property
    def is_alive(self) -> bool:
        return not self._killed and self._process is not None and self._process.returncode is None

    async def start(self) -> None:
        await self._spawn()
        try:
            async with asyncio.timeout(self._settings.start_timeout):
                kind, _ = await self.receive()
        except TimeoutError:
            raise self._settings.exceeded(
                "start_timeout", "the script engine took too many seconds to start"
            ) from None
        if kind != b"ready":
            raise Unavailable("the script engine did not start")

    def send(self, kind: bytes, payload: Json) -> None:
        stdin = self._process.stdin if self._process else None
        if stdin is None or stdin.is_closing():
            return  # The process has ended, which `receive` reports.
        if stdin.transport.get_write_buffer_size() > self._settings.max_unread_bytes:
            raise self._settings.exceeded("max_unread_bytes", "the script left results unread")
        stdin.write(b"%s %s\n" % (kind, protocol.one_line(protocol.encode(payload))))

    async def receive(self) -> tuple[bytes, bytes]:
        assert self._process and self._process.stdout
        try:
            line = await self._process.stdout.readuntil()
        except asyncio.LimitOverrunError:
            raise Unavailable("the script's worker sent a line that is too long") from None
        except (asyncio.IncompleteReadError, ConnectionError):
            raise Unavailable("the script's worker ended unexpectedly") from None
        kind, _, payload = line[:-1].partition(b" ")
        return kind, payload

    def kill(self) -> None:
        if self._process and not self._killed:
            with suppress(ProcessLookupError):
                self._process.kill()
            self._processes.release(self._process.pid)
        self._killed = True

    async def ended(self) -> None:
        if (process := self._process) and process.stdin and process.stdout:
            process.stdin.close()
            with suppress(ConnectionError):
                await process.stdout.read()  # A pipe with unread output in it would stay open.
            await process.wait()

    async def _spawn(self) -> None:
        settings = self._settings
        longest = max(
            settings.max_request_bytes, settings.max_script_output_bytes, _LEAST_PAYLOAD_BYTES
        )
        await self._processes.acquire()
        try:
            self._process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-I", str(Path(__file__).with_name("engine.py"))),
                *(str(settings.max_script_memory_bytes), str(longest), _engine_folder()),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                cwd="/",
                env={},
                limit=longest + _ROOM_FOR_KIND,
            )
        except OSError as error:
            raise Unavailable(f"the script engine could not be started: {error.strerror}") from None
        finally:
            if self._process is None:
                self._processes.release(None)
        self._processes.watch(self._process.pid)
        if self._killed:  # While there was no process to kill.
            self._killed = False
            self.kill()


def _engine_folder() -> str:
    """With no environment, the worker would miss a package that is in the user's own folder."""
    spec = find_spec("quickjs_rs")
    if spec is None or spec.origin is None:
        raise Unavailable("scripts need the package quickjs-rs, which is not installed")
    return str(Path(spec.origin).parents[1])

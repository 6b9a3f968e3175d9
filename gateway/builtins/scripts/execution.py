"""One script's exchange with its worker. Nothing that the worker says is taken on trust."""

from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from gateway import protocol
from gateway.builtins.scripts.worker import Worker
from gateway.errors import GatewayError, InvalidInput, Unavailable
from gateway.fairness import current_account
from gateway.json_limits import check_json_limits
from gateway.protocol import Json, RpcError
from gateway.settings import Settings
from gateway.tasks import Tasks, log_crash
from gateway.text import printable, quotable

Call = Callable[[str, Json], Awaitable[Json]]

_LOG_LINE_COST = 100  # So that a flood of empty lines also reaches the limit.
_MAX_ERROR_LENGTH = 2200
_MALFORMED = "the script's worker sent a malformed message"


class ScriptExecution:
    """Runs one script on a worker: serves its tool calls, and enforces its limits."""

    def __init__(self, tools: Sequence[str], call: Call, settings: Settings) -> None:
        self.logs: list[str] = []
        self._open_calls = Tasks()
        self._ended = False
        self.worker_is_reusable = False
        self._tools = dict.fromkeys(tools)
        self._call = call
        self._settings = settings
        self._calls = 0
        self._output_bytes = 0
        self._failure: GatewayError | None = None

    async def run(self, worker: Worker, code: str) -> Any:
        worker.send(b"run", {"code": code, "tools": list(self._tools)})
        try:
            while self._failure is None:
                kind, payload = await worker.receive()
                await current_account().turn()
                if kind == b"log":
                    self._count_output(len(payload) + _LOG_LINE_COST)
                    self.logs.append(self._text(payload))
                elif kind == b"call":
                    self._start_call(worker, payload)
                else:
                    return self._end(kind, payload)
        except Unavailable:
            if self._failure is None:
                raise
        raise self._failure

    async def cancel_calls(self) -> None:
        self._ended = True
        await self._open_calls.cancel()

    def _end(self, kind: bytes, payload: bytes) -> Any:
        if kind == b"memory":
            raise self._settings.exceeded("max_script_memory_bytes", "the script ran out of memory")
        if kind not in (b"returned", b"failed"):
            raise Unavailable(_MALFORMED)
        self.worker_is_reusable = True
        if kind == b"failed":
            raise GatewayError(self._text(payload)[:_MAX_ERROR_LENGTH])
        self._count_output(len(payload))
        return self._decode(payload, "the return value")

    def _start_call(self, worker: Worker, payload: bytes) -> None:
        self._calls += 1
        if self._calls > self._settings.max_script_calls:
            raise self._settings.exceeded("max_script_calls", "the script made too many calls")
        if len(payload) > self._settings.max_request_bytes:
            raise self._settings.exceeded("max_request_bytes", "a call's arguments are too large")
        check_json_limits(payload, self._settings)
        match self._decode(payload, "a call's argument", wrappers=1):
            case [str(name), arguments]:
                answer = current_account().run(self._answer, worker, self._calls, name, arguments)
                self._open_calls.start(answer)
            case _:
                raise Unavailable(_MALFORMED)

    async def _answer(self, worker: Worker, number: int, name: str, arguments: Any) -> None:
        answer: Json
        try:
            answer = {"result": await self._checked_call(name, arguments)}
        except RpcError as error:
            answer = {"error": {k: v for k, v in error.body.items() if k in ("message", "data")}}
        except GatewayError as error:
            answer = {"error": {"message": error.message}}
        except Exception as error:
            log_crash("a script's call", error)
            answer = {"error": {"message": "the call failed inside the gateway"}}
        await current_account().turn()
        if self._ended:
            return  # The worker may have another script by now.
        try:
            worker.send(b"answer", {"id": number} | answer)
        except GatewayError as error:
            self._failure = error
            worker.kill()

    async def _checked_call(self, name: str, arguments: Any) -> Json:
        shown = printable(quotable(name, 200))
        if name not in self._tools:
            raise InvalidInput(f'"{shown}" is not a tool of this script; see Object.keys(tools)')
        if not isinstance(arguments, dict):
            raise InvalidInput(f'the arguments of "{shown}" must be an object')
        return await self._call(name, arguments)

    def _count_output(self, size: int) -> None:
        self._output_bytes += size
        if self._output_bytes > self._settings.max_script_output_bytes:
            raise self._settings.exceeded(
                "max_script_output_bytes", "the script logged or returned too many bytes"
            )

    def _text(self, payload: bytes) -> str:
        text = self._decode(payload, "the output")
        if not isinstance(text, str):
            raise Unavailable(_MALFORMED)
        return text

    def _decode(self, payload: bytes, what: str, wrappers: int = 0) -> Any:
        try:
            return protocol.decode_within(payload, self._settings.max_json_depth + wrappers)
        except RecursionError:
            raise self._settings.exceeded("max_json_depth", f"{what} nests too deeply") from None
        except protocol.MALFORMED as error:
            raise InvalidInput(f"{what} is not JSON: {error}") from None

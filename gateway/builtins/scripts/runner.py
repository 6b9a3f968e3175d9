"""Runs scripts, and keeps each sandbox's workers for a short while, since one is slow to start."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from gateway.builtins.scripts.execution import Call, ScriptExecution
from gateway.builtins.scripts.worker import Worker
from gateway.errors import GatewayError, InvalidInput, Unavailable
from gateway.settings import Settings
from gateway.tasks import Tasks
from gateway.upstream.process.supervisor import Processes

_STOPPING = "the gateway is stopping"


class ScriptError(GatewayError):
    """The script threw, or passed a limit. `details["logs"]` holds its output so far."""


@dataclass
class ScriptResult:
    """What a script returned, and its console output."""

    value: Any
    logs: list[str]


class Scripts:
    """The pool of script workers. A worker serves only one sandbox."""

    def __init__(self, processes: Processes, settings: Settings) -> None:
        self._processes = processes
        self._settings = settings
        self._busy: dict[Worker, asyncio.Event] = {}
        self._idle: dict[Worker, asyncio.TimerHandle] = {}  # The longest unused comes first.
        self._ending = Tasks()
        self._closed = False

    async def run(
        self, sandbox_id: str, code: str, tools: Sequence[str], call: Call, timeout: float | None
    ) -> ScriptResult:
        if timeout is not None and not timeout > 0:
            raise InvalidInput("timeout must be a number of seconds above 0")
        execution = ScriptExecution(tools, call, self._settings)
        try:
            worker = self._take(sandbox_id)
            try:
                if not worker.is_alive:
                    await worker.start()
                value = await self._run_in_time(execution, worker, code, timeout)
            finally:
                self._give_back(worker, execution.worker_is_reusable)
                await execution.cancel_calls()
        except GatewayError as error:
            message = _STOPPING if self._closed else error.message
            raise ScriptError(message, logs=execution.logs) from None
        return ScriptResult(value, execution.logs)

    async def close(self) -> None:
        self._closed = True
        for worker in list(self._idle):
            self._retire(worker)
        for worker in self._busy:
            worker.kill()
        for given_back in list(self._busy.values()):
            await given_back.wait()
        await self._ending.wait()

    async def _run_in_time(
        self, execution: ScriptExecution, worker: Worker, code: str, timeout: float | None
    ) -> Any:
        limit = self._settings.script_timeout
        seconds = min(timeout or limit, limit)
        try:
            async with asyncio.timeout(seconds):
                return await execution.run(worker, code)
        except TimeoutError:
            if seconds < limit:
                raise GatewayError(f"the script ran past its timeout of {seconds:g} s") from None
            raise self._settings.exceeded(
                "script_timeout", "the script ran for too many seconds"
            ) from None

    def _take(self, sandbox_id: str) -> Worker:
        settings = self._settings
        if self._closed:
            raise Unavailable(_STOPPING)
        if sum(w.sandbox_id == sandbox_id for w in self._busy) >= settings.max_sandbox_scripts:
            raise settings.exceeded("max_sandbox_scripts", "this sandbox runs too many scripts")
        if len(self._busy) >= settings.max_script_workers:
            raise settings.exceeded("max_script_workers", "too many scripts are running")
        own = [w for w in self._idle if w.sandbox_id == sandbox_id and w.is_alive]
        if own:
            worker = own[-1]
            self._idle.pop(worker).cancel()
        else:
            if len(self._busy) + len(self._idle) >= settings.max_script_workers:
                self._retire(next(iter(self._idle)))
            worker = Worker(sandbox_id, self._processes, settings)
        self._busy[worker] = asyncio.Event()
        return worker

    def _give_back(self, worker: Worker, reusable: bool) -> None:
        self._busy.pop(worker).set()
        if reusable and worker.is_alive:
            self._idle[worker] = asyncio.get_running_loop().call_later(
                self._settings.script_idle_timeout, self._retire, worker
            )
        else:
            self._retire(worker)

    def _retire(self, worker: Worker) -> None:
        if timer := self._idle.pop(worker, None):
            timer.cancel()
        worker.kill()
        self._ending.start(worker.ended())

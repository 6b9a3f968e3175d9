"""Holds a call on an older server while a 2026-07-28 client answers that server's questions.

The server asks in the middle of the call. The client can only be asked in a result, and answers
by sending its request again. That request resumes the call: it is never sent twice.
"""

import asyncio
import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import suppress
from datetime import datetime
from typing import Any

from gateway import clock
from gateway.gate.compat.request_state import LIFETIME_SECONDS, invalid_state
from gateway.gate.context import RequestContext
from gateway.protocol import Json, RpcError
from gateway.sandboxes.sandbox import Sandbox
from gateway.upstream.connection import Connection


class SuspendedCall:
    """The line to the client that outlasts its requests."""

    def __init__(self, sandbox: Sandbox, connection: Connection) -> None:
        self.id = str(uuid.uuid4())
        self.sandbox = sandbox  # As it was then, with the token that began the call.
        self.connection = connection
        self._context: RequestContext | None = None
        self._keys = itertools.count(1)
        self._open: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._news = asyncio.Event()

    def start(self, call: Coroutine[Any, Any, Json]) -> None:
        async def holding_connection() -> Json:
            with self.connection.lease():
                return await call

        self._task = asyncio.create_task(holding_connection())
        self._task.add_done_callback(self._finished)

    def cancel(self) -> None:
        self._task.cancel()
        for _, answer in self._open.values():
            answer.cancel()

    def notify(self, method: str, params: Json) -> None:
        if self._context is None:
            return
        if "progressToken" in params:  # Each of the client's requests has its own.
            if self._context.progress_token is None:
                return
            params = params | {"progressToken": self._context.progress_token}
        self._context.stream.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        key, answer = f"question-{next(self._keys)}", asyncio.get_running_loop().create_future()
        self._open[key] = ({"method": method, "params": params}, answer)
        self._news.set()
        try:
            return dict(await answer)
        finally:
            self._open.pop(key, None)

    async def resume(self, context: RequestContext, responses: Json) -> tuple[Json | None, Json]:
        """The result if the call has ended, and else the questions that are open."""
        for key in self._open.keys() & responses.keys():
            if isinstance(responses[key], dict):
                self._open.pop(key)[1].set_result(responses[key])
        self._context = context
        try:
            while not self._task.done() and not self._open:
                self._news.clear()
                await self._news.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            self._context = None
        if self._task.done():
            return self._task.result(), {}
        return None, {key: question for key, (question, _) in self._open.items()}

    def _finished(self, task: asyncio.Task[Json]) -> None:
        with suppress(asyncio.CancelledError):
            task.exception()  # Nobody may come back for it.
        self._news.set()


class SuspendedCalls:
    def __init__(self) -> None:
        self._waiting: dict[str, tuple[SuspendedCall, asyncio.TimerHandle]] = {}
        self._counts = Counter[str]()

    def count(self, sandbox_id: str) -> int:
        return self._counts.get(sandbox_id, 0)

    def park(self, call: SuspendedCall) -> None:
        seconds: float = LIFETIME_SECONDS
        if expires_at := call.sandbox.expires_at:
            left = datetime.fromisoformat(expires_at) - clock.now()
            seconds = min(seconds, left.total_seconds())
        timer = asyncio.get_running_loop().call_later(seconds, self.abandon, call.id)
        self._waiting[call.id] = (call, timer)
        self._counts[call.sandbox.id] += 1

    def take(self, call_id: str) -> SuspendedCall:
        if call_id not in self._waiting:
            raise invalid_state("it was used already, or its call has ended")
        call, timer = self._waiting.pop(call_id)
        timer.cancel()
        self._counts -= Counter([call.sandbox.id])
        return call

    def abandon(self, call_id: str) -> None:
        with suppress(RpcError):
            self.take(call_id).cancel()

    def abandon_all(self, is_ended: Callable[[Sandbox], bool]) -> None:
        for call, _ in list(self._waiting.values()):
            if is_ended(call.sandbox):
                self.abandon(call.id)

"""Holds a call on an older server while a 2026-07-28 client answers that server's questions.

The server asks in the middle of the call. The client can only be asked in a result, and answers
by sending its request again. That request resumes the call: it is never sent twice.
"""

import asyncio
import itertools
import uuid
from collections import Counter
from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, suppress
from datetime import datetime
from typing import Any, Generic, Protocol, TypeVar

from gateway import clock
from gateway.fairness import current_account
from gateway.gate.compat.request_state import LIFETIME_SECONDS, invalid_state
from gateway.gate.context import RequestContext
from gateway.protocol import Json, RpcError
from gateway.sandboxes.sandbox import Sandbox


class _Leasable(Protocol):
    def lease(self) -> AbstractContextManager[None]: ...


# This module may keep a connection open, but has no way to send on it.
Connection = TypeVar("Connection", bound=_Leasable)


class SuspendedCall(Generic[Connection]):
    """A call that is open at its server. It is the call's ClientStream across requests."""

    def __init__(self, sandbox: Sandbox, connection: Connection) -> None:
        self.id = str(uuid.uuid4())
        self.sandbox = sandbox  # As it was then, with the token that began the call.
        self.connection = connection
        self._context: RequestContext | None = None
        self._keys = itertools.count(1)
        self._unanswered: dict[str, tuple[Json, asyncio.Future[Json]]] = {}
        self._changed = asyncio.Event()

    def start(self, call: Coroutine[Any, Any, Json]) -> None:
        async def holding_connection() -> Json:
            with self.connection.lease():
                return await call

        self._task = asyncio.create_task(current_account().run(holding_connection))
        self._task.add_done_callback(self._finished)

    def cancel(self) -> None:
        self._task.cancel()
        for _, answer in self._unanswered.values():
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
        self._unanswered[key] = ({"method": method, "params": params}, answer)
        self._changed.set()
        try:
            return dict(await answer)
        finally:
            self._unanswered.pop(key, None)

    async def resume(self, context: RequestContext, responses: Json) -> tuple[Json | None, Json]:
        """Deliver answers. Gives the result if the call has ended, else its open requests."""
        for key in self._unanswered.keys() & responses.keys():
            if isinstance(responses[key], dict):
                self._unanswered.pop(key)[1].set_result(responses[key])
        self._context = context
        try:
            while not self._task.done() and not self._unanswered:
                self._changed.clear()
                await self._changed.wait()
        except asyncio.CancelledError:
            self.cancel()
            raise
        finally:
            self._context = None
        if self._task.done():
            return self._task.result(), {}
        return None, {key: question for key, (question, _) in self._unanswered.items()}

    def _finished(self, task: asyncio.Task[Json]) -> None:
        with suppress(asyncio.CancelledError):
            task.exception()  # Marks it as seen, in case the client never comes back.
        self._changed.set()


class SuspendedCalls(Generic[Connection]):
    """The suspended calls that wait for their client to come back."""

    def __init__(self, lifetime: float = LIFETIME_SECONDS) -> None:
        self._lifetime = lifetime
        self._waiting: dict[str, tuple[SuspendedCall[Connection], asyncio.TimerHandle]] = {}
        self._counts = Counter[str]()

    def count(self, sandbox_id: str) -> int:
        return self._counts.get(sandbox_id, 0)

    def add(self, call: SuspendedCall[Connection]) -> None:
        seconds = self._lifetime
        if expires_at := call.sandbox.expires_at:
            left = datetime.fromisoformat(expires_at) - clock.now()
            seconds = min(seconds, left.total_seconds())
        timer = asyncio.get_running_loop().call_later(seconds, self.abandon, call.id)
        self._waiting[call.id] = (call, timer)
        self._counts[call.sandbox.id] += 1

    def take(self, call_id: str) -> SuspendedCall[Connection]:
        if call_id not in self._waiting:
            raise invalid_state("it was used already, or its call has ended")
        call, timer = self._waiting.pop(call_id)
        timer.cancel()
        self._counts -= Counter([call.sandbox.id])
        return call

    def cancel_unless_waiting(self, call: SuspendedCall[Connection]) -> None:
        """For a call that was taken: it was refused or cancelled, unless it was added again."""
        if call.id not in self._waiting:
            call.cancel()

    def abandon(self, call_id: str) -> None:
        with suppress(RpcError):
            self.take(call_id).cancel()

    def abandon_all(self, is_ended: Callable[[Sandbox], bool]) -> None:
        for call, _ in list(self._waiting.values()):
            if is_ended(call.sandbox):
                self.abandon(call.id)

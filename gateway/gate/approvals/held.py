"""Keeps calls open while they wait for an operator, who may answer on any replica."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, field

from gateway.errors import GatewayError
from gateway.gate.approvals.queue import ApprovalQueue
from gateway.gate.context import RequestContext
from gateway.gate.views import View, Views
from gateway.protocol import Json
from gateway.settings import Settings
from gateway.tasks import Tasks

_POLL_SECONDS = 0.25


@dataclass(eq=False)
class _HeldCall:
    approval_id: str
    view: View  # What it was decided on.
    woken: asyncio.Event = field(default_factory=asyncio.Event)


class HeldCalls:
    """The calls that this process holds. One query finds the answers to all of them."""

    def __init__(self, queue: ApprovalQueue, views: Views, settings: Settings) -> None:
        self._queue = queue
        self._views = views
        self._settings = settings
        self._held: dict[str, set[_HeldCall]] = {}  # By sandbox id.
        self._polling = Tasks()
        self._is_stopping = False

    def count(self, sandbox_id: str) -> int:
        return len(self._held.get(sandbox_id, ()))

    async def wait(
        self, context: RequestContext, view: View, approval_id: str, until: float
    ) -> bool:
        """True once the call should be decided again. False if it is not held, or no longer.

        `until` is a monotonic time. Raises LimitExceeded.
        """
        sandbox_id, seconds = view.sandbox.id, until - time.monotonic()
        # A script would run out of time first, and lose the approval's id.
        if seconds <= 0 or self._is_stopping or context.in_script or not context.hold:
            return False
        if self.count(sandbox_id) >= self._settings.max_held_calls:
            raise self._settings.exceeded("max_held_calls", "too many calls are held open")
        context.hold()
        call = _HeldCall(approval_id, view)
        self._held.setdefault(sandbox_id, set()).add(call)
        if not len(self._polling):
            self._polling.start(self._poll())
        _send_progress(context, {"message": f"waiting for an operator to approve {approval_id}"})
        try:
            # On Python 3.11, `wait_for` drops a cancellation that comes as the wait ends.
            async with asyncio.timeout(seconds):
                await call.woken.wait()
        except TimeoutError:
            return False
        finally:
            self._held[sandbox_id].remove(call)
            if not self._held[sandbox_id]:
                del self._held[sandbox_id]
        _send_progress(context, {})  # Or the keep-alives would repeat that message.
        return not self._is_stopping

    def stop(self) -> None:
        """Let each call return its approval's id, rather than be cut short with the gateway."""
        self._is_stopping = True
        for call in self._calls():
            call.woken.set()

    async def close(self) -> None:
        await self._polling.cancel()

    def _calls(self) -> list[_HeldCall]:
        return [call for calls in self._held.values() for call in calls]

    async def _poll(self) -> None:
        """It never ends by itself, since a call that came just then would not be watched."""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            if calls := self._calls():
                with suppress(GatewayError):  # They wait on while the database is away.
                    pending = await self._queue.pending_ids()
                    for call in calls:
                        if call.approval_id not in pending or await self._is_outdated(call.view):
                            call.woken.set()

    async def _is_outdated(self, view: View) -> bool:
        return view is not await self._views.of(view.sandbox.id, view.era)


def _send_progress(context: RequestContext, more: Json) -> None:
    if context.progress_token is not None:
        params = {"progressToken": context.progress_token, "progress": 0}
        context.stream.notify("notifications/progress", params | more)

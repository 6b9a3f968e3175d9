"""Background tasks that are kept alive, reported if they crash, and ended together."""

import asyncio
import logging
import traceback
from collections.abc import Coroutine
from typing import Any, TypeVar

from gateway.errors import GatewayError

logger = logging.getLogger(__name__)
T = TypeVar("T")


class Tasks:
    """A set of background tasks that can be awaited or cancelled together."""

    def __init__(self) -> None:
        self._running: set[asyncio.Task[Any]] = set()

    def __len__(self) -> int:
        return len(self._running)

    def start(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    async def wait(self) -> None:
        while others := self._running - {asyncio.current_task()}:
            await asyncio.wait(others)

    async def cancel(self) -> None:
        for task in self._running - {asyncio.current_task()}:
            task.cancel()
        await self.wait()

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, GatewayError):
            log_crash("a background task", error)


def log_crash(what: str, error: BaseException) -> None:
    """Log where it happened, but not the error's text, which may quote arguments or secrets."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    logger.error("%s failed with %s at\n%s", what, type(error).__name__, frames)


class Interruptible:
    """A `with` block that another task can cancel. Execution then continues after the block."""

    def __init__(self) -> None:
        self.interrupted = False
        self._task: asyncio.Task[Any] | None = None

    def __enter__(self) -> "Interruptible":
        self._task = asyncio.current_task()
        return self

    def interrupt(self) -> None:
        if self._task is None or self.interrupted:
            return
        if self._task is asyncio.current_task():
            # If the block ended without another wait, the cancellation would hit what follows it.
            asyncio.get_running_loop().call_soon(self.interrupt)
        else:
            self.interrupted = True
            self._task.cancel()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> bool:
        task, self._task = self._task, None
        is_only_interrupted = task is not None and self.interrupted and task.uncancel() == 0
        return is_only_interrupted and kind is asyncio.CancelledError

"""Bounds the number of children, gives them their limits, and words what happens past those."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ParamSpec, TypeVar, cast

from gateway.children.child import Child, OutOfMemory, Progress, TimedOut
from gateway.children.forkserver import Limits
from gateway.errors import GatewayError, Unavailable
from gateway.settings import Settings

P = ParamSpec("P")
T = TypeVar("T")

_ANALYSIS_NICENESS = 10
_ANALYSIS_WAIT_SECONDS = 5
_STOPPING = "the gateway is stopping"


class ChildPool:
    """Runs functions of a module's top level in child processes, a limited number at a time."""

    def __init__(
        self, settings: Settings, what: str, timeout_setting: str, limits: Limits, wait: float
    ) -> None:
        """`what` names the work in messages. A job waits `wait` seconds at most for its turn."""
        self._settings = settings
        self._what = what
        self._timeout_setting = timeout_setting
        self._limits = limits
        self._wait = wait
        self._slots = asyncio.Semaphore(settings.max_analyses)
        # Its own threads, which only wait on sockets. Calls need those of the event loop.
        self._threads = ThreadPoolExecutor(settings.max_analyses, thread_name_prefix="child")
        self._running: set[Child] = set()
        self._is_closed = False

    @classmethod
    def for_analysis(cls, settings: Settings) -> "ChildPool":
        """For work that only reads, and so gives way to calls."""
        memory = settings.max_analysis_memory_bytes
        limits = Limits(settings.analysis_timeout, memory, _ANALYSIS_NICENESS)
        return cls(settings, "the analysis", "analysis_timeout", limits, _ANALYSIS_WAIT_SECONDS)

    @classmethod
    def for_compiling(cls, settings: Settings, *, is_capped: bool = True) -> "ChildPool":
        """For a change of policy, which may be urgent, and so gives way to nothing."""
        memory = settings.max_analysis_memory_bytes if is_capped else None
        limits = Limits(settings.compile_timeout, memory)
        return cls(settings, "compiling the policy", "compile_timeout", limits, limits.seconds)

    async def run(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """The function's result, or its GatewayError. Cancelling this kills the child."""
        return cast(T, await self._run(Child(partial(function, *args, **kwargs), self._limits)))

    async def run_with_progress(self, job: partial[T], progress: Progress | None) -> T:
        """Like `run`. The job gets a last argument, which calls `progress` in a thread here."""
        return cast(T, await self._run(Child(job, self._limits, progress or (lambda *_: None))))

    def run_blocking(self, function: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Like `run`, in the caller's thread. It takes no turn, so the caller bounds the number."""
        return cast(T, self._supervise(Child(partial(function, *args, **kwargs), self._limits)))

    def close(self) -> None:
        """Kill the children, and start no more."""
        self._is_closed = True
        for child in list(self._running):
            child.stop(Unavailable(_STOPPING))

    async def _run(self, child: Child) -> Any:
        try:
            async with asyncio.timeout(self._wait):
                await self._slots.acquire()
        except TimeoutError:
            problem = "too many checks, diffs and reports are running, so try again later"
            raise self._settings.exceeded("max_analyses", problem) from None
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, self._supervise, child)
        finally:
            child.stop(Unavailable("nobody waits for the result"))
            self._slots.release()  # The next job still waits for the thread, and so for the kill.

    def _supervise(self, child: Child) -> Any:
        self._running.add(child)
        try:
            if self._is_closed:
                raise Unavailable(_STOPPING)
            return child.run()
        except OSError as error:
            raise Unavailable(f"a child process could not be started: {error.strerror}") from None
        except OutOfMemory:
            if self._limits.memory_bytes is None:
                raise
            problem = f"{self._what} needs too many bytes of memory"
            raise self._settings.exceeded("max_analysis_memory_bytes", problem) from None
        except TimedOut as late:
            raise self._too_slow(late.details["cpu_seconds"]) from None
        finally:
            self._running.discard(child)

    def _too_slow(self, cpu_seconds: float) -> GatewayError:
        seconds, setting = self._limits.seconds, self._timeout_setting
        if cpu_seconds > seconds / 2:
            return self._settings.exceeded(setting, f"{self._what} takes too many seconds")
        return Unavailable(  # The same job may well pass later.
            f"{self._what} did not finish within {seconds:g} s (CEDARGATE_{setting.upper()}), and "
            f"got only {cpu_seconds:.1f} s of CPU time; try again when the host is less busy, or "
            "raise the limit"
        )

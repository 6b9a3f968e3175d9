"""Shares the event loop between sandboxes, by the processor time that their work takes.

Each sandbox has an Account, which is charged for every step of a coroutine that it runs. At a
`turn`, an account that is over its share waits for those that have used much less. Work is never
held anywhere else, so none waits while it has a lock that other sandboxes need.
"""

import asyncio
import math
import threading
import time
import types
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Coroutine, Generator, Iterable
from typing import Any, TypeVar, TypeVarTuple

T = TypeVar("T")
Args = TypeVarTuple("Args")

_DECAY_SECONDS = 3.0  # An account's past use fades with this time constant.
_RECENT_SECONDS = 30.0  # An account that ran this recently may want the loop again.
# Longer than the pauses within a quick call, so that one runs to its end undisturbed.
_BUSY_SECONDS = 0.003
_LONG_STEP_SECONDS = 0.005
_REPORTED_AFTER_SECONDS = 0.1
_SLICE_SECONDS = 0.002


class Scheduler:
    """The accounts that share one event loop."""

    def __init__(self, share: float, on_held: Callable[[float], None] = lambda _: None) -> None:
        self.share = share
        self.on_held = on_held  # Gets the seconds of each pause.
        self._recent: OrderedDict[Account, float] = OrderedDict()  # When each ran, oldest first.

    def note_run(self, account: "Account", now: float) -> None:
        self._recent[account] = now
        self._recent.move_to_end(account)
        while next(iter(self._recent.values())) < now - _RECENT_SECONDS:
            self._recent.popitem(last=False)

    def last_run_below(self, usage: float, now: float) -> float:
        """When an account last ran that has used less than this."""
        lighter = (at for one, at in reversed(self._recent.items()) if one.usage(now) < usage)
        return next(lighter, -math.inf)


class Account:
    """One sandbox's use of the event loop. Without a scheduler it is never held back."""

    def __init__(
        self, scheduler: Scheduler | None = None, on_slowed: Callable[[], None] = lambda: None
    ) -> None:
        self.paused_seconds = 0.0  # Of all its pauses, with the whole of one that has begun.
        self._scheduler = scheduler
        self._on_slowed = on_slowed
        self._usage = 0.0
        self._step_seconds = 0.0  # The mean step, weighted by length: what a newcomer would meet.
        self._charged_at = 0.0
        self._reported_seconds = 0.0
        self._queue = asyncio.Lock()

    def usage(self, now: float) -> float:
        """The fraction of the loop's time that it has taken lately."""
        return self._usage * math.exp((self._charged_at - now) / _DECAY_SECONDS)

    @property
    def must_queue(self) -> bool:
        return self._queue.locked() or self._contention(time.monotonic()) is not None

    def charge(self, seconds: float) -> None:
        if self._scheduler and seconds > 0:
            now, added = time.monotonic(), seconds / _DECAY_SECONDS
            self._usage, self._charged_at = self.usage(now) + added, now
            self._step_seconds += (seconds - self._step_seconds) * added / self._usage
            self._scheduler.note_run(self, now)

    async def run(self, work: Callable[[*Args], Coroutine[Any, Any, T]], *args: *Args) -> T:
        """Await `work(*args)`, and charge its steps. A task that it starts needs its own `run`."""
        return await _metered(self, work(*args))

    async def turn(self, timeout: float | None = None) -> None:
        """Wait until this account may go on. Raises TimeoutError."""
        if not self.must_queue:
            return
        async with asyncio.timeout(timeout):
            await self._queue.acquire()
            try:
                await asyncio.sleep(0)  # One at a time, with the others' work in between.
                while (seconds := self._seconds_to_wait()) > 0:
                    await self._pause(max(seconds, 0.001))  # The loop's timers are no finer.
            finally:
                # Released after this step, so that a second turn in it goes to the back of the
                # queue. A call could otherwise overtake its own cancellation.
                asyncio.get_running_loop().call_soon(self._queue.release)

    async def _pause(self, seconds: float) -> None:
        if self._scheduler:
            self._scheduler.on_held(seconds)
        self.paused_seconds += seconds
        if self.paused_seconds - self._reported_seconds >= _REPORTED_AFTER_SECONDS:
            self._reported_seconds = self.paused_seconds
            self._on_slowed()
        await asyncio.sleep(seconds)

    def _seconds_to_wait(self) -> float:
        now = time.monotonic()
        if (contention := self._contention(now)) is None:
            return 0
        excess, others_ran_at = contention
        # A short step can make way when a call comes. A long one cannot, so it must leave gaps.
        is_long = self._step_seconds > _LONG_STEP_SECONDS
        wanted_for = others_ran_at + (_RECENT_SECONDS if is_long else _BUSY_SECONDS) - now
        return min(wanted_for, _DECAY_SECONDS * math.log(excess))

    def _contention(self, now: float) -> tuple[float, float] | None:
        """If it is over its share and has lighter neighbors: how many times, and when one ran."""
        if self._scheduler is None or (usage := self.usage(now)) <= self._scheduler.share:
            return None
        # Half, so that two equally busy sandboxes do not hold each other back.
        ran_at = self._scheduler.last_run_below(usage / 2, now)
        return (usage / self._scheduler.share, ran_at) if now - ran_at < _RECENT_SECONDS else None


GATEWAY = Account()  # For the work that is no sandbox's.


class _Running(threading.local):
    # Not a context variable: shared tasks, such as the log's writer, would inherit that.
    account = GATEWAY


_running = _Running()


def current_account() -> Account:
    """The account whose coroutine is running."""
    return _running.account


@types.coroutine
def _metered(account: Account, work: Coroutine[Any, Any, T]) -> Generator[Any, Any, T]:
    """Passes each step on to a coroutine, and times it."""
    error: BaseException | None = None
    while True:
        outer, _running.account, began = _running.account, account, time.thread_time()
        try:
            awaited = work.send(None) if error is None else work.throw(error)
        except StopIteration as stop:
            result: T = stop.value
            return result
        finally:
            _running.account, error = outer, None
            account.charge(time.thread_time() - began)
        try:
            yield awaited
        except BaseException as thrown:
            error = thrown


async def in_thread(work: Callable[[], T]) -> T:
    """Takes a turn, and is charged like a step: the thread keeps the interpreter's lock busy."""
    account, loop = current_account(), asyncio.get_running_loop()

    def charged() -> T:
        began = time.thread_time()
        try:
            return work()
        finally:
            loop.call_soon_threadsafe(account.charge, time.thread_time() - began)

    await account.turn()
    return await asyncio.to_thread(charged)


async def in_slices(items: Iterable[T]) -> AsyncIterator[T]:
    """Iterate with short pauses, in which other sandboxes' calls go on."""
    pause_at = time.perf_counter() + _SLICE_SECONDS
    for item in items:
        yield item
        if time.perf_counter() > pause_at:
            await asyncio.sleep(_SLICE_SECONDS / 2)
            pause_at = time.perf_counter() + _SLICE_SECONDS

"""Who is charged for a step on the event loop, and who waits for whom."""

import asyncio
import time

import pytest

from gateway.fairness import GATEWAY, Account, Scheduler, current_account, in_slices, in_thread

pytestmark = pytest.mark.anyio


@pytest.fixture
def pauses():
    return []


@pytest.fixture
def account(pauses):
    """Makes an account that has just used these seconds, in steps of this length."""
    scheduler = Scheduler(0.2, on_held=pauses.append)

    def make(seconds=0.0, step=None):
        made = Account(scheduler)
        for _ in range(round(seconds / step) if step else 1):
            made.charge(step or seconds)
        return made

    return make


def compute(seconds=0.02):
    until = time.thread_time() + seconds
    while time.thread_time() < until:
        pass


def used(account):
    return account.usage(time.monotonic())


async def test_computing_is_charged_and_waiting_is_not(account):
    busy, threaded, waiting = account(), account(), account()

    async def work():
        compute()
        await asyncio.sleep(0)
        assert current_account() is busy
        raise KeyError

    sleep = asyncio.create_task(waiting.run(asyncio.sleep, 0.05))
    with pytest.raises(KeyError):
        await busy.run(work)
    await threaded.run(in_thread, compute)
    await sleep
    assert current_account() is GATEWAY
    assert min(used(busy), used(threaded)) > 5 * used(waiting)


async def test_a_task_that_a_sandbox_starts_is_not_its_own(account):
    async def whose():
        return current_account()

    async def start():
        return await asyncio.create_task(whose())

    assert await account().run(start) is GATEWAY


async def test_a_sandbox_alone_or_among_its_equals_is_never_held(account, pauses):
    first = account(3)
    await first.turn()
    second = account(3)
    await first.turn()
    await second.turn()
    assert pauses == []


async def test_one_with_long_steps_waits_until_it_is_within_its_share(account, pauses):
    light, heavy = account(0.001), account(3)
    with pytest.raises(TimeoutError):
        await heavy.turn(timeout=0.05)
    await light.turn()
    [seconds] = pauses
    assert heavy.usage(time.monotonic() + seconds) == pytest.approx(0.2, rel=0.5)


async def test_one_with_short_steps_goes_on_once_the_others_are_done(account, pauses):
    heavy = account(3, step=0.001)
    account(0.001)
    await heavy.turn()
    assert heavy.must_queue
    assert sum(pauses) < 0.01


async def test_turns_are_taken_in_order_and_a_cancelled_one_blocks_none(account):
    heavy, order = account(3, step=0.001), []
    account(0.001)

    async def take(number):
        await heavy.turn()
        order.append(number)

    tasks = [asyncio.create_task(take(number)) for number in range(4)]
    await asyncio.sleep(0)
    tasks[0].cancel()
    await asyncio.wait(tasks)
    assert order == [1, 2, 3]


async def test_a_long_iteration_lets_others_run():
    other, ran_before = asyncio.create_task(asyncio.sleep(0)), []
    async for _ in in_slices(range(3)):
        ran_before.append(other.done())
        compute(0.003)
    assert (ran_before[0], ran_before[-1]) == (False, True)

"""Runs decisions so that they cost the event loop little: in batches, or else in a thread."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import TypeVar
from weakref import WeakValueDictionary

from gateway.fairness import Account, current_account, in_thread
from gateway.policy.context.past import Past
from gateway.policy.decide import (
    PreparedRequest,
    Request,
    decide,
    evaluate_batch,
    is_costly,
    prepare,
)
from gateway.policy.decision import Decision
from gateway.policy.engine.policy import Policy, PolicySlice
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.vocabulary import Entity

T = TypeVar("T")
_Waiting = list[tuple[PreparedRequest, asyncio.Future[Decision], Account]]


class DecisionBatcher:
    """Gives Cedar all the calls of one turn of the event loop at once, which is much cheaper."""

    def __init__(self) -> None:
        self._waiting: dict[PolicySlice, _Waiting] = {}
        self._turns: WeakValueDictionary[Entity, asyncio.Lock] = WeakValueDictionary()

    async def decide(self, policy: Policy, request: Request) -> Decision:
        """What `gateway.policy.decide.decide` gives, by the same two steps."""
        if is_costly(policy, request):
            return await self._in_thread(request.principal, partial(decide, policy, request))
        return await self._decision(prepare(policy, request))

    async def decide_tracked(self, call: TrackedCall, past: Past) -> TrackedDecision:
        """What `call.decide` gives, by the same steps."""
        if any(is_costly(call.policy, request) for request in call.requests):
            return await self._in_thread(call.requests[0].principal, partial(call.decide, past))
        prepared = call.prepare(past)
        return call.combine(past, prepared, [await self._decision(one) for one in prepared])

    async def run(self, principal: Entity, work: Callable[[], T], is_costly: bool) -> T:
        """For other work that belongs to a decision."""
        return await self._in_thread(principal, work) if is_costly else work()

    async def _decision(self, prepared: PreparedRequest | Decision) -> Decision:
        if isinstance(prepared, Decision):
            return prepared
        if allowed := prepared.allowed_before:
            return allowed
        loop, policy_slice = asyncio.get_running_loop(), prepared.policy_slice
        if (waiting := self._waiting.get(policy_slice)) is None:
            waiting = self._waiting[policy_slice] = []
            loop.call_soon(self._evaluate, policy_slice)
        decided: asyncio.Future[Decision] = loop.create_future()
        waiting.append((prepared, decided, current_account()))
        return await decided

    async def _in_thread(self, principal: Entity, work: Callable[[], T]) -> T:
        # One at a time for each sandbox, so that it cannot take all the threads.
        async with self._turns.setdefault(principal, asyncio.Lock()):
            return await in_thread(work)

    def _evaluate(self, policy_slice: PolicySlice) -> None:
        waiting = [one for one in self._waiting.pop(policy_slice) if not one[1].cancelled()]
        if not waiting:
            return
        began = time.thread_time()
        try:
            decisions = evaluate_batch([prepared for prepared, _, _ in waiting])
        except Exception as error:
            for _, decided, _ in waiting:
                decided.set_exception(error)
            return
        seconds_each = (time.thread_time() - began) / len(waiting)
        for (_, decided, account), decision in zip(waiting, decisions, strict=True):
            account.charge(seconds_each)
            decided.set_result(decision)

"""Calls that are decided together get what each would get alone."""

import asyncio

import pytest

from gateway.gate.batcher import DecisionBatcher
from gateway.policy.decide import Request, decide
from tests.policy.support import SANDBOX, approve, forbid, permit, policy_of, tool

pytestmark = pytest.mark.anyio

POLICY = policy_of(
    permit(),
    approve("context.args has n && context.args.n > 10"),
    forbid("context.args has n && context.args.n > 100"),
    forbid("context.args has deep && context.args.deep.x == 1"),
)


def request(arguments, name="t"):
    return Request(SANDBOX, "invokeTool", tool(name), arguments)


async def test_each_call_gets_its_own_decision():
    given = [{"n": 1}, {"n": 100.5}, {"n": 10.5}, {"n": "1"}, {"deep": {}}, {}, {"n": 500}]
    requests = [request(arguments, name) for arguments in given for name in "tu"]
    docket = DecisionBatcher()
    together = await asyncio.gather(*(docket.decide(POLICY, one) for one in requests))
    assert together == [decide(POLICY, one) for one in requests]
    outcomes = [decision.outcome for decision in together[::2]]
    assert outcomes == ["allow", "deny", "approval", "deny", "deny", "allow", "deny"]


async def test_a_cancelled_call_leaves_the_others_their_decisions():
    docket = DecisionBatcher()
    first, second = (  # Neither is an allow, which would be known already and need no wait.
        asyncio.create_task(docket.decide(POLICY, request({"n": n}))) for n in (50, 500)
    )
    await asyncio.sleep(0)
    first.cancel()
    assert (await second).outcome == "deny"
    assert first.cancelled()

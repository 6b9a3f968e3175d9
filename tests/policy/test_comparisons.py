"""An allow is used again only for numbers that Cedar would judge in the same way."""

import random
from decimal import Decimal

from gateway.policy.decide import Request, decide, evaluate_batch, prepare
from gateway.policy.decision import Decision, Outcome
from gateway.policy.trackers.tally import Figures
from tests.policy.support import SANDBOX, forbid, permit, policy_of, tool, track, unless_approved

LONGEST = 2**63 - 1
SPENT = track('@track("spent") @per("user") @within("1h") @value("a")')
TERMS = [
    *("context.args.a", "context.args.a", "context.args.b", "context.args.c.a", "context.args.c"),
    *("context.past.spent.sum", "context.past.spent.count", "0", "2", "-3", str(LONGEST)),
]
TESTS = [
    *("{n} < {n}", "{n} <= {n}", "{n} > {n}", "{n} >= {n}", "!({n} < {n})", "{n} > 1"),
    *("{n} == {n}", "[1, 2].contains({n})", "(if {n} < {n} then {n} else 1) > 0", "-({n}) < 0"),
    *("context.args has a", "context.args == {a: 1, b: 1}", "context.args.c == {a: 2}"),
]
VALUES = [-4, -1, 0, 1, 1, 2, 2, 3, 5, 1.5, LONGEST, -LONGEST, True, "2", None]


def number(chance, depth=2):
    if depth == 0 or chance.random() < 0.6:
        return chance.choice(TERMS)
    return f"({number(chance, depth - 1)} {chance.choice('+-*')} {number(chance, depth - 1)})"


def condition(chance):
    text = chance.choice((" && ", " || ")).join(chance.choices(TESTS, k=chance.randint(1, 3)))
    while "{n}" in text:
        text = text.replace("{n}", number(chance), 1)
    return text


def request(arguments, count=0, total=0):
    past = {"spent": Figures(count, Decimal(total))}
    return Request(SANDBOX, "invokeTool", tool(), arguments, past=past)


def test_generated_rules_decide_as_cedar_does_on_each_call():
    chance, reused = random.Random(1), 0
    for _ in range(250):
        rule = chance.choice((permit, forbid, unless_approved))(condition(chance))
        policy = policy_of(SPENT, rule, "" if rule.startswith("permit") else permit())
        for _ in range(40):
            a, b, c = chance.choices(VALUES, k=3)
            arguments = {"a": a, "b": b, "c": chance.choice([c, {"a": c}])}
            arguments = dict(list(arguments.items())[: chance.randint(2, 3)])
            prepared = prepare(policy, request(arguments, *chance.choices(range(4), k=2)))
            if not isinstance(prepared, Decision):
                before, (judged,) = prepared.allowed_before, evaluate_batch([prepared])
                assert before in (None, judged), (rule, arguments)
                reused += before is not None
    assert reused > 1000


def test_a_budget_is_judged_once_until_it_runs_out():
    policy = policy_of(SPENT, permit(), forbid("context.past.spent.sum + context.args.a > 100"))
    assert decide(policy, request({"a": 1})).outcome is Outcome.ALLOW
    assert prepare(policy, request({"a": 30}, total=70)).allowed_before
    assert decide(policy, request({"a": 31}, total=70)).outcome is Outcome.DENY


def test_a_sum_that_overflows_is_not_taken_for_one_that_was_allowed():
    policy = policy_of(permit("context.args.a + context.args.b > 0"))
    assert decide(policy, request({"a": 1, "b": 1})).outcome is Outcome.ALLOW
    assert decide(policy, request({"a": LONGEST, "b": 1})).outcome is Outcome.DENY

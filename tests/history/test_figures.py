"""Trackers' figures at a past moment."""

from datetime import timedelta

import pytest

from gateway import clock
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique
from tests.history.support import explained, moment, outcome, prune, refusal, wait_until
from tests.policy.support import forbid, track
from tests.trackers.support import PAY, budget, pay

PAYS = 'resource.name == "pay"'


@pytest.fixture(scope="module")
def bank(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.add_server(make_server(PAY, tool("check"), tool("broken", "fail")), name="bank")


def test_a_budget_is_as_it_was(gateway, bank):
    user = unique("user")
    one, other = (gateway.create_sandbox(bank, user=user) for _ in range(2))
    gateway.apply_policy(budget(annotations='@track("spent") @per("sandbox") @value("amount")'))
    pay(one.client(), 700)  # Another tracker of the same name counts this.
    gateway.apply_policy(budget())
    pay(gateway.create_sandbox(bank, user="someone else").client(), 50)
    pay(one.client(), 600.5)
    pay(other.client(), 300)
    spent = moment()
    pay(one.client(), 200)
    gateway.api("POST", "/trackers/spent/reset", {"user": user, "reason": "agreed"})
    reset = moment()
    pay(one.client(), 900)

    found = explained(gateway, one.name, "bank/pay", spent, amount=200)
    assert (found["decision"]["outcome"], found["past"]) == ("deny", {"spent": {"sum": 900.5}})
    assert outcome(gateway, one.name, "bank/pay", reset, amount=1000) == "allow"
    last = one.records("tool_invocation")[-1]["timestamp"]
    assert outcome(gateway, one.name, "bank/pay", last, amount=900) == "allow"


def test_calls_leave_the_window(gateway, bank):
    rate = track('@track("rate") @within("1s")') + forbid("context.past.rate.count > 0")
    gateway.apply_policy(ALLOW_ALL + rate)
    sandbox = gateway.create_sandbox(bank)
    sandbox.client().call("check")
    called = clock.parse_time(sandbox.records("tool_invocation")[-1]["timestamp"])
    inside, edge, after = (clock.timestamp(called + timedelta(seconds=n)) for n in (0.5, 1, 1.2))
    wait_until(after)

    assert outcome(gateway, sandbox.name, "bank/check", inside) == "deny"
    assert "what rate.count was" in refusal(gateway, sandbox.name, "bank/check", edge)
    assert outcome(gateway, sandbox.name, "bank/check", after) == "allow"


def test_only_a_success_meets_a_prerequisite(gateway, bank):
    checked = track('@track("checked") @on("success")', f"!({PAYS})")
    gateway.apply_policy(ALLOW_ALL + checked + forbid(f"{PAYS} && context.past.checked.count < 1"))
    sandbox, moments = gateway.create_sandbox(bank), []
    for name in ("broken", "check"):
        sandbox.client().call(name)
        sandbox.records()
        moments.append(moment())

    assert [outcome(gateway, sandbox.name, "bank/pay", at) for at in moments] == ["deny", "allow"]


def test_values_are_not_recorded_so_seen_is_not_known(gateway, bank):
    repeated = forbid(f"{PAYS} && context.args.amount > 5 && context.past.paid.seen")
    gateway.apply_policy(ALLOW_ALL + track('@track("paid") @value("amount")', PAYS) + repeated)
    sandbox, before = gateway.create_sandbox(bank), moment()
    pay(sandbox.client(), 7)
    after = moment()

    assert "amounts" not in sandbox.records("tool_invocation")[-1]["tool_invocation"]
    assert outcome(gateway, sandbox.name, "bank/pay", before, amount=7) == "allow"
    assert "what paid.seen was" in refusal(gateway, sandbox.name, "bank/pay", after, amount=7)
    found = explained(gateway, sandbox.name, "bank/pay", after, amount=1)
    assert (found["decision"]["outcome"], "paid.seen" in found["notes"][0]) == ("allow", True)


def test_pruned_calls_are_not_taken_for_none(gateway, bank, tmp_path):
    gateway.apply_policy(budget(annotations='@track("spent") @value("amount")'))
    sandbox = gateway.create_sandbox(bank)
    pay(sandbox.client(), 900)
    pruned = prune(gateway, tmp_path / "archive.jsonl")
    pay(sandbox.client(), 50)

    assert "spent.sum" in refusal(gateway, sandbox.name, "bank/pay", pruned, amount=200)
    found = explained(gateway, sandbox.name, "bank/pay", moment(), amount=200)
    assert found["past"] == {"spent": {"sum": 950}}


@pytest.mark.parametrize(
    ("between", "spent"),
    [('@per("user")\n', 0), ('@on("success")\n', 0), (None, 700)],
    ids=["per", "on", "removed"],
)
def test_another_definition_drops_the_figures_and_a_removal_keeps_them(
    gateway, bank, between, spent
):
    own = '@track("spent") @value("amount")'
    rules = ALLOW_ALL + forbid(f"{PAYS} && context.past.spent.sum > 500")
    sandbox = gateway.create_sandbox(bank, user=unique("user"))
    gateway.apply_policy(rules + track(own, PAYS))
    pay(sandbox.client(), 700)
    gateway.apply_policy(rules + between + track(own, PAYS) if between else ALLOW_ALL)
    pay(sandbox.client(), 50)
    gateway.apply_policy(rules + track(own, PAYS))

    found = explained(gateway, sandbox.name, "bank/pay", moment(), amount=1)

    assert found["past"] == {"spent": {"sum": spent}}
    assert bool(pay(sandbox.client(), 1).denial) == bool(spent)

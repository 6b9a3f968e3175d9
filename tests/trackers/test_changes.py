"""What `policy diff` says of a tracker, and what a replay works out from the log."""

import json
from collections import Counter

import pytest

from gateway import clock
from tests.gate.support import CAPABLE, FORM, call_to_end
from tests.harness.client import ERAS, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique
from tests.policy.support import approve, forbid, permit, track
from tests.trackers.support import PAY, SPENT, budget, pay
from tests.workbench.support import diff_of

PROFILES = {"entities/profiles.yaml": "open: {record_arguments: true}"}
TRIAL = {"entities/profiles.yaml": "open: {record_arguments: true, enforcement: audit}"}


def look_up(within="1h", counted='resource.name == "get"'):
    annotations = f'@track("ids") @value("id") @on("success") @within("{within}")'
    needs_it = forbid('resource.name == "refund" && !context.past.ids.seen')
    return ALLOW_ALL + track(annotations, counted) + needs_it


def rate(limit):
    counted = track('@track("n") @within("1h")', 'resource.name == "pay"')
    return (
        ALLOW_ALL + counted + forbid(f'resource.name == "pay" && context.past.n.count >= {limit}')
    )


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (budget(), budget(annotations=SPENT.replace("24h", "1h"))),
        (budget(annotations=SPENT.replace('@within("24h")', "")), budget()),
        (budget(), budget(2000)),
        (budget(), ALLOW_ALL),
        (rate(5), rate(5).replace('== "pay" }', '== "pay" && resource.server == "a" }')),
    ],
)
def test_one_way_widens_and_the_other_does_not(old, new):
    assert diff_of(old, new).widened
    assert not diff_of(new, old).widened


@pytest.mark.parametrize(
    "change", [('"user"', '"gateway"'), ('"amount"', '"total"'), ("@per", '@on("success") @per')]
)
def test_starting_afresh_widens(change):
    found = diff_of(budget(), budget(annotations=SPENT.replace(*change)))
    assert found.widened
    assert "so it starts afresh" in str(found.causes)


def test_to_remember_more_widens_a_prerequisite():
    assert diff_of(look_up(), look_up(counted="true")).widened
    assert diff_of(look_up("1h"), look_up("2h")).widened


@pytest.mark.parametrize("test", ["context.args.level > 3", 'principal.getTag("tier") == "free"'])
def test_to_drop_a_track_rule_whose_errors_deny_may_widen(test):
    def counting(condition):
        return ALLOW_ALL + track('@track("n")', condition)

    limit = forbid("context.past.n.count > 5")
    assert diff_of(counting(test) + limit, counting("true") + limit).widened
    assert diff_of(counting(test), ALLOW_ALL).widened
    plain = counting('resource.name == "pay"')
    assert not diff_of(plain + limit, counting("true") + limit).widened
    assert not diff_of(plain, ALLOW_ALL).widened


def test_to_add_or_remove_a_tracker_that_a_rule_tests_for_may_widen():
    others = track('@track("other")')
    awaiting = others + permit("context.past has n && context.past.n.count < 5")
    assert diff_of(awaiting, awaiting + track('@track("n")')).widened
    needing = ALLOW_ALL + others + forbid("context.past has n")
    assert diff_of(needing + track('@track("n")'), needing).widened


def test_the_same_window_in_other_words_is_no_change():
    assert not diff_of(budget(), budget(annotations=SPENT.replace("24h", "1d"))).causes


@pytest.fixture(scope="module")
def bank(gateway, make_server):
    tools = PAY, tool("pay_and_ask", "question"), tool("get", "give"), tool("refund")
    return gateway.add_server(make_server(*tools), name="bank")


@pytest.fixture
def agent(gateway, bank):
    """`agent(rules, profile)` is a client under those rules. `agent.replay` covers it alone."""
    name, began = unique("agent"), clock.timestamp()

    def start(rules=ALLOW_ALL, profile="open", files=PROFILES, era=STATELESS):
        gateway.apply_policy(rules, files)
        sandbox = gateway.create_sandbox(bank, name=name, user=name, profile=profile)
        return sandbox.client(era, **CAPABLE)

    def replay(rules, since=began, files=PROFILES):
        body = {"files": {"policies/test.cedar": rules} | files, "since": since}
        lines = gateway.admin.post("/policy/replay", json=body).raise_for_status().text.splitlines()
        found = Counter()
        for group in json.loads(lines[-1])["result"]["groups"]:
            found[group["before"], group["after"]] += group["calls"] * (group["sandbox"] == name)
        return +found

    start.replay, start.user = replay, name
    return start


def test_the_matrix_says_what_depends_on_trackers(gateway, bank):
    gateway.apply_policy(rate(5))
    lines = {line.split()[0]: line for line in gateway.cli("policy", "matrix").stdout.splitlines()}
    assert "depends on trackers" in lines["bank/pay"]
    assert "allowed" in lines["bank/get"]


def test_replay_shows_what_a_new_budget_would_have_stopped(agent):
    client = agent()
    for amount in (600, 600, 400, 1, -5):
        pay(client, amount)
    assert agent.replay(budget()) == {("allow", "deny"): 3}  # A stopped call costs nothing.
    assert agent.replay(budget(2000)) == {("allow", "deny"): 1}


def test_replay_counts_the_calls_from_before_its_period(agent):
    pay(client := agent(), 900)
    since = clock.timestamp()
    pay(client, 200)
    assert agent.replay(budget(), since) == {("allow", "deny"): 1}


def test_replay_does_not_guess_amounts_but_needs_none_for_a_rate(agent):
    client = agent(profile="default")
    for _ in range(5):
        pay(client, 600)
    assert agent.replay(budget()) == {("allow", "unknown"): 5}
    assert agent.replay(rate(3)) == {("allow", "deny"): 2}


@pytest.mark.parametrize("profile", ["open", "default"])
def test_replay_under_the_same_budget_finds_nothing(gateway, agent, profile):
    client = agent(budget(), profile)
    for amount in (600, 600, 400, 1):
        pay(client, amount)
    gateway.api("POST", "/trackers/spent/reset", {"user": agent.user, "reason": "agreed"})
    assert not pay(client, 1000).denial
    assert agent.replay(budget()) == {}


def test_replay_counts_the_calls_that_a_higher_budget_would_have_let_through(agent):
    client = agent(budget())
    assert [bool(pay(client, one).denial) for one in (600, 900, 400)] == [False, True, False]
    assert agent.replay(budget(1500)) == {("deny", "allow"): 1, ("allow", "deny"): 1}


def test_replay_counts_a_prerequisite_when_it_succeeds(agent):
    client = agent()
    client.call("refund", {"id": "a"})
    client.call("get", {"id": "a", "content": []})
    client.call("get", {"id": "b", "content": [], "isError": True})
    client.call("refund", {"id": "a"})
    client.call("refund", {"id": "b"})
    assert agent.replay(look_up()) == {("allow", "deny"): 2}


def test_replay_of_enforcing_a_budget_gives_back_what_it_would_have_stopped(agent):
    client = agent(budget(), files=TRIAL)
    for amount in (600, 600, 300):
        pay(client, amount)
    was = "deny (not enforced)"
    assert agent.replay(budget()) == {(was, "deny"): 1, (was, "allow"): 1}


def test_replay_in_audit_mode_counts_what_was_stopped(agent):
    client = agent(budget())
    for amount in (600, 600, 300):
        pay(client, amount)
    now = "deny (not enforced)"
    assert agent.replay(budget(), files=TRIAL) == {("deny", now): 1, ("allow", now): 1}


def test_replay_judges_an_approved_call_again(gateway, agent):
    asks = '@approver("operator") ' + approve('resource.name == "pay"')
    client = agent(ALLOW_ALL + asks)
    for approval in [pay(client, amount).denial["approval_id"] for amount in (600, 700)]:
        gateway.api("POST", f"/approvals/{approval}/approve")
    assert not any(pay(client, amount).denial for amount in (600, 700))
    assert agent.replay(budget() + asks) == {("approval", "deny"): 1}
    assert agent.replay(budget(1300) + asks) == {}
    assert agent.replay(budget(1300)) == {("approval", "allow"): 2}


@pytest.mark.parametrize("era", ERAS)
def test_replay_counts_a_call_of_several_rounds_once(agent, era):
    client = agent(era=era)
    call_to_end(client, "pay_and_ask", {"amount": 600, "questions": [FORM, FORM]})
    pay(client, 400)
    pay(client, 1)
    assert agent.replay(budget()) == {("allow", "deny"): 1}


def test_replay_does_not_take_a_new_call_for_the_next_round_of_an_abandoned_one(agent):
    client = agent()
    for _ in range(2):
        client.call("pay_and_ask", {"amount": 600, "questions": [FORM]})
    assert agent.replay(budget()) == {("allow", "deny"): 1}


def test_replay_recounts_a_tracker_whose_track_rule_reads_a_changed_one(agent):
    def rules(marking):
        return (
            ALLOW_ALL
            + track('@track("marks")', f'resource.name == "{marking}"')
            + track('@track("later")', 'resource.name == "pay" && context.past.marks.count > 0')
            + forbid('resource.name == "pay" && context.past.later.count > 0')
        )

    client = agent(rules("get"))
    client.call("refund")
    assert not any(pay(client, 1).denial for _ in range(2))
    assert agent.replay(rules("refund")) == {("allow", "deny"): 1}

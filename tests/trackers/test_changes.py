"""What `policy diff` says of a tracker, and what a replay works out from the log."""

import json
from collections import Counter

import pytest

from gateway import clock
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique
from tests.policy.support import forbid, track
from tests.trackers.support import PAY, SPENT, budget, pay
from tests.workbench.test_widening import diff

PROFILES = {"entities/profiles.yaml": "open: {record_arguments: true}"}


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
    assert diff(old, new).widened
    assert not diff(new, old).widened


@pytest.mark.parametrize(
    "change", [('"user"', '"gateway"'), ('"amount"', '"total"'), ("@per", '@on("success") @per')]
)
def test_starting_afresh_widens(change):
    found = diff(budget(), budget(annotations=SPENT.replace(*change)))
    assert found.widened
    assert "so it starts afresh" in str(found.causes)


def test_to_remember_more_widens_a_prerequisite():
    assert diff(look_up(), look_up(counted="true")).widened
    assert diff(look_up("1h"), look_up("2h")).widened


def test_the_same_window_in_other_words_is_no_change():
    assert not diff(budget(), budget(annotations=SPENT.replace("24h", "1d"))).causes


@pytest.fixture(scope="module")
def bank(gateway, make_server):
    tools = PAY, tool("get", "give"), tool("refund")
    return gateway.add_server(make_server(*tools), name="bank")


@pytest.fixture
def agent(gateway, bank):
    """`agent(rules, profile)` is a client under those rules. `agent.replay` covers it alone."""
    name, began = unique("agent"), clock.timestamp()

    def start(rules=ALLOW_ALL, profile="open"):
        gateway.apply_policy(rules, PROFILES)
        return gateway.create_sandbox(bank, name=name, user=name, profile=profile).client()

    def replay(rules, since=began):
        body = {"files": {"policies/test.cedar": rules} | PROFILES, "since": since}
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

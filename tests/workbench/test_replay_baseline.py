"""A replay compares with the revision in force, whichever revision decided each record."""

import json

import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.policy.support import forbid, track


def limit(name, argument):
    test = f"context.args has {argument} && context.args.{argument} > 100"
    return f'@id("{name}") ' + forbid(f'resource.name == "pay" && {test}')


NO_WIPE = '@id("no-wipe") @reason("no") ' + forbid('resource.name == "wipe"')
RATE = track('@track("reads") @per("sandbox")', 'resource.name == "read"') + forbid(
    'resource.name == "read" && context.past.reads.count >= 1'
)
IN_FORCE = ALLOW_ALL + NO_WIPE + limit("cap", "amount") + RATE


@pytest.fixture(scope="module")
def replay(gateway, make_server):
    """All calls but the last were allowed by an older revision."""
    gateway.apply_policy(ALLOW_ALL)
    gateway.add_server(make_server(tool("pay"), tool("wipe"), tool("read")), name="shop")
    client = gateway.create_sandbox("shop").client()
    client.call("pay", {"amount": 5, "tip": 1})
    for name in ("wipe", "read", "read"):
        client.call(name)
    gateway.apply_policy(IN_FORCE)
    assert not client.call("read").result.get("isError")

    def run(rules):
        body = {"files": {"policies/test.cedar": rules}, "since": "1d"}
        response = gateway.admin.post("/policy/replay", json=body).raise_for_status()
        return json.loads(response.text.splitlines()[-1])["result"]

    return run


def rows(found):
    return {(one["tool"], one["before"], one["after"], one["rule"]) for one in found["groups"]}


def test_a_new_reason_changes_no_call(replay):
    found = replay(IN_FORCE.replace('"no"', '"never"'))
    assert (found["changed"], found["unknown"], found["groups"]) == (0, 0, [])


def test_only_calls_are_counted_as_calls(replay):
    found = replay(IN_FORCE + '@id("closed") ' + forbid(action="register"))
    assert (found["calls"], found["others"]) == (5, 1)
    assert rows(found) == {("shop/register", "allow", "deny", "closed")}


def test_a_new_forbids_rows_name_it(replay):
    assert rows(replay(IN_FORCE + limit("tips", "tip"))) == {
        ("shop/pay", "unknown", "unknown", "tips")
    }
    sure = '@id("no-pay") ' + forbid('["pay", "wipe"].contains(resource.name)')
    assert rows(replay(IN_FORCE + sure)) == {("shop/pay", "unknown", "deny", "no-pay")}


def test_a_rule_on_an_argument_that_was_not_sent_changes_no_call(replay):
    assert rows(replay(IN_FORCE + limit("fees", "fee"))) == set()


def test_going_back_to_an_older_rule_is_a_change(replay):
    found = replay(IN_FORCE.replace(NO_WIPE, ""))
    assert [row[:3] for row in rows(found)] == [("shop/wipe", "deny", "allow")]
    assert found["widened"] == 1

"""Searching, paging and counting, against plain Python over the same records."""

import itertools
import random
from datetime import UTC, datetime, timedelta

import pytest

from gateway import clock
from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.verify import Verdict
from gateway.reporting import report
from gateway.reporting.activity import over_time
from gateway.reporting.paging import page
from tests.harness.databases import only_sqlite
from tests.reporting.support import append, call

VALUES = {
    "sandbox": ["a", "b", "c"],
    "user": ["ann", "bob"],
    "server": ["s", "s2"],
    "tool": ["t", "t/u", "%"],
    "decision": ["ALLOW", "DENY"],
    "type": ["tool_invocation", "prompt"],
}
START = datetime(2026, 3, 1, tzinfo=UTC)


def record_of(sandbox, user, server, tool, decision, type):
    return call(decision, server, tool, type, sandbox=sandbox, username=user)


def test_every_combination_of_filters_pages_both_ways(store, monkeypatch):
    monkeypatch.setattr(queries, "_PAGE", 20)  # Shorter ranges are read without the indexes.
    chance = random.Random(1)
    facts = [{name: chance.choice(some) for name, some in VALUES.items()} for _ in range(300)]
    append(store, [record_of(**one) for one in facts])
    subsets = (names for n in range(7) for names in itertools.combinations(VALUES, n))
    with store.database.reading() as connection:
        for names in subsets:
            wanted = {name: chance.choice(VALUES[name]) for name in names}
            expected = [n for n, one in enumerate(facts, 1) if wanted.items() <= one.items()]
            filters, size = Filters(**wanted), len(expected) // 3 + 1

            pages = [page(connection, filters, size)]
            while pages[0].older:
                pages.insert(0, page(connection, filters, size, before=pages[0].older))
            assert [entry["seq"] for one in pages for entry in one.records] == expected
            pages = pages[:1]
            while pages[-1].newer:
                pages.append(page(connection, filters, size, after=pages[-1].newer))
            assert [entry["seq"] for one in pages for entry in one.records] == expected
            assert all(one.older for one in pages[1:])


@only_sqlite
def test_common_values_that_never_meet_cost_no_more_in_a_longer_log(store):
    def steps():
        counted = []
        with store.database.reading() as connection:
            driver = connection.connection.driver_connection
            driver.set_progress_handler(lambda: counted.append(1), 10)
            for other in ({"user": "bob"}, {"server": "s2"}, {"decision": "deny"}):
                assert page(connection, Filters(sandbox="a", **other)).records == []
            assert page(connection, Filters(server="s", decision="deny")).records == []
            driver.set_progress_handler(None, 0)
        return len(counted)

    def grow(pairs):
        for _ in range(pairs // 1500):
            one, other = call(sandbox="a"), call("DENY", "s2", sandbox="b", username="bob")
            append(store, [one, other] * 1500)

    grow(1500)
    short = steps()
    grow(4500)
    assert steps() <= short * 1.2


@pytest.mark.parametrize("action_type", queries.CALLS)
def test_a_call_that_was_let_through_and_never_ended_is_unknown(store, action_type):
    through = [
        call("ALLOW", action_type=action_type),
        call("APPROVAL_ALLOW", action_type=action_type),
        call("DENY", action_type=action_type, enforcement_mode="audit"),
    ]
    append(store, [*through, call("DENY"), call("APPROVAL_REQUIRED")])
    with store.database.reading() as connection:
        ended = page(connection, Filters()).outcomes
    assert ended == {entry["audit_event_id"]: "unknown" for entry in through}


@pytest.mark.parametrize("hours", [0.5, 4, 24, 24 * 7, 24 * 400])
def test_calls_are_counted_in_their_buckets(store, hours):
    chance, span = random.Random(2), timedelta(hours=hours)
    since = START + timedelta(seconds=100)
    moments = sorted(since + span * chance.uniform(-0.2, 1.2) for _ in range(200))
    made = [(one, chance.choice(["ALLOW", "DENY", "APPROVAL_REQUIRED"])) for one in moments]
    append(store, [call(decision, timestamp=clock.timestamp(one)) for one, decision in made])
    with store.database.reading() as connection:
        activity = over_time(connection, since, since + span)
        assert over_time(connection, since, since + span, Filters(user="bob")).calls == 0

    inside = [(one, decision) for one, decision in made if since <= one < since + span]
    assert activity.calls == len(inside)
    assert len(activity.buckets) <= 61
    for bucket in activity.buckets:
        here = [word for one, word in inside if bucket.start <= one < bucket.start + activity.step]
        counts = (len(here), here.count("DENY"), here.count("APPROVAL_REQUIRED"))
        assert (bucket.calls, bucket.denials, bucket.held) == counts


def test_a_report_is_bounded_and_says_what_it_leaves_out(store):
    old = clock.timestamp(clock.now() - timedelta(hours=1))
    append(store, [call("DENY", tool=f"{n}{'x' * 2000}", timestamp=old) for n in range(1100)])
    with store.database.reading() as connection:
        html = report.render(connection, Filters(), Verdict(False, "record 7 was edited"))
    assert len(html) < 200_000
    assert "100 newest of 1,100; 1,000 are left out" in html
    assert "100 busiest of 1,100" in html
    assert "FAILED verification" in html
    assert "record 7 was edited" in html

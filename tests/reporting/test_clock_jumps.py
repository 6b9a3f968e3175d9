"""A record is in a period if its timestamp is, wherever a wrong clock has left it in the log."""

import asyncio
import json
import random
from datetime import timedelta

import pytest

from gateway import clock
from gateway.audit.pruning import RecordRange
from gateway.audit.queries import Filters
from gateway.audit.verify import Verdict, verify_lines
from gateway.reporting import exports, report
from gateway.reporting.paging import page
from gateway.store.tables import BLOCK_BITS
from tests.audit.support import Store
from tests.harness.databases import only_sqlite
from tests.harness.gateway import ALLOW_ALL, ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.reporting.support import append, call

BLOCK = 1 << BLOCK_BITS
NOW = clock.now()


def ago(**time):
    return clock.timestamp(NOW - timedelta(**time))


@pytest.fixture(scope="module")
def jumbled(tmp_path_factory):
    """A call a minute for nine days. Some are stamped a day back, or a year back or ahead."""
    store, chance, count = (
        Store(tmp_path_factory.mktemp("jumbled")),
        random.Random(3),
        3 * BLOCK + 9,
    )
    jumps = {5: -365, BLOCK - 1: 1, BLOCK: -365, 2 * BLOCK + 7: 1, count - 20: 365, count: 1}
    calls = [
        call(
            tool=chance.choice("ab"),
            timestamp=ago(minutes=count + 1 - seq, days=jumps.get(seq, 0)),
        )
        for seq in range(1, count + 1)
    ]
    append(store, calls)
    asyncio.run(store.log.checkpoint())
    yield store, [entry | {"seq": seq} for seq, entry in enumerate(calls, 1)]
    store.database.close()


@pytest.mark.parametrize("tool", [None, "a"])
@pytest.mark.parametrize(
    "period",
    [
        {"since": ago(hours=1)},
        {"until": ago(days=8)},
        {"since": ago(days=1, minutes=2), "until": ago(days=1)},
        {"since": ago(days=7), "until": ago(days=5)},
        {"since": ago(days=200), "until": ago(days=100)},
    ],
)
def test_searches_exports_and_reports_find_exactly_the_periods_records(jumbled, period, tool):
    (store, calls), filters = jumbled, Filters(tool=tool, **period)
    expected = [
        entry["seq"]
        for entry in calls
        if period.get("since", "0") <= entry["timestamp"] < period.get("until", "9")
        and tool in (None, entry["tool_invocation"]["tool"])
    ]

    def exported(connection, form):
        made = exports.export(store.database, connection, filters, form, len(calls) + 1)
        lines = "".join(made.chunks).splitlines()
        assert len(lines) == made.lines
        return lines

    with store.database.reading() as connection:
        size = len(expected) // 3 + 1
        back, forth = [page(connection, filters, size)], [page(connection, filters, size, after=0)]
        while back[0].older:
            back.insert(0, page(connection, filters, size, before=back[0].older))
        while forth[-1].newer:
            forth.append(page(connection, filters, size, after=forth[-1].newer))
        for pages in (back, forth):
            assert [entry["seq"] for one in pages for entry in one.records] == expected

        events = (json.loads(line)["metadata"]["sequence"] for line in exported(connection, "ocsf"))
        assert [seq for seq in events if seq <= len(calls)] == expected
        if expected and not tool:
            proof = verify_lines(map(str.encode, exported(connection, "jsonl")), store.public)
            assert (proof.ok, proof.first_seq) == (True, expected[0])
            assert proof.last_seq >= expected[-1]
        html = report.render(connection, filters, Verdict(True, ""))
        assert not expected or f">{len(expected):,}<" in html


@only_sqlite
def test_a_record_far_from_its_period_does_not_make_a_search_read_all_between(jumbled):
    def steps(**filters):
        counted = []
        with jumbled[0].database.reading() as connection:
            driver = connection.connection.driver_connection
            driver.set_progress_handler(lambda: counted.append(1), 1)
            found = page(connection, Filters(**filters)).records
            driver.set_progress_handler(None, 0)
        return len(found), len(counted)

    found, taken = steps(until=ago(days=8.5))
    assert found == 57  # The first 57 but for one stamped ahead, and one near the end.
    assert taken < BLOCK


def test_a_prune_passes_a_future_record_and_keeps_those_before_a_backdated_one(store, monkeypatch):
    def write(**time):
        monkeypatch.setattr(clock, "now", lambda: NOW - timedelta(**time))
        append(store, [call()])
        asyncio.run(store.log.checkpoint())
        monkeypatch.undo()

    def plan(before):
        pruning = store.evidence.pruning
        return asyncio.run(pruning.plan(before)), asyncio.run(pruning.blocked_by(before))

    for days in (100, -365, 95, -365, 2):
        write(days=days)
    assert plan("90d") == (RecordRange(1, 6), None)
    write(days=3650)
    assert plan("90d") == (RecordRange(1, 6), 9)
    assert plan("1d") == (RecordRange(1, 12), None)


def test_a_replay_counts_the_periods_calls_and_a_blocked_prune_warns(
    make_gateway, make_server, tmp_path
):
    gateway = make_gateway().start()
    gateway.apply_policy(ALLOW_ALL)
    gateway.create_sandbox(gateway.add_server(make_server(tool("echo")))).client().call("echo")
    (real,) = gateway.records("tool_invocation")
    again = {key: real[key] for key in real.keys() - {"seq", "prev_hash"}}
    store = Store(gateway.home.path)
    times = ago(days=-365), ago(days=9), ago(days=6), ago(days=30), ago(minutes=1)
    append(store, [again | {"timestamp": time} for time in times])
    store.database.close()

    body = {"files": {"policies/none.cedar": ALLOW_REGISTER}, "since": "7d"}
    *_, end = gateway.admin.post("/policy/replay", json=body).text.splitlines()
    assert json.loads(end)["result"]["changed"] == 4
    done = gateway.cli("audit", "prune", "--before", "7d", "--archive", tmp_path / "old")
    assert "since they follow record 1, which is newer" in done.stderr

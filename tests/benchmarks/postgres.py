"""Calls a second on PostgreSQL, and the most that any number of replicas could record."""

import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from gateway.audit import records
from gateway.audit.chain import Chain
from gateway.keys import Keys
from gateway.store.database import Database
from tests.benchmarks import rigs
from tests.benchmarks.rigs import Row
from tests.harness.databases import sql
from tests.harness.postgres import Postgres

_ADDED_BY_THE_CHAIN = ("schema_version", "seq", "prev_hash", "timestamp", "hostname")
_BATCHES = (1, 16, 256)


def postgres():
    with closing(Postgres(syncs=True)) as server, ExitStack() as running:
        url = server.new_database()
        first = running.enter_context(rigs.running_gateway(database_url=url, **rigs.ANY_RATE))
        settings = {"database_url": url, "keys_dir": first.home.keys, **rigs.ANY_RATE}
        (first.home.keys / "owner-token").write_text(first.owner_token)
        second = running.enter_context(rigs.new_gateway(**settings)).start(cold=True)
        name = rigs.add_echo(first, rigs.echo_command())
        replicas = [rigs.endpoint_of(gateway, name) for gateway in (first, second)]
        sqlite = running.enter_context(rigs.cedargate())
        yield from _rates(replicas, sqlite)
        yield _disk(url)
        yield from _ceiling(first, url)


def _rates(replicas, sqlite):
    def rate(*endpoints):
        """Two clients of 16 connections, whether they share a gateway or have one each."""
        with ThreadPoolExecutor() as pool:
            reports = pool.map(lambda one: rigs.load(one, 16, seconds=3 * rigs.SECONDS), endpoints)
        return sum(report["calls_per_s"] for report in reports)

    first, second = replicas
    turns = [(rate(sqlite, sqlite), rate(first, first), rate(first, second)) for _ in range(5)]
    base, one, two = map(statistics.median, zip(*turns, strict=True))
    yield Row("one replica, against SQLite", f"{one:,.0f} and {base:,.0f} calls/s", one / base)
    yield Row("two replicas, against one", f"{two:,.0f} and {one:,.0f} calls/s", two / one)
    ours, base = (one["p50_ms"] for one in rigs.in_turns([first, sqlite], 1))
    figures = f"{ours:.2f} and {base:.2f} ms"
    yield Row("median at 1 connection, against SQLite", figures, ours / base)


def _disk(url):
    [(size, calls)] = sql(
        url,
        "SELECT pg_total_relation_size('audit_records'), count(*) FROM audit_records "
        "WHERE action_type = 'tool_invocation'",
    )
    return Row("disk for a call's two records", f"{calls:,} calls", size / calls / 1000, unit=" KB")


def _ceiling(gateway, url):
    """Replicas append in turn. So each commit's time, with nothing else running, is the limit."""
    call = [_as_new(gateway, kind) for kind in ("tool_invocation", "tool_execution")]
    chain = Chain(Keys(gateway.home.keys))

    def seconds(calls):
        entries = [
            one | {"audit_event_id": records.new_event_id()} for _ in range(calls) for one in call
        ]
        began = time.perf_counter()
        with database.backend.engine.begin() as connection:
            database.backend.begin_writing(connection)
            chain.append(connection, chain.head(connection, lock=True), entries)
        return time.perf_counter() - began

    with closing(Database(url, 10)) as database:
        for calls in _BATCHES:
            taken = statistics.mean(seconds(calls) for _ in range(200))
            work = f"the chain's ceiling, with {calls} to a commit"
            yield Row(work, f"{taken * 1000:.2f} ms a commit", calls / taken, unit=" calls/s")
    assert gateway.api("POST", "/audit/verify")["ok"]


def _as_new(gateway, kind):
    [entry] = gateway.api("GET", "/audit/records", type=kind, limit=1)["records"]
    return {key: value for key, value in entry.items() if key not in _ADDED_BY_THE_CHAIN}

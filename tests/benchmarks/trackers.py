"""What a tracker costs a call, and whether that grows with the calls that it has counted."""

from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from decimal import Decimal

from gateway import clock
from gateway.keys import Keys
from gateway.policy.compile.trackers import Tracker
from gateway.policy.trackers.tally import Tallies, Tally, Values
from gateway.store.database import Database
from gateway.trackers.store import TallyStore
from tests.benchmarks import rigs
from tests.benchmarks.speed import rates

_AMOUNTS = 1000
_SPLIT = 7
_DAY = 24 * 3600 * 1000
_BUDGET = Tracker("spent", "user", _DAY, ("amount",))
_ON_ECHO = '(principal, action == MCP::Action::"{}", resource == MCP::Tool::"echo")'
_TRACK = '@track("spent") @per("user") @within("24h") @value("amount") permit '
_TRACK += _ON_ECHO.format("track") + ";"
_LIMITS = {
    "budget": "context.past.spent.sum + context.args.amount > 1000000000000",
    "rate": "context.past.spent.count >= 1000000000",
    "limit on different values": "!context.past.spent.seen && context.past.spent.distinct > 9000",
}


def trackers():
    with ExitStack() as running:
        plain = running.enter_context(_gateway())
        for name, limit in _LIMITS.items():
            with _gateway(limit, 1000) as tracked:
                found = rigs.in_turns([tracked, plain], 16, split=_SPLIT)
            yield rates(f"calls under a {name}", *found, "no tracker", 0.7)
        few, many = (
            running.enter_context(_gateway(_LIMITS["budget"], calls)) for calls in (1000, 10**6)
        )
        found = rigs.in_turns([many, few], 16, split=_SPLIT)
        yield rates("calls under a budget that has counted 1,000,000", *found, "1,000", 0.95)


@contextmanager
def _gateway(limit=None, earlier_calls=0):
    with rigs.running_gateway() as gateway:
        if limit:
            forbid = f"forbid {_ON_ECHO.format('invokeTool')} when {{ {limit} }};"
            gateway.apply_policy("\n".join([rigs.policy(10), _TRACK, forbid]))
        endpoint = rigs.endpoint_of(gateway, rigs.add_echo(gateway, rigs.echo_command()))
        if earlier_calls:
            _count_earlier(gateway, earlier_calls)
        yield replace(endpoint, flags={"amounts": _AMOUNTS})
        if limit:
            (figures,) = gateway.api("GET", "/trackers")["figures"]
            assert figures["count"] > earlier_calls + 100, "the load was not counted"


def _count_earlier(gateway, calls):
    """By the gateway's own code, but not over HTTP, so that they can be spread over the window."""
    (sandbox,) = gateway.api("GET", "/sandboxes")["sandboxes"]
    owner, start = f"user:{sandbox['created_by']}", clock.milliseconds() - _DAY * 95 // 100
    tallies, digests = Tallies(), [f"earlier-{n}" for n in range(min(calls, 5000))]
    for n in range(calls):
        values = Values(Decimal(n % _AMOUNTS), frozenset([digests[n % len(digests)]]))
        tallies.count(_BUDGET, owner, start + n * (_DAY * 95 // 100) // calls, values)
    key, store = (_BUDGET.id, owner), TallyStore(Keys(gateway.home.keys))
    tally = tallies.load(key, digests)
    database = Database(gateway.database, 10)
    with closing(database), database.backend.engine.begin() as connection:
        store.save(connection, key, _DAY, Tally(), tally)
    assert gateway.api("GET", "/trackers")["figures"][0]["count"] == calls

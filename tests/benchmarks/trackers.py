"""What a tracker costs a call, and whether that grows with the calls that it has counted."""

from contextlib import ExitStack, closing, contextmanager
from decimal import Decimal

from gateway import clock
from gateway.keys import Keys
from gateway.policy.compile.trackers import Tracker
from gateway.policy.trackers.tally import Tallies, Tally, Values
from gateway.store.database import Database
from gateway.trackers.store import TallyStore
from tests.benchmarks import rigs
from tests.benchmarks.rigs import rates

_AMOUNTS = 1000
_DAY = 24 * 3600 * 1000
_BUDGET = Tracker("spent", "user", _DAY, ("amount",))
_LIMITS = {
    "budget": rigs.OVER_BUDGET,
    "rate": "context.past.spent.count >= 1000000000",
    "limit on different values": "!context.past.spent.seen && context.past.spent.distinct > 9000",
}


def trackers():
    with ExitStack() as running:
        plain = running.enter_context(_gateway())
        for name, limit in _LIMITS.items():
            with _gateway(limit, 1000) as tracked:
                found = rigs.in_turns([tracked, plain], 16)
            yield rates(f"calls under a {name}", *found, "no tracker", 0.7)
        few, many = (
            running.enter_context(_gateway(_LIMITS["budget"], calls)) for calls in (1000, 10**6)
        )
        found = rigs.in_turns([many, few], 16, turns=2 * rigs.TURNS)
        yield rates("calls under a budget that has counted 1,000,000", *found, "1,000", 0.95)


@contextmanager
def _gateway(limit=None, earlier_calls=0):
    with rigs.running_gateway(**rigs.ANY_RATE) as gateway:
        if limit:
            gateway.apply_policy(rigs.policy(10) + rigs.tracking(limit))
        name = rigs.add_echo(gateway, rigs.echo_command())
        endpoint = rigs.endpoint_of(gateway, name, amounts=_AMOUNTS)
        if earlier_calls:
            _count_earlier(gateway, earlier_calls)
        yield endpoint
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

"""What one tracker remembers of one owner's calls. Times are milliseconds since the epoch.

Calls are added up in buckets that each span 1% of the window, so a tally has about a hundred at
most, however many calls it has counted. Each value is counted in the bucket that saw it last.
"""

from collections.abc import Collection
from decimal import MAX_PREC, Context, Decimal

from msgspec import Struct, structs

from gateway.policy.compile.trackers import Tracker

FIGURES = {"count": "Long", "sum": "Long", "distinct": "Long", "seen": "Bool"}  # With Cedar types.
EXACT = Context(prec=MAX_PREC)
_BUCKETS_IN_A_WINDOW = 100

Key = tuple[str, str]  # A tracker's id, and an owner.


class Values(Struct, frozen=True):
    """What one call gives a tracker: the sum of its values, and a digest of each."""

    sum: Decimal = Decimal(0)
    digests: frozenset[str] = frozenset()


class Figures(Struct, frozen=True):
    """What a rule reads as `context.past.NAME`. Its field names are in sealed states."""

    count: int = 0
    sum: Decimal = Decimal(0)
    distinct: int = 0
    seen: bool = False
    oldest_leaves: int | None = None  # When the first of the calls leaves the window.

    def __add__(self, other: "Figures") -> "Figures":
        total, distinct = EXACT.add(self.sum, other.sum), self.distinct + other.distinct
        seen, leaves = self.seen or other.seen, self.oldest_leaves
        return Figures(self.count + other.count, total, distinct, seen, leaves)


class Bucket(Struct, frozen=True, array_like=True):
    """Calls that leave the window together. This is how the database holds them."""

    start: int  # The time of the first. It identifies the bucket.
    time: int  # The window is measured from here.
    count: int = 0
    sum: Decimal = Decimal(0)
    distinct: int = 0


class Tally(Struct, frozen=True):
    """The buckets, oldest first, with their totals."""

    buckets: tuple[Bucket, ...] = ()
    count: int = 0
    sum: Decimal = Decimal(0)
    distinct: int = 0
    # For the values of the call in hand, the start of the bucket that saw each last.
    sightings: dict[str, int] = {}

    @classmethod
    def of(cls, buckets: tuple[Bucket, ...]) -> "Tally":
        count, total, distinct = 0, Decimal(0), 0
        for bucket in buckets:
            count, distinct = count + bucket.count, distinct + bucket.distinct
            total = EXACT.add(total, bucket.sum)
        return cls(buckets, count, total, distinct)

    def at(self, now: int, window: int | None) -> "Tally":
        """Without the calls that have left the window."""
        count, total, distinct, gone = self.count, self.sum, self.distinct, 0
        for bucket in self.buckets:
            if window is None or bucket.time + window > now:
                break
            count, distinct, gone = count - bucket.count, distinct - bucket.distinct, gone + 1
            total = EXACT.subtract(total, bucket.sum)
        return Tally(self.buckets[gone:], count, total, distinct, self.sightings) if gone else self

    def figures(self, window: int | None, digests: Collection[str] = ()) -> Figures:
        seen = bool(digests) and not self.unseen(digests)
        return Figures(self.count, self.sum, self.distinct, seen, self.leaves(0, window))

    def leaves(self, position: int, window: int | None) -> int | None:
        """When a bucket leaves the window."""
        return self.buckets[position].time + window if window and self.buckets else None

    def unseen(self, digests: Collection[str]) -> set[str]:
        if not self.buckets:
            return set(digests)
        return {one for one in digests if self.sightings.get(one, -1) < self.buckets[0].start}

    def is_full(self, values: Values, limit: int) -> bool:
        """Whether a call with these values would take it past a limit on different values."""
        room = max(0, limit - self.distinct)
        return len(values.digests) > room and len(self.unseen(values.digests)) > room

    def with_call(self, tracker: Tracker, now: int, values: Values) -> "Tally":
        buckets, new = list(self.buckets), self.unseen(values.digests)
        # If the clock has jumped back, a call that took its time would leave too early.
        now = max(now, buckets[-1].time) if buckets else now
        span = tracker.window and tracker.window // _BUCKETS_IN_A_WINDOW
        if not buckets or (span and now >= buckets[-1].start + span):
            buckets.append(Bucket(now, now))
        last = buckets[-1]
        earlier = [self.sightings[one] for one in values.digests - new]
        if moved := [start for start in earlier if start != last.start]:
            positions = {bucket.start: position for position, bucket in enumerate(buckets)}
            for at in (positions[start] for start in moved if start in positions):
                buckets[at] = structs.replace(buckets[at], distinct=buckets[at].distinct - 1)
        buckets[-1] = Bucket(
            last.start,
            # Either way errs on the safe side: a limit lasts longer, and a prerequisite less long.
            last.start if tracker.on == "success" else now,
            last.count + 1,
            EXACT.add(last.sum, values.sum),
            last.distinct + len(new) + len(moved),
        )
        total, sightings = (
            EXACT.add(self.sum, values.sum),
            dict.fromkeys(values.digests, last.start),
        )
        return Tally(tuple(buckets), self.count + 1, total, self.distinct + len(new), sightings)


def plain_number(number: Decimal) -> int | float:
    """As JSON has it."""
    return int(number) if number == int(number) else float(number)


class Tallies:
    """Tallies in memory."""

    def __init__(self) -> None:
        self._tallies: dict[Key, Tally] = {}
        self._sightings: dict[tuple[Key, str], int] = {}

    def load(self, key: Key, digests: Collection[str] = ()) -> Tally:
        known = {one: at for one in digests if (at := self._sightings.get((key, one))) is not None}
        return structs.replace(self._tallies.get(key) or Tally(), sightings=known)

    def save(self, key: Key, tally: Tally) -> None:
        self._tallies[key] = structs.replace(tally, sightings={})
        for digest, start in tally.sightings.items():
            self._sightings[key, digest] = start

    def figures(self, tracker: Tracker, owner: str, now: int, values: Values) -> Figures:
        tally = self.load((tracker.id, owner), values.digests).at(now, tracker.window)
        return tally.figures(tracker.window, values.digests)

    def count(self, tracker: Tracker, owner: str, now: int, values: Values) -> None:
        tally = self.load(key := (tracker.id, owner), values.digests).at(now, tracker.window)
        self.save(key, tally.with_call(tracker, now, values))

    def reset(self, tracker: Tracker, owners: Collection[str] | None) -> None:
        """With None, for every owner."""

        def stays(key: Key) -> bool:
            return key[0] != tracker.id or (owners is not None and key[1] not in owners)

        self._tallies = {key: one for key, one in self._tallies.items() if stays(key)}
        self._sightings = {key: one for key, one in self._sightings.items() if stays(key[0])}

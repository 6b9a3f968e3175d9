"""Calls and denials over time. templates/activity.html draws them."""

import asyncio
import time
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, case, func, select

from gateway import clock
from gateway.audit.queries import CALLS, DENIED, HELD, UNENFORCED, Filters
from gateway.reporting.threads import read_apart
from gateway.store.database import Database
from gateway.store.tables import audit_records

_MAX_BUCKETS = 60
_REUSE_FACTOR = 100
_MINUTE, _HOUR, _DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
_STEPS = (
    *(_MINUTE * n for n in (1, 5, 15, 30)),
    *(_HOUR * n for n in (1, 3, 6, 12)),
)
_EPOCH = datetime(1, 1, 1, tzinfo=UTC)
_BLANK_TIME = "0001-01-01T00:00Z"
_column = audit_records.c


@dataclass
class Bucket:
    """The counts of calls in one interval of the chart."""

    start: datetime
    calls: int = 0
    denials: int = 0
    held: int = 0  # They needed approval.
    unenforced: int = 0  # Audit mode let them run. They are not among the denials or the held.

    @property
    def allowed(self) -> int:
        return self.calls - self.denials - self.held - self.unenforced


@dataclass(frozen=True)
class Activity:
    """The counts of calls in a period, in total and by interval."""

    since: datetime
    until: datetime
    step: timedelta
    buckets: list[Bucket]
    calls: int
    denials: int
    held: int
    unenforced: int = 0

    @property
    def allowed(self) -> int:
        return self.calls - self.denials - self.held - self.unenforced

    @property
    def step_name(self) -> str:
        """Such as "hour" or "5 minutes"."""
        units = ((_DAY, "day"), (_HOUR, "hour"), (_MINUTE, "minute"))
        count, name = next((self.step // unit, name) for unit, name in units if self.step >= unit)
        return name if count == 1 else f"{count} {name}s"

    @property
    def scale(self) -> int:
        """The top of the chart's axis: a round, even number, so that the midpoint is whole."""
        peak = max(bucket.calls for bucket in self.buckets)
        unit: int = 10 ** (len(str(peak)) - 1)
        tops = (unit * tenths // 10 for tenths in (10, 15, 20, 30, 40, 60, 80, 100))
        return next(top for top in tops if top >= peak and top % 2 == 0)


def over_time(
    connection: Connection,
    since: datetime,
    until: datetime,
    filters: Filters | None = None,
    *,
    is_open_ended: bool = False,
) -> Activity:
    """At most 61 buckets, on round UTC times. The period replaces that of `filters`.

    If it is open-ended, calls that are stamped after `until` count in the last bucket.
    """
    span = max(until - since, timedelta(milliseconds=1))
    whole_days = _DAY * -(-span // (_DAY * _MAX_BUCKETS))
    step = next((step for step in _STEPS if span <= step * _MAX_BUCKETS), whole_days)
    start = since.astimezone(UTC) - (since - _EPOCH) % step
    buckets = [Bucket(start + step * n) for n in range(-((start - since - span) // step))]

    period = replace(
        filters or Filters(),
        since=clock.timestamp(since),
        until=None if is_open_ended else clock.timestamp(until),
    )
    # Truncating a timestamp's text rounds it down, the same way in every database.
    width = 16 if step < _HOUR else 13 if step < _DAY else 10
    moment = func.substr(_column.timestamp, 1, width).label("moment")
    counts = (
        select(moment, _column.decision, func.count(), func.count(case((UNENFORCED, 1))))
        .where(*period.conditions(connection), _column.action_type.in_(CALLS))
        .group_by("moment", _column.decision)
    )
    for text, decision, count, unenforced in connection.execute(counts):
        try:
            index = (datetime.fromisoformat(text + _BLANK_TIME[width:]) - start) // step
        except ValueError:  # The column was edited, which verification reports.
            continue
        bucket = buckets[min(index, len(buckets) - 1)]
        bucket.calls += count
        bucket.unenforced += unenforced
        bucket.denials += count - unenforced if decision in DENIED else 0
        bucket.held += count - unenforced if decision == HELD else 0
    return Activity(
        since,
        until,
        step,
        buckets,
        calls=sum(bucket.calls for bucket in buckets),
        denials=sum(bucket.denials for bucket in buckets),
        held=sum(bucket.held for bucket in buckets),
        unenforced=sum(bucket.unenforced for bucket in buckets),
    )


class RecentActivity:
    """The activity of a period up to now, for pages that ask for it every few seconds.

    A count reads every record of the period. So it is reused for many times as long as it took,
    which keeps a quiet gateway's chart fresh, and a busy gateway's database free.
    """

    def __init__(self, database: Database, period: timedelta) -> None:
        self._database = database
        self._period = period
        self._counting = asyncio.Lock()
        self._last: Activity | None = None
        self._fresh_until = 0.0

    async def get(self) -> Activity:
        async with self._counting:
            if self._last is None or time.monotonic() > self._fresh_until:
                self._last = await read_apart(self._database, self._count)
            return self._last

    def _count(self, connection: Connection) -> Activity:
        began, now = time.monotonic(), clock.now()
        activity = over_time(connection, now - self._period, now)
        self._fresh_until = began + (time.monotonic() - began) * _REUSE_FACTOR
        return activity

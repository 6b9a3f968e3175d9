"""Calls and denials over time. templates/activity.html draws them."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from sqlalchemy import Connection, func, select

from gateway import clock
from gateway.audit.queries import CALLS, DENIED, HELD, Filters
from gateway.store.tables import audit_records

_MAX_BUCKETS = 60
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

    @property
    def allowed(self) -> int:
        return self.calls - self.denials - self.held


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

    @property
    def allowed(self) -> int:
        return self.calls - self.denials - self.held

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
        select(moment, _column.decision, func.count())
        .where(*period.conditions(connection), _column.action_type.in_(CALLS))
        .group_by("moment", _column.decision)
    )
    for text, decision, count in connection.execute(counts):
        index = (datetime.fromisoformat(text + _BLANK_TIME[width:]) - start) // step
        bucket = buckets[min(index, len(buckets) - 1)]
        bucket.calls += count
        bucket.denials += count if decision in DENIED else 0
        bucket.held += count if decision == HELD else 0
    return Activity(
        since,
        until,
        step,
        buckets,
        calls=sum(bucket.calls for bucket in buckets),
        denials=sum(bucket.denials for bucket in buckets),
        held=sum(bucket.held for bucket in buckets),
    )

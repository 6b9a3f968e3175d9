"""Finds the records of a period, wherever in the log they are.

The log is in order of `seq`, but not of time: a clock can jump, and replicas' clocks differ. So the
index has the times within each block of records, and one seek tells whether a block has any in the
period.
"""

from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from gateway import clock
from gateway.store.tables import BLOCK_BITS, audit_block, audit_records

Span = tuple[int, int]  # The first and the last `seq`.

_column = audit_records.c


@dataclass(frozen=True)
class Period:
    """From one timestamp to just before another. Either end can be open."""

    since: str | None = None
    until: str | None = None

    @classmethod
    def parse(cls, since: str | None, until: str | None) -> "Period":
        """Each is a time, or a duration such as `7d`."""
        return cls(*(clock.timestamp(clock.parse_time(t)) if t else None for t in (since, until)))

    def conditions(self) -> list[ColumnElement[bool]]:
        since = [_column.timestamp >= self.since] if self.since else []
        return since + ([_column.timestamp < self.until] if self.until else [])

    def spans(self, connection: Connection, first: int, last: int) -> list[Span]:
        """The parts of a range that hold its records, in order. They can hold others too."""
        if first > last:
            return []
        if not (self.since or self.until):
            return [(first, last)]
        blocks = self._blocks(connection, first >> BLOCK_BITS, last >> BLOCK_BITS)
        starts = [block for block in sorted(blocks) if block - 1 not in blocks]
        ends = [block for block in sorted(blocks) if block + 1 not in blocks]
        edges = {block: self._span_in(connection, block) for block in {*starts, *ends}}
        spans = (
            (max(edges[start][0], first), min(edges[end][1], last))
            for start, end in zip(starts, ends, strict=True)
        )
        return [(low, high) for low, high in spans if low <= high]

    def _blocks(self, connection: Connection, first: int, last: int) -> set[int]:
        lowest = select(audit_block).order_by(audit_block).limit(1)
        start = lowest.where(audit_block >= first).scalar_subquery()
        every = select(start.label("block")).cte("blocks", recursive=True)
        following = lowest.where(audit_block > every.c.block).scalar_subquery()
        every = every.union_all(select(following).where(every.c.block < last))
        # With EXISTS, PostgreSQL may choose to read the whole table.
        earliest = select(_column.timestamp).where(audit_block == every.c.block, *self.conditions())
        found = earliest.order_by(_column.timestamp).limit(1).scalar_subquery()
        return set(connection.scalars(select(every.c.block).where(found.is_not(None))))

    def _span_in(self, connection: Connection, block: int) -> Span:
        seq = _column.seq + 0  # Or the database may walk the whole log in order, to the first one.
        query = select(func.min(seq), func.max(seq)).where(audit_block == block, *self.conditions())
        low, high = connection.execute(query).one()
        return low, high

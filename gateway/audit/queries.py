"""Reads the stored log: searches, and ranges for export."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, func, select

from gateway import clock
from gateway.audit import records
from gateway.errors import InvalidInput
from gateway.protocol import Json, decode
from gateway.store.database import Database
from gateway.store.tables import audit_records

_PAGE = 2000
_column = audit_records.c


@dataclass(frozen=True)
class Filters:
    sandbox: str | None = None
    user: str | None = None
    server: str | None = None
    tool: str | None = None
    decision: str | None = None
    since: str | None = None
    until: str | None = None
    from_seq: int | None = None
    to_seq: int | None = None

    def matches(self) -> list[ColumnElement[bool]]:
        """The conditions that pick records out of a range, which leaves no proof."""
        wanted = {
            "sandbox": self.sandbox,
            "username": self.user,
            "server": self.server,
            "tool": self.tool,
            "decision": self.decision and _decision_name(self.decision),
        }
        return [_column[name] == records.searchable(text) for name, text in wanted.items() if text]

    def seq_range(self, connection: Connection) -> tuple[int, int]:
        """Times become a range of `seq`, so that every search walks one index in order."""
        first = self.from_seq or 1
        last = connection.scalar(select(func.max(_column.seq))) or 0
        if self.to_seq is not None:
            last = min(last, self.to_seq)
        if self.since:
            first = max(first, _first_at(connection, self.since) or last + 1)
        if self.until and (beyond := _first_at(connection, self.until)):
            last = min(last, beyond - 1)
        return first, last


def search(connection: Connection, filters: Filters, limit: int, *, newest: bool) -> list[Json]:
    """The newest or the oldest matches, in order. Checkpoints are left out."""
    query = (
        select(_column.line)
        .where(_column.seq.between(*filters.seq_range(connection)), *filters.matches())
        .where(_column.action_type != "checkpoint")
        .order_by(_column.seq.desc() if newest else _column.seq)
        .limit(limit)
    )
    found = [decode(line) for line in connection.scalars(query)]
    return found[::-1] if newest else found


def outcomes(connection: Connection, event_ids: Iterable[str]) -> dict[str, str]:
    """The status that each of these decisions ended with. One that is missing is unknown."""
    query = select(_column.line).where(_column.parent_event_id.in_(list(event_ids)))
    children = map(decode, connection.scalars(query))
    return {
        child["parent_event_id"]: child[child["action_type"]]["status"]
        for child in children
        if child["category"] == "AUDIT_CATEGORY_EXECUTION"
    }


def export_range(connection: Connection, filters: Filters, checkpoint: int) -> tuple[int, int]:
    """The range to export. It runs on to the next checkpoint, so that it verifies on its own."""
    first, last = filters.seq_range(connection)
    last = min(last, checkpoint)
    if first > last or filters.matches():
        return first, last
    closing = select(_column.seq).where(_column.seq >= last, _column.action_type == "checkpoint")
    return first, connection.scalar(closing.order_by(_column.seq).limit(1)) or last


def pages(database: Database, filters: Filters, first: int, last: int) -> Iterator[list[str]]:
    """Stored lines, a page to a transaction, so that a slow reader holds nothing open."""
    while first <= last:
        with database.reading() as connection:
            rows = connection.execute(
                select(_column.seq, _column.line)
                .where(_column.seq.between(first, last), *filters.matches())
                .order_by(_column.seq)
                .limit(_PAGE)
            ).all()
        if not rows:
            return
        yield [row.line for row in rows]
        first = rows[-1].seq + 1


def _first_at(connection: Connection, time: str) -> int | None:
    query = select(_column.seq).where(_column.timestamp >= clock.timestamp(clock.parse_time(time)))
    seq: int | None = connection.scalar(query.order_by(_column.timestamp, _column.seq).limit(1))
    return seq


def _decision_name(text: str) -> str:
    name = text.strip().upper().replace("-", "_").removeprefix(records.DECISION_PREFIX)
    name = "APPROVAL_REQUIRED" if name == "APPROVAL" else name
    if name not in records.DECISIONS:
        known = ", ".join(decision.lower() for decision in records.DECISIONS)
        raise InvalidInput(f'"{text}" is not a decision; use one of {known}')
    return records.DECISION_PREFIX + name

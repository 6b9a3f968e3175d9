"""Reads the stored log: searches, and ranges for export."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import date, timedelta
from operator import itemgetter

from sqlalchemy import CTE, ColumnElement, Connection, bindparam, func, select

from gateway.audit import reading, records
from gateway.audit.columns import NAMED_IN_LINE, in_audit_mode, is_named_in_line
from gateway.audit.periods import Period, Span
from gateway.audit.reading import ROWS, Row
from gateway.audit.records import CALLS as CALLS
from gateway.audit.records import OUTCOMES as OUTCOMES
from gateway.errors import InvalidInput
from gateway.policy.content.detectors import ANY_DETECTOR
from gateway.protocol import Json
from gateway.store.database import Database
from gateway.store.tables import audit_records
from gateway.text import split_tool

ALLOWED = ("AUDIT_DECISION_ALLOW", "AUDIT_DECISION_APPROVAL_ALLOW")
DENIED = ("AUDIT_DECISION_DENY", "AUDIT_DECISION_APPROVAL_DENY")
HELD = "AUDIT_DECISION_APPROVAL_REQUIRED"

_PAGE = 2000
_column = audit_records.c
HAS_FINDINGS = _column.found.is_not(None)  # An index holds these records, in order.
# Audit mode let it through, though the policy would have denied it or asked for approval.
UNENFORCED = _column.decision.in_((*DENIED, HELD)) & in_audit_mode()
# As a filter, each of these also selects a person's answer to an approval.
_DECISIONS_LIKE = {"AUDIT_DECISION_ALLOW": ALLOWED, "AUDIT_DECISION_DENY": DENIED}


@dataclass(frozen=True)
class Filters:
    """Search filters on the log. A record must match all that are set."""

    sandbox: str | None = None
    user: str | None = None
    server: str | None = None
    tool: str | None = None
    decision: str | None = None
    type: str | None = None
    since: str | None = None
    until: str | None = None
    from_seq: int | None = None
    to_seq: int | None = None
    found: str | None = None  # A detector, or "any".
    hides_outcomes: bool = False  # For a list that shows each outcome in the row of its call.

    def wanted(self) -> dict[str, str]:
        """The value that is asked of each filtered column."""
        given = {
            "sandbox": self.sandbox,
            "username": self.user,
            "server": self.server,
            "tool": self.tool,
            "decision": self.decision and _decision_name(self.decision),
            "action_type": self.type and _identifier(self.type).lower(),
        }
        return {name: value for name, text in given.items() if (value := records.searchable(text))}

    def matches(self, *, by_kind: bool = False) -> list[ColumnElement[bool]]:
        """SQL conditions for the column filters. With any of these, an export is unverifiable.

        With `by_kind`, a prompt's or resource's name is not compared, since `kind` lacks it.
        """
        equal = [self._has(name, text, by_kind=by_kind) for name, text in self.wanted().items()]
        if not (detector := (self.found or "").strip().lower()):
            return equal
        if detector == ANY_DETECTOR:
            return [*equal, HAS_FINDINGS]
        names = " " + func.lower(_column.found, type_=_column.found.type) + " "
        is_named = names.contains(f" {records.searchable(detector)} ", autoescape=True)
        return [*equal, HAS_FINDINGS, is_named]

    def listed(self, *, by_kind: bool = False) -> list[ColumnElement[bool]]:
        """As `matches`, but also hiding checkpoints unless `type` is set."""
        hidden = ("checkpoint", *(OUTCOMES if self.hides_outcomes else ()))
        shown = [] if self.type else [_column.action_type.not_in(hidden)]
        return self.matches(by_kind=by_kind) + shown

    def period(self) -> Period:
        """A date as `until` includes that day."""
        return Period.parse(self.since, self.until and _after_day(self.until))

    def pinned(self) -> "Filters":
        """With times in place of durations such as `7d`, so that several queries agree."""
        period = self.period()
        return replace(self, since=period.since, until=period.until)

    def between(self, first: int, last: int) -> "Filters":
        """Narrowed to a range of `seq`."""
        last = last if self.to_seq is None else min(last, self.to_seq)
        return replace(self, from_seq=max(first, self.from_seq or 1), to_seq=last)

    def conditions(self, connection: Connection) -> list[ColumnElement[bool]]:
        in_range = _column.seq.between(*self.seq_range(connection))
        return [in_range, *self.period().conditions(), *self.listed()]

    def spans(self, connection: Connection) -> list[Span]:
        """The ranges of `seq` to look in. Unless a clock has jumped, there is at most one."""
        first = max(self.from_seq or 1, connection.scalar(select(func.min(_column.seq))) or 1)
        last = newest_seq(connection)
        if self.to_seq is not None:
            last = min(last, self.to_seq)
        return self.period().spans(connection, first, last)

    def seq_range(self, connection: Connection) -> tuple[int, int]:
        """One range of `seq` that holds all of the period. If empty, it starts after its end."""
        if spans := self.spans(connection):
            return spans[0][0], spans[-1][1]
        last = newest_seq(connection)
        return last + 1, last

    def _has(self, name: str, text: str, *, by_kind: bool) -> ColumnElement[bool]:
        if name == "decision":
            return _is_among(name, *_DECISIONS_LIKE.get(text, (text,)))
        if name == "tool":
            # `text` is cut to the column's width, which would be too short after a server's name.
            return _is_call_of(self.tool or text, by_kind=by_kind)
        return _is_among(name, text)


def newest_seq(connection: Connection) -> int:
    return connection.scalar(select(func.max(_column.seq))) or 0


def last_record(connection: Connection) -> Json | None:
    return next(iter(reading.shown(connection, ROWS.order_by(_column.seq.desc()).limit(1))), None)


def oldest(connection: Connection) -> Json:
    (first,) = reading.rows(connection, ROWS.order_by(_column.seq).limit(1))
    return first.record()


def search(connection: Connection, filters: Filters, limit: int, *, newest: bool) -> list[Json]:
    """The newest or the oldest matches, in order, with stand-ins for the unreadable ones."""
    filters = filters.pinned()
    spans, found = filters.spans(connection), list[Json]()
    in_order = ROWS.order_by(_column.seq.desc() if newest else _column.seq)
    for first, last in reversed(spans) if newest else spans:
        if (wanted := limit - len(found)) == 0:
            break
        if filters.wanted() and not filters.found and last - first > _PAGE:
            seqs = _by_kind(connection, filters, (first, last), wanted, newest)
            query = in_order.where(_column.seq.in_(seqs))
        else:
            query = in_order.where(_column.seq.between(first, last), *filters.listed())
            query = query.where(*filters.period().conditions()).limit(wanted)
        found += reading.shown(connection, query)
    return found[::-1] if newest else found


def kinds(who: Mapping[str, str]) -> CTE:
    """The distinct values of `kind` for a sandbox, a user or everyone, at one index seek each.

    The column `kind` joins a record's action type, decision, server and tool.
    """
    theirs = [_column[name] == text for name, text in who.items()]
    lowest = select(_column.kind).where(*theirs).order_by(_column.kind).limit(1)
    found = select(lowest.scalar_subquery().label("kind")).cte("kinds", recursive=True)
    following = lowest.where(_column.kind > found.c.kind).scalar_subquery()
    return found.union_all(select(following).where(found.c.kind.is_not(None)))


def _by_kind(
    connection: Connection, filters: Filters, span: tuple[int, int], limit: int, newest: bool
) -> list[int]:
    """The `seq` of the first matches, at a cost that grows with the number of kinds, not records.

    An index for each filter is not enough: two common values that never occur together would be
    scanned to the end. But either all records of a kind match or none does, so this tests the first
    record of each kind, and merges the kinds that match. Only in the kinds of prompts and resources
    must each record's name be compared.
    """
    who = {name: text for name, text in filters.wanted().items() if name in ("sandbox", "username")}
    in_order = (
        select(_column.seq)
        .where(*(_column[name] == text for name, text in who.items()))
        .where(_column.seq.between(bindparam("first"), bindparam("last")))
        .where(*filters.period().conditions())
        .order_by(_column.seq.desc() if newest else _column.seq)
    )
    every = kinds(who)
    first_of_kind = in_order.where(_column.kind == every.c.kind).limit(1).correlate(every)
    matching_kinds = (
        select(_column.kind, _column.seq, _column.tool)
        .select_from(every.join(audit_records, _column.seq == first_of_kind.scalar_subquery()))
        .where(*filters.listed(by_kind=True))
    )
    of_kind = in_order.where(_column.kind == bindparam("kind")).limit(limit)
    bounds = {"first": span[0], "last": span[1]}
    passed = sorted(connection.execute(matching_kinds, bounds), key=itemgetter(1), reverse=newest)
    of_kind_and_name = of_kind.where(*filters.matches())
    mixed = {kind for kind, _, tool in passed if filters.tool and tool is None}
    best = [seq for kind, seq, _ in passed if kind not in mixed][:limit]
    for kind, seq, _ in passed:
        if len(best) == limit:  # The page is full, so records beyond its last one cannot enter it.
            bounds["first" if newest else "last"] = best[-1]
        if not bounds["first"] <= seq <= bounds["last"]:
            break
        query = of_kind_and_name if kind in mixed else of_kind
        more = connection.scalars(query, bounds | {"kind": kind}).all()
        best = sorted({*best, *more}, reverse=newest)[:limit]
    return best


def is_of_type(action_type: str) -> ColumnElement[bool]:
    """In a form that the index on `kind` serves: "0" follows "/"."""
    return (_column.kind > f"{action_type}/") & (_column.kind < f"{action_type}0")


def of_types(
    connection: Connection, action_types: Iterable[str], sandbox: str | None = None
) -> list[Json]:
    """Every record of these types, in order. Its cost grows with their number, not the log's."""
    found = list[Json]()
    for name in action_types:
        # With an ORDER BY, the database might walk the whole log instead.
        query = ROWS.where(is_of_type(name))
        if sandbox is not None:
            query = query.where(_column.sandbox == records.searchable(sandbox))
        found += map(Row.parse, reading.rows(connection, query))
    return sorted(found, key=itemgetter("seq"))


def outcomes(connection: Connection, entries: Iterable[Json]) -> dict[str, str]:
    """The outcome status of each forwarded call, or "unknown", by its event id."""
    ids = [entry["audit_event_id"] for entry in entries if was_forwarded(entry)]
    query = ROWS.add_columns(_column.parent_event_id).where(
        _column.parent_event_id.in_(ids), _column.action_type.in_(OUTCOMES)
    )
    statuses = dict.fromkeys(ids, "unknown")
    for *row, call_id in connection.execute(query):
        statuses[call_id] = records.details_of(Row._make(row).record())["status"]
    return statuses


def was_forwarded(entry: Json) -> bool:
    """Whether the record is of a call that was allowed, or that audit mode let through."""
    proceeds = entry.get("decision") in ALLOWED or entry.get("enforcement_mode") == "audit"
    return proceeds and entry["action_type"] in CALLS


def export_range(connection: Connection, filters: Filters, checkpoint: int) -> tuple[int, int]:
    """The range to export. It extends to the next checkpoint, so that it verifies on its own."""
    first, last = filters.seq_range(connection)
    last = min(last, checkpoint)
    if first > last or filters.matches():
        return first, last
    closing = select(_column.seq).where(_column.seq >= last, _column.action_type == "checkpoint")
    return first, connection.scalar(closing.order_by(_column.seq).limit(1)) or last


def pages(database: Database, filters: Filters, first: int, last: int) -> Iterator[list[str]]:
    """The stored lines of a range, whatever their times: a chain must have no gaps."""
    for page in _pages(database, filters.matches(), first, last):
        yield [row.line for row in page]


def records_in_period(database: Database, filters: Filters) -> Iterator[Iterator[Json]]:
    """The records that match all the filters, a page at a time. Raises Unreadable."""
    for page in rows_in_period(database, filters):
        yield map(Row.parse, page)


def rows_in_period(database: Database, filters: Filters) -> Iterator[list[Row]]:
    """The rows that match all the filters, a page at a time."""
    filters = filters.pinned()
    with database.reading() as connection:
        spans = filters.spans(connection)
    for span in spans:
        yield from _pages(database, filters.matches() + filters.period().conditions(), *span)


def _pages(
    database: Database, conditions: list[ColumnElement[bool]], first: int, last: int
) -> Iterator[list[Row]]:
    """With one transaction for each page, so that a slow reader holds none open."""
    while first <= last:
        query = ROWS.where(_column.seq.between(first, last), *conditions)
        with database.reading() as connection:
            rows = reading.rows(connection, query.order_by(_column.seq).limit(_PAGE))
        if not rows:
            return
        yield rows
        first = rows[-1].seq + 1


def _is_call_of(typed: str, *, by_kind: bool) -> ColumnElement[bool]:
    """Of a tool, prompt or resource, by its own name or with that of its server."""
    server, name = split_tool(typed)
    # `shop:pay` has the form of a URI too, and is not worth a search of all resources.
    whole = _is_named(typed, is_uri=typed.startswith(f"{server}:/"), by_kind=by_kind)
    if not (server and name):
        return whole
    apart = _is_named(name, is_uri=":" in name, by_kind=by_kind)
    return whole | (_is_among("server", records.searchable(server)) & apart)


def _is_named(name: str, *, is_uri: bool, by_kind: bool) -> ColumnElement[bool]:
    """Reading names from lines is slow, so it is done only for a URI or a known prompt's name."""
    in_line = NAMED_IN_LINE
    if not is_uri:
        of_prompts = is_of_type("prompt") | is_of_type("completion")
        prompts = select(_column.seq).where(of_prompts, is_named_in_line(name))
        in_line &= prompts.correlate(None).exists()
    if not by_kind:
        in_line &= is_named_in_line(name)
    return _is_among("tool", records.searchable(name)) | in_line


def _is_among(name: str, *values: str | None) -> ColumnElement[bool]:
    # No index serves this, so the database walks the range in order and never sorts.
    return func.coalesce(_column[name], "").in_(values)


def _after_day(text: str) -> str:
    """The next day if the text is a date, and otherwise the text."""
    try:
        return (date.fromisoformat(text.strip()) + timedelta(days=1)).isoformat()
    except (ValueError, OverflowError):
        return text


def _identifier(text: str) -> str:
    """Pages print `tool invocation` for `tool_invocation`."""
    return re.sub(r"[\s-]+", "_", text.strip())


def _decision_name(text: str) -> str:
    name = _identifier(text).upper().removeprefix(records.DECISION_PREFIX)
    name = "APPROVAL_REQUIRED" if name == "APPROVAL" else name
    if name not in records.DECISIONS:
        known = ", ".join(decision.lower() for decision in records.DECISIONS)
        raise InvalidInput(f'"{text}" is not a decision; use one of {known}')
    return records.DECISION_PREFIX + name

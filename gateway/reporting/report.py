"""A period of the log as one HTML page. Each table is bounded, and says what it leaves out."""

from collections import Counter
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING, Any

from sqlalchemy import ColumnElement, Connection, case, func, select

from gateway import __version__, clock
from gateway.audit import reading, wording
from gateway.audit.columns import AnyText, resource_in_line, unescaped
from gateway.audit.queries import CALLS, DENIED, HAS_FINDINGS, HELD, UNENFORCED, Filters
from gateway.audit.records import DECISION_PREFIX, RESULT, decider_text
from gateway.audit.verify import Verdict
from gateway.errors import InvalidInput
from gateway.reporting.activity import over_time
from gateway.store.tables import audit_records
from gateway.text import join_tool, printable

if TYPE_CHECKING:
    from jinja2 import Template

MAX_ROWS = 100
_MAX_CELL_CHARACTERS = 200
_MAX_BAD_TIMES = 1000
_SERVER_CHANGES = ("server_change", "server_status", "secret_change", "oauth_change")
_column = audit_records.c
# What calls can be grouped by.
_KEYS = {**_column, "resource": resource_in_line().label("resource")}
_WHAT = ("server", "tool", "resource")


@dataclass(frozen=True)
class ReportTable:
    """The rows that a table of the report shows, and how many there are in all."""

    rows: list[Any]
    total: int


def render(connection: Connection, filters: Filters, verdict: Verdict) -> str:
    now, filters = clock.now(), filters.pinned()
    until = clock.parse_time(filters.until) if filters.until else now
    since = clock.parse_time(filters.since) if filters.since else None
    if since and since >= until:
        raise InvalidInput('the period is empty: "since" must be earlier than "until"')
    if since is None:
        since = min(_oldest_time(connection) or until, until)
    shown = replace(filters, since=clock.timestamp(since), until=clock.timestamp(until))
    # Without an end, it also covers the records that a clock has stamped ahead.
    filters = replace(shown, until=shown.until if filters.until else None)
    chosen = filters.conditions(connection)
    period = [_column.seq.between(*filters.seq_range(connection)), *filters.period().conditions()]
    calls = [*chosen, _column.action_type.in_(CALLS)]
    denied = [*chosen, _column.decision.in_(DENIED), ~UNENFORCED]
    approvals = [*chosen, _column.decision.contains("_APPROVAL_"), ~UNENFORCED]
    return _template().render(
        version=__version__,
        made=clock.timestamp(now),
        filters={name: value for name, value in asdict(shown).items() if value},
        verdict=verdict,
        activity=over_time(connection, since, until, filters, is_open_ended=not filters.until),
        users=_tally(connection, calls, ("username",)),
        tools=_tally(connection, calls, _WHAT),
        uses=_tally(connection, calls, ("username", "sandbox", *_WHAT)),
        denied=_tally(connection, denied, ("action_type", *_WHAT)),
        findings=_findings(connection, chosen),
        denials=_newest(connection, denied),
        approvals=_newest(connection, approvals),
        unenforced=_newest(connection, [*chosen, UNENFORCED]),
        policy_changes=_newest(connection, [*period, _column.action_type == "policy_sync"]),
        freezes=_newest(connection, [*period, _column.action_type == "freeze_change"]),
        grants=_newest(connection, [*period, _column.action_type == "grant_change"]),
        server_changes=_newest(connection, [*period, _column.action_type.in_(_SERVER_CHANGES)]),
    )


def _oldest_time(connection: Connection) -> datetime | None:
    """In a damaged log, some timestamps may be no times."""
    is_like_time = _column.timestamp.like("2___-__-__T__:__:__.___Z")
    earliest = select(AnyText(_column.timestamp)).where(is_like_time).order_by(_column.timestamp)
    for text in connection.scalars(earliest.limit(_MAX_BAD_TIMES)).all():
        with suppress(InvalidInput):
            return clock.parse_time(text)
    return None


def _tally(
    connection: Connection, conditions: list[ColumnElement[bool]], names: tuple[str, ...]
) -> ReportTable:
    """Count calls, grouped by the named columns, and keep the busiest groups."""
    keys = [_KEYS[name] for name in names]
    query = select(
        *keys,
        func.count().label("calls"),
        func.count(case(((_column.decision == HELD) & ~UNENFORCED, 1))).label("held"),
        func.count(case((_column.decision.in_(DENIED) & ~UNENFORCED, 1))).label("denials"),
        func.count(case((UNENFORCED, 1))).label("unenforced"),
        func.count().over().label("groups"),
    )
    query = query.where(*conditions).group_by(*names).order_by(func.count().desc(), *names)
    rows = list(connection.execute(query.limit(MAX_ROWS)).mappings())
    return ReportTable(rows, rows[0]["groups"] if rows else 0)


def _findings(connection: Connection, conditions: list[ColumnElement[bool]]) -> ReportTable:
    """For each detector, the records that name it, by where it was found."""
    names = ("found", "action_type", *_WHAT)
    keys = [_KEYS[name] for name in names]
    query = select(*keys, func.count()).where(*conditions, HAS_FINDINGS).group_by(*names)
    counts = Counter[tuple[str, ...]]()
    for row in connection.execute(query):
        found, action_type, *what, records = list(row)
        where = (
            "sent" if action_type in CALLS else "sent back" if action_type == RESULT else "listed"
        )
        for detector in found.split():
            counts[detector, where, _tool_name(*what)] += records
    ranked = sorted(counts.items(), key=lambda one: (-one[1], one[0]))
    return ReportTable(ranked[:MAX_ROWS], len(ranked))


def _newest(connection: Connection, conditions: list[ColumnElement[bool]]) -> ReportTable:
    query = reading.ROWS.where(*conditions).order_by(_column.seq.desc()).limit(MAX_ROWS)
    rows = reading.shown(connection, query)
    if len(rows) < MAX_ROWS:
        return ReportTable(rows, len(rows))
    return ReportTable(rows, connection.scalar(select(func.count()).where(*conditions)) or 0)


def _tool_name(server: str | None, tool: str | None, resource: str | None) -> str:
    return wording.call_name(server, unescaped(resource)) if resource else join_tool(server, tool)


def _cell(value: object) -> str:
    text = printable(str(value or "-")[: _MAX_CELL_CHARACTERS + 1])
    return text if len(text) <= _MAX_CELL_CHARACTERS else text[:_MAX_CELL_CHARACTERS] + "…"


@cache
def _template() -> "Template":
    from jinja2 import Environment, PackageLoader  # Slow to import, and seldom needed.

    templates = Environment(loader=PackageLoader("gateway.reporting"), autoescape=True)
    templates.globals["tool_name"] = _tool_name
    templates.filters |= {
        "resource": wording.resource,
        "cell": _cell,
        "decider_text": decider_text,
        "number": "{:,}".format,
        "time": lambda text: str(text)[:19].replace("T", " "),
        "decision": lambda text: text.removeprefix(DECISION_PREFIX).lower().replace("_", " "),
    }
    return templates.get_template("report.html")

"""Records as CSV that a spreadsheet shows as text, one line to a record."""

import csv
import io
import re
from collections.abc import Iterable

from gateway.audit.records import DECISION_PREFIX, decided_by
from gateway.protocol import Json, encode
from gateway.text import printable

COLUMNS = (
    *("seq", "timestamp", "action_type", "decision", "sandbox", "username", "agent", "profile"),
    *("server", "tool", "resource_id", "policy_id", "policy_rule", "enforcement_mode"),
    *("deny_reason", "approval_request_id", "decided_by", "status", "duration_ms"),
    *("audit_event_id", "parent_event_id", "trace_id", "hostname", "details"),
)
BOM = "\ufeff"  # Without it, Excel does not read UTF-8.
HEADER = BOM + ",".join(COLUMNS) + "\r\n"
_MAX_CELL_CHARACTERS = 32_000
# The start of a formula. Some spreadsheets split at semicolons, so a cell can start after one too.
_FORMULA = re.compile('(^|;)(?=[ "]*[-=+@\uff0d\uff1d\uff0b\uff20])')


def rows(entries: Iterable[Json]) -> str:
    return lines(map(_row, entries))


def lines(table: Iterable[Iterable[object]]) -> str:
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows(map(_cell, row) for row in table)
    return text.getvalue()


def _row(entry: Json) -> list[object]:
    details = entry.get(entry["action_type"], {})
    values = details | entry.get("approval", {}) | entry
    values["decision"] = entry.get("decision", "").removeprefix(DECISION_PREFIX).lower()
    values["deny_reason"] = " | ".join(entry.get("deny_reason", []))
    values["decided_by"] = decided_by(entry.get("approval", {}))
    values["details"] = encode(details).decode()
    return [values.get(name) for name in COLUMNS]


def _cell(value: object) -> str:
    if value is None:
        return ""
    text = _FORMULA.sub(r"\1'", printable(str(value)))
    return text if len(text) <= _MAX_CELL_CHARACTERS else text[:_MAX_CELL_CHARACTERS] + "[cut]"

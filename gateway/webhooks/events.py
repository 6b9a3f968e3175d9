"""The events that a webhook can take, and the audit records that they come from."""

from collections.abc import Iterable

from msgspec import Struct
from sqlalchemy import ColumnElement

from gateway import clock
from gateway.audit.queries import DENIED, HELD
from gateway.audit.records import Record, details_of
from gateway.errors import InvalidInput, did_you_mean
from gateway.gate.approvals.form import Answer
from gateway.protocol import Json
from gateway.store.tables import audit_records
from gateway.text import quotable

TITLES = {
    "approval.requested": "A call waits for approval",
    "approval.answered": "An operator has answered an approval",
    "freeze.created": "A freeze is in force",
    "freeze.removed": "A freeze was lifted",
    "grant.created": "A user was granted a team",
    "grant.removed": "A grant was taken back",
    "grant.expired": "A grant has run out",
    "tool.changed": "A server's tools have changed, and need review",
    "policy.rejected": "A policy revision was rejected",
    "log.outage": "The audit log cannot be written, so calls are refused",
    "log.recovered": "The audit log can be written again",
    "call.denied": "A rule marked @notify has denied a request",
}
# Every webhook gets these.
SUPPRESSED, TEST = "events.suppressed", "webhook.test"
ALL_TITLES = TITLES | {
    SUPPRESSED: "More events came than are sent one by one",
    TEST: "This is a test of the webhook",
}

_CHANGES = ("approval_decision", "freeze_change", "grant_change", "policy_sync", "log_outage")
_SERVER_CHANGES = ("server_status", "server_change")
_CLIENT_ANSWERS = {answer.value for answer in Answer}  # One may come before the rule's reason.
_column = audit_records.c
# The records that may be events. The database leaves out the rest, such as every allowed call.
CANDIDATES: ColumnElement[bool] = (
    _column.action_type.in_(_CHANGES + _SERVER_CHANGES)
    | ((_column.decision == HELD) & _column.line.contains('"queued_until":'))
    | (_column.decision.in_(DENIED) & _column.line.contains('"notify":true'))
)


class Event(Struct):
    """Something that people should hear of. It holds no argument value."""

    type: str
    timestamp: str
    page: str  # The path of the console's page for it.
    data: Json

    @classmethod
    def now(cls, kind: str, page: str, **data: object) -> "Event":
        return cls(kind, clock.timestamp(), page, data)


def checked_names(given: Iterable[str]) -> tuple[str, ...]:
    """Each is an event's type, the part before its dot, or `all`."""
    known = {name for kind in TITLES for name in _names_of(kind)}
    names = tuple(dict.fromkeys(one.strip().lower() for one in given))
    if not names:
        raise InvalidInput("name at least one event, or all", field="events")
    if unknown := [name for name in names if name not in known]:
        name = unknown[0]
        problem = f'there is no event "{quotable(name, 80)}"{did_you_mean(name, known) or "."}'
        raise InvalidInput(f"{problem} The events are {', '.join(TITLES)}", field="events")
    return names


def is_among(kind: str, names: Iterable[str]) -> bool:
    return not _names_of(kind).isdisjoint(names)


def event_of(record: Record) -> Event | None:
    kind, record_id = record["action_type"], record["audit_event_id"]
    details, by = record[kind], record.get("username")

    def event(event_type: str, page: str, **data: object) -> Event:
        known = {key: value for key, value in data.items() if value}
        return Event(event_type, record["timestamp"], page, known | {"record_id": record_id})

    def facts(*keys: str) -> Json:
        return {key: details.get(key) for key in keys} | {"by": by}

    own_page, approval = f"/audit/records/{record_id}", record.get("approval", {})
    approval_id = approval.get("approval_request_id")
    if "queued_until" in approval:
        more = {"approval_id": approval_id, "expires_at": approval["queued_until"]}
        return event("approval.requested", f"/approvals/{approval_id}", **_request(record), **more)
    if record.get("notify"):
        return event("call.denied", own_page, **_request(record))
    match kind, details:
        case "approval_decision", {"change": answer}:
            said = {"answer": answer, "by": by, "comment": details.get("comment")}
            call = {"sandbox": record["sandbox"], "server": details.get("server")}
            return event("approval.answered", own_page, **said, **call, approval_id=approval_id)
        case "freeze_change", {"change": change}:
            return event(f"freeze.{change}", "/freezes", **facts("id", "scope", "name", "reason"))
        case "grant_change", {"change": change}:
            granted = facts("id", "user", "team", "reason", "expires_at")
            return event(f"grant.{change}", "/policy/grants", **granted)
        case _, {"change": "changed" | "listed", "server": server, "tools": tools}:
            return event("tool.changed", f"/servers/{server}", server=server, tools=tools)
        case "policy_sync", {"status": "rejected", "findings": findings}:
            errors = (one for one in findings if one["severity"] == "error")
            first = next((f"{one['file']}:{one['line']}: {one['message']}" for one in errors), "")
            revision = record["resource_id"]
            return event("policy.rejected", "/policy", revision=revision, by=by, error=first)
        case "log_outage", _:
            return event("log.recovered", own_page, replica=record["hostname"], **details)
    return None


def _names_of(kind: str) -> set[str]:
    return {kind, kind.partition(".")[0], "all"}


def _request(record: Record) -> Json:
    """A resource's URI is left out, since the agent fills it in as it does arguments."""
    details = details_of(record)
    reason = next((one for one in record["deny_reason"] if one not in _CLIENT_ANSWERS), "")
    if record.get("policy_denial_code", "").endswith("EVALUATION_FAILED"):
        reason = "the rule has an error"  # Cedar's text can quote the URI.
    return {
        "sandbox": record.get("sandbox"),
        "user": record.get("username"),
        **{key: details.get(key) for key in ("action", "server", "tool")},
        "rule": record["policy_rule"],
        "reason": reason,
        "audit_mode": record["enforcement_mode"] == "audit",
    }

"""Records as API Activity events of the Open Cybersecurity Schema Framework."""

import json
from collections.abc import Iterable
from datetime import datetime

from gateway import __version__
from gateway.audit.queries import ALLOWED, HELD, OUTCOMES
from gateway.audit.reading import UNREADABLE
from gateway.protocol import Json

VERSION = "1.6.0"
_CLASS = 6003
_CREATE, _READ, _UPDATE, _DELETE = (1, "Create"), (2, "Read"), (3, "Update"), (4, "Delete")
_CHANGES = {"added": _CREATE, "created": _CREATE, "removed": _DELETE}
_SUCCESS, _FAILURE, _UNKNOWN = (1, "Success"), (2, "Failure"), (0, "Unknown")
_ALLOWED, _DENIED, _OBSERVED = (1, "Allowed"), (2, "Denied"), (3, "Observed")
_MAPPED = {"audit_event_id", "seq", "timestamp", "action_type", "username", "resource_id"}


def lines(entries: Iterable[Json]) -> str:
    # ASCII only, so that no reader splits a line at a Unicode line separator in a name.
    return "".join(json.dumps(event(entry), separators=(",", ":")) + "\n" for entry in entries)


def event(entry: Json) -> Json:
    action_type = entry["action_type"]
    details = entry.get(action_type, {})
    activity_id, activity_name = _activity(entry, details)
    user, sandbox = entry.get("username"), entry.get("sandbox")
    addresses = details.get("addresses") or [None]
    actor = _without_empty(
        user=user and {"name": user},
        app_name=entry.get("agent"),
        session=entry.get("sandbox_id") and {"uid": entry["sandbox_id"]},
    )
    mapped = _without_empty(
        category_uid=6,
        category_name="Application Activity",
        class_uid=_CLASS,
        class_name="API Activity",
        activity_id=activity_id,
        activity_name=activity_name,
        type_uid=_CLASS * 100 + activity_id,
        time=_milliseconds(entry["timestamp"]),
        severity_id=1,
        severity="Informational",
        metadata=_without_empty(
            version=VERSION,
            product={"name": "Cedargate", "vendor_name": "Cedargate", "version": __version__},
            profiles=["security_control"],
            uid=entry["audit_event_id"],
            sequence=entry["seq"],
            correlation_uid=entry.get("parent_event_id", entry["audit_event_id"]),
            original_time=entry["timestamp"],
        ),
        actor=actor or {"app_name": "unknown" if "decision" in entry else "Cedargate"},
        api=_without_empty(
            operation=action_type, service=details.get("server") and {"name": details["server"]}
        ),
        src_endpoint={"name": sandbox or addresses[0] or "unknown"},
        dst_endpoint={"name": entry["hostname"] or "unknown"},
        resources=entry.get("resource_id") and [{"name": entry["resource_id"]}],
        unmapped={name: value for name, value in entry.items() if name not in _MAPPED},
    )
    if "decision" in entry:
        return mapped | _verdict(entry)
    failed = details.get("status") in ("rejected", "failed", "damaged")
    failed = failed or action_type in ("log_outage", UNREADABLE)
    if action_type in OUTCOMES:
        failed = details["status"] != "ok"
        mapped |= {"status_code": details["status"], "duration": round(details["duration_ms"])}
    mapped["status_id"], mapped["status"] = _FAILURE if failed else _SUCCESS
    return mapped


def _milliseconds(timestamp: str) -> int:
    try:
        return round(datetime.fromisoformat(timestamp).timestamp() * 1000)
    except ValueError:  # That of an unreadable record can be damaged too.
        return 0


def _activity(entry: Json, details: Json) -> tuple[int, str]:
    action_type = entry["action_type"]
    if action_type.endswith("_listing") or action_type in ("resource_read", "prompt"):
        return _READ
    if action_type.endswith("_change") or action_type == "policy_sync":
        return _CHANGES.get(details.get("change", ""), _UPDATE)
    return 99, action_type  # What a tool does is not known.


def _verdict(entry: Json) -> Json:
    decision, is_enforced = entry["decision"], entry.get("enforcement_mode") != "audit"
    if decision in ALLOWED:
        action, disposition = _ALLOWED, (8, "Approved") if "approval" in entry else _ALLOWED
    elif is_enforced:
        action, disposition = _DENIED, (23, "Challenge") if decision == HELD else (2, "Blocked")
    else:
        action, disposition = _OBSERVED, (17, "Logged")
    status = _FAILURE if action == _DENIED else _UNKNOWN  # The outcome is an event of its own.
    rule = entry.get("policy_rule")
    return _without_empty(
        action_id=action[0],
        action=action[1],
        disposition_id=disposition[0],
        disposition=disposition[1],
        status_id=status[0],
        status=status[1],
        status_detail="; ".join(entry.get("deny_reason", [])),
        policy=rule
        and _without_empty(name=rule, version=entry.get("policy_id"), is_applied=is_enforced),
    ) | ({} if decision in ALLOWED else {"severity_id": 2, "severity": "Low"})


def _without_empty(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value not in (None, "")}

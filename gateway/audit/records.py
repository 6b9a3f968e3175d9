"""Builds records. The chain adds `seq`, `prev_hash`, `timestamp` and `hostname` when it appends."""

import random
import re
import time
from typing import Any

from gateway.policy.decision import Decision, Outcome
from gateway.protocol import Json, encode

Record = Json

DECISION_PREFIX = "AUDIT_DECISION_"
DECISIONS = ("ALLOW", "DENY", "APPROVAL_REQUIRED", "APPROVAL_ALLOW", "APPROVAL_DENY")
# The `decided_by` of an elicitation. The gateway cannot see whether a person was at the client.
CLIENT = "client"
RESULT = "result_delivery"  # The action type of a decision on what a server sent back.
# The action types of calls. A call that is forwarded also gets an outcome record.
CALLS = ("tool_invocation", "resource_read", "prompt", "completion", "subscription")
OUTCOMES = ("tool_execution", "request_execution")
ABOUT_A_CALL = (*CALLS, *OUTCOMES, RESULT, "approval_decision")
FROZEN = "POLICY_DENIAL_CODE_FROZEN"
_DECISION_OF = {
    Outcome.ALLOW: "AUDIT_DECISION_ALLOW",
    Outcome.APPROVAL: "AUDIT_DECISION_APPROVAL_REQUIRED",
    Outcome.DENY: "AUDIT_DECISION_DENY",
    Outcome.MASK: "AUDIT_DECISION_ALLOW",  # Its details say what was masked.
}
_MAX_SEARCH_CHARACTERS = 256
# JSON allows these unescaped, but some readers treat them as line ends or terminal commands.
_UNSAFE = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_RANDOM_BITS = ~(0xF << 76 | 0x3 << 62)
_VERSION_BITS = 0x7 << 76 | 0x2 << 62


def new_event_id() -> str:
    """A version 7 UUID. These sort by time, which keeps the index on them cheap to write."""
    # An id need not be secret, so `random` will do, and saves a system call.
    bits = time.time_ns() // 1_000_000 << 80 | random.getrandbits(80) & _RANDOM_BITS | _VERSION_BITS
    text = bits.to_bytes(16).hex()
    return f"{text[:8]}-{text[8:12]}-{text[12:16]}-{text[16:20]}-{text[20:]}"


def details_of(entry: Record) -> Json:
    """The part that is particular to its type."""
    details: Json = entry[entry["action_type"]]
    return details


def record(category: str, action_type: str, details: Json, fields: Json) -> Record:
    return {
        "audit_event_id": new_event_id(),
        "category": "AUDIT_CATEGORY_" + category,
        "action_type": action_type,
        **fields,
        action_type: details,
    }


def management(action_type: str, username: str, resource_id: str, /, **details: Any) -> Record:
    fields = {"username": username, "resource_id": resource_id}
    return record("MANAGEMENT", action_type, details, fields)


def evaluation(action_type: str, decision: Decision, details: Json, fields: Json) -> Record:
    return record("EVALUATION", action_type, details, verdict_of(decision) | fields)


def decision_word(entry: Record) -> str:
    """As people read it, such as `deny` or `mask`. Empty for a record that is no decision."""
    word: str = entry.get("decision", "").removeprefix(DECISION_PREFIX).lower()
    return Outcome.MASK.value if "masked" in entry.get(RESULT, ()) else word


def decided_by(approval: Json) -> str | None:
    """Who answered. For a client's answer, older records name the sandbox's user."""
    name: str | None = approval.get("decided_by")
    return CLIENT if name and approval["method"] == "elicitation" else name


def decider_text(approval: Json) -> str | None:
    """Who answered and how, as in `ann (operator)` or `client (elicitation)`."""
    name = decided_by(approval)
    return name and f"{name} ({approval['method']})"


def verdict_of(decision: Decision) -> Json:
    verdict: Json = {
        "decision": _DECISION_OF[decision.outcome],
        "policy_id": decision.revision,
        "policy_rule": decision.rule,
        "enforcement_mode": "enforce",
    }
    if decision.outcome in (Outcome.APPROVAL, Outcome.DENY):
        verdict["deny_reason"] = [decision.reason, *decision.errors]
    if decision.code:
        verdict["policy_denial_code"] = "POLICY_DENIAL_CODE_" + decision.code
    if decision.notify:
        verdict["notify"] = True
    return verdict


def refusal(action_type: str, reason: str, details: Json, fields: Json) -> Record:
    """The record of a request that was refused before the policy was evaluated."""
    verdict = {
        "decision": "AUDIT_DECISION_DENY",
        "deny_reason": [reason],
        "policy_denial_code": "POLICY_DENIAL_CODE_INVALID_REQUEST",
    }
    return record("EVALUATION", action_type, details, verdict | fields)


def stored_json(value: object) -> str:
    """A record, or a value in one, as the log writes it."""
    text = encode(value).decode()
    if text.isascii() and "\x7f" not in text:
        return text
    return _UNSAFE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def search_columns(entry: Record) -> Json:
    """The columns that are stored beside a line. Verification derives them again."""
    details = entry.get(entry["action_type"]) or {}
    return {
        "seq": entry["seq"],
        "timestamp": entry["timestamp"],
        "event_id": entry["audit_event_id"],
        "parent_event_id": entry.get("parent_event_id"),
        "action_type": entry["action_type"],
        "decision": entry.get("decision"),
        "sandbox": entry.get("sandbox"),
        "username": searchable(entry.get("username")),
        "server": details.get("server"),
        "tool": searchable(details.get("tool")),
        "found": " ".join(details.get("found", ())) or None,
    }


def searchable(text: str | None) -> str | None:
    """The text as a search column holds it. PostgreSQL rejects NUL, and long indexed values."""
    return text and text[:_MAX_SEARCH_CHARACTERS].replace("\0", "\ufffd")

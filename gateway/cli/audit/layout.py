"""Formats audit records for the terminal."""

import json
from collections.abc import Iterator
from typing import Any

from gateway.audit import wording
from gateway.audit.records import decider_text, decision_word
from gateway.cli.output import labelled, table
from gateway.text import figures_text, found_text

_HEADER = ("SEQ", "TIME", "WHO", "ACTION", "RESOURCE", "DECISION", "RULE", "RESULT")
_Json = dict[str, Any]


def record_table(found: _Json) -> list[str]:
    ended = found["outcomes"]
    return table(_HEADER, (_row(e, ended.get(e["audit_event_id"])) for e in found["records"]))


def details_lines(shown: _Json) -> list[str]:
    call = shown["call"]
    entry, approval = call["record"], call["record"].get("approval", {})
    details = entry.get(entry["action_type"], {})
    lines = labelled(
        {
            "Record": f"{entry['seq']} ({entry['audit_event_id']})",
            "Time": entry["timestamp"],
            "Action": entry["action_type"],
            "Resource": wording.resource(entry),
            **{name.title(): entry.get(name) for name in ("sandbox", "profile", "agent")},
            "User": entry.get("username"),
            "Decision": _decision(entry),
            "Reason": "; ".join(entry.get("deny_reason", [])),
            "Rule": entry.get("policy_rule"),
            "Found": found_text(details.get("found", {})),
            "Trackers": figures_text(details.get("past", {})),
            "Counted by": ", ".join(details.get("counted", ())),
            "Revision": entry.get("policy_id"),
            "Approval": approval.get("approval_request_id"),
            "Decided by": decider_text(approval),
            "Outcome": _outcome(call),
            "Trace": entry.get("trace_id"),
        }
    )
    inner = list(_inner_rows(call, 0))
    sections = {
        "Details": [f"{name}: {json.dumps(v, ensure_ascii=False)}" for name, v in details.items()],
        **{
            f"The rule's text in that revision, at {rule['file']}:{rule['line']}": (
                rule["text"].expandtabs(4).replace("\r\n", "\n").split("\n")
            )
            for rule in shown["rules"]
        },
        "Approval": _records(shown["approval"]),
        "Freeze and grants in force": _records(shown.get("in_force", [])),
        "Changes": _records(shown.get("changes", [])),
        "Called from": _records(shown["parents"]),
        "Inner calls": inner and table(_HEADER, inner),
        "Notes": shown["notes"],
    }
    for title, body in sections.items():
        if body:
            lines += ["", f"{title}:", *(f"  {line}" for line in body)]
    return lines


def _records(entries: list[_Json]) -> list[str]:
    return table(_HEADER, map(_row, entries)) if entries else []


def _inner_rows(call: _Json, depth: int) -> Iterator[tuple[object, ...]]:
    for inner in call["inner"]:
        yield _row(inner["record"], inner["result"], "  " * depth)
        yield from _inner_rows(inner, depth + 1)


def _row(entry: _Json, result: str | None = None, indent: str = "") -> tuple[object, ...]:
    details = entry.get(entry["action_type"], {})
    found = found_text(details.get("found", {}))
    return (
        entry["seq"],
        entry["timestamp"],
        wording.actor(entry),
        entry["action_type"],
        indent + wording.resource(entry)[:80],
        _decision(entry),
        entry.get("policy_rule"),
        "; ".join(filter(None, (result or wording.summary(entry), found and f"found {found}"))),
    )


def _decision(entry: _Json) -> str:
    word = decision_word(entry)
    return f"{word}(unenforced)" if wording.is_unenforced(entry) else word


def _outcome(call: _Json) -> str | None:
    if not (outcome := call["outcome"]):
        return call["result"] and "unknown: it is still running, or the gateway stopped meanwhile"
    ended = outcome[outcome["action_type"]]
    return f"{ended['status']} after {ended['duration_ms']:g} ms, {ended['size_bytes']:,} bytes"

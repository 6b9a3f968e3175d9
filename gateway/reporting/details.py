"""Looks up one decision with its approval, outcome, inner calls, parent calls and rule."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from sqlalchemy import ColumnElement, Connection, select

from gateway.audit import queries, reading
from gateway.audit.records import details_of
from gateway.errors import NotFound, Unavailable
from gateway.policy.compile import source
from gateway.policy.compile.revision import files_in_role
from gateway.policy.compile.rules import parse_rule
from gateway.protocol import Json
from gateway.revisions import history
from gateway.store.tables import audit_records

_MAX_RECORDS = 2000
_MAX_DEPTH = 32
_column = audit_records.c


@dataclass(frozen=True)
class CallNode:
    """A record, with its outcome and inner calls. `result` is null unless a call was forwarded."""

    record: Json
    result: str | None
    outcome: Json | None
    inner: list["CallNode"]

    def records(self) -> Iterator[Json]:
        yield from filter(None, (self.record, self.outcome))
        for one in self.inner:
            yield from one.records()


@dataclass(frozen=True)
class RuleText:
    """A rule's source text, and where it is."""

    file: str
    line: int
    text: str


@dataclass(frozen=True)
class RecordDetails:
    """A decision and its related records.

    `parents` are ordered from the outermost call inward. Rules on one line share an id, so `rules`
    may have several. `notes` say what is missing, and why. `changes` are what the call did to
    the gateway, such as a load. `in_force` are the records of the freeze and grants that applied.
    """

    call: CallNode
    approval: list[Json]
    parents: list[Json]
    rules: list[RuleText]
    notes: list[str]
    changes: list[Json] = field(default_factory=list)
    in_force: list[Json] = field(default_factory=list)

    def seqs(self) -> list[int]:
        """Of all the records that it holds, the decision first."""
        related = (*self.approval, *self.parents, *self.changes, *self.in_force)
        return [one["seq"] for one in (*self.call.records(), *related)]


def record_details(connection: Connection, reference: str) -> RecordDetails:
    """`reference` is an event id, a `seq` or an approval id."""
    entry, notes = _resolve(connection, reference), []
    if entry["category"] != "AUDIT_CATEGORY_EVALUATION":  # An outcome, or an operator's answer.
        entry = _parent(connection, entry) or entry
    parents: list[Json] = []
    outermost = entry
    while len(parents) < _MAX_DEPTH and (parent := _parent(connection, outermost)):
        parents.insert(0, outermost := parent)
    if missing := outermost.get("parent_event_id"):
        notes.append(
            f"record {missing}, which this belongs to, is not shown; it may have been pruned"
        )

    remaining, changes = _MAX_RECORDS, list[Json]()

    def node(record: Json, depth: int) -> CallNode:
        nonlocal remaining
        children = _where(connection, _column.parent_event_id == record["audit_event_id"])
        outcome = next((one for one in children if one["action_type"] in queries.OUTCOMES), None)
        result = "unknown" if queries.was_forwarded(record) else None
        if outcome:
            result = outcome[outcome["action_type"]]["status"]
        unreadable = [details_of(one) for one in children if reading.UNREADABLE in one]
        notes.extend(
            f"{one['status']}, and belongs to record {record['seq']}" for one in unreadable
        )
        changes.extend(one for one in children if one["action_type"].endswith("_change"))
        calls = [one for one in children if one["category"] == "AUDIT_CATEGORY_EVALUATION"]
        shown = calls[: remaining if depth < _MAX_DEPTH else 0]
        remaining -= len(shown)
        if len(shown) < len(calls):
            notes.append(f"record {record['seq']} has more inner calls than are shown")
        return CallNode(record, result, outcome, [node(one, depth + 1) for one in shown])

    approval_id = entry.get("approval", {}).get("approval_request_id")
    approval = _of_approval(connection, approval_id) if approval_id else []
    if len(approval) == _MAX_RECORDS:
        notes.append(f"only the last {_MAX_RECORDS:,} records of the approval are shown")
    rules = []
    if (rule_id := entry.get("policy_rule")) and (revision := entry.get("policy_id")):
        try:
            rules = list(_rules_named(history.stored_files(connection, revision), rule_id))
        except (NotFound, Unavailable) as error:
            notes.append(f"the rule cannot be shown: {error.message}")
    call, in_force = node(entry, 0), list(_in_force(connection, entry))
    return RecordDetails(call, approval, parents, rules, notes, changes, in_force)


def _resolve(connection: Connection, reference: str) -> Json:
    text, found = reference.strip().lower(), []
    if re.fullmatch("[0-9a-f-]{36}", text):
        found = _where(connection, _column.event_id == text)
    elif re.fullmatch("[0-9a-f]{16}", text):
        found = _of_approval(connection, text)
        # The call that it let through, rather than a later retry or the operator's answer.
        found = [one for one in found if queries.was_forwarded(one)][:1] or found
    elif re.fullmatch("[0-9]{1,15}", text):
        found = _where(connection, _column.seq == int(text))
    if not found:
        raise NotFound(
            f'the log has no record "{reference[:80]}"; give an event id, an approval id, '
            "or a record's number (its SEQ)"
        )
    return found[-1]


def _parent(connection: Connection, entry: Json) -> Json | None:
    parent_id = entry.get("parent_event_id")
    found = _where(connection, _column.event_id == parent_id) if parent_id else []
    return found[0] if found else None


def _of_approval(connection: Connection, approval_id: str) -> list[Json]:
    """An approval's records.

    Only records with an approval decision are scanned. Those are few, since each involves a person.
    """
    kind = queries.kinds({}).c.kind
    with_approval = select(kind).where(kind.contains("/AUDIT_DECISION_APPROVAL"))
    mention = _column.line.contains(f'"approval_request_id":"{approval_id}"', autoescape=True)
    found = _where(connection, _column.kind.in_(with_approval) & mention)
    # An agent could have put the same text in its arguments.
    return [e for e in found if e.get("approval", {}).get("approval_request_id") == approval_id]


def _in_force(connection: Connection, entry: Json) -> Iterator[Json]:
    """The last change, before a decision, of its freeze and of each of its user's grants."""
    named = [("grant_change", one) for one in details_of(entry).get("grants", ())]
    if (rule := entry.get("policy_rule") or "").startswith("freeze:"):
        named.append(("freeze_change", rule.removeprefix("freeze:")))
    for action_type, its_id in named:
        mention = _column.line.contains(f'"id":"{its_id}"', autoescape=True)
        earlier = queries.is_of_type(action_type) & (_column.seq + 0 < entry["seq"])
        yield from _where(connection, earlier & mention, limit=1)


def _where(
    connection: Connection, condition: ColumnElement[bool], limit: int = _MAX_RECORDS
) -> list[Json]:
    # Without `+ 0`, the query planner would scan the whole log by `seq` to avoid a sort.
    query = reading.ROWS.where(condition).order_by((_column.seq + 0).desc())
    return reading.shown(connection, query.limit(limit))[::-1]


def _rules_named(files: Mapping[str, str], rule_id: str) -> Iterator[RuleText]:
    for path, text in files_in_role(files, "rules").items():
        for one in source.statements(text):
            may_be = rule_id == f"{path}:{one.line}" or rule_id in one.text or "\\" in one.text
            if may_be and parse_rule(path, one, None).id == rule_id:
                yield RuleText(path, one.line, one.text)

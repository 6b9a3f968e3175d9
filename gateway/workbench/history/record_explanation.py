"""Explains a recorded decision, and says what the explanation rests on."""

from dataclasses import dataclass, replace

from gateway.audit.records import DECISION_PREFIX, decision_word
from gateway.gate.methods import METHODS
from gateway.policy.checks.locations import listed
from gateway.policy.vocabulary import SANDBOX, SERVER
from gateway.protocol import Json
from gateway.reporting.details import RuleText
from gateway.sandboxes.names import long_name
from gateway.store.database import Database
from gateway.workbench.evaluator import recorded_outcome
from gateway.workbench.explanation import Explanation, Situation, explain
from gateway.workbench.history.moment import Today
from gateway.workbench.history.record import DecisionRecord
from gateway.workbench.inventory import Inventory

_COUNTABLE = {one.action_type for one in METHODS.values() if one.is_countable}
_RESULT = (
    "the log holds no result, only what detectors found in it; to try a text, give it as the "
    "result of the tool"
)
_DECLINED = "the rules asked for approval, and it was not given"


@dataclass(frozen=True)
class RecordedCall:
    """What a record says of a request and its decision."""

    id: str
    seq: int
    timestamp: str
    action_type: str
    sandbox: str
    sandbox_id: str
    subject: str  # What was asked for, such as `SERVER/TOOL`.
    tool: str  # As `explain` takes it. Empty if the record is of no known tool.
    arguments: Json  # Those whose values were recorded.
    missing: list[str] | None  # The keys of the others. Null if not even the keys were recorded.
    decision: str  # As in "deny by cap". Empty if the record is no decision.
    outcome: str
    rule: str  # Empty if no rule was asked.
    reason: str
    revision: str
    rules: list[RuleText]
    is_by_rules: bool  # If not, there is no test case for it.


@dataclass(frozen=True)
class RecordExplanation:
    """A record, and how its request is decided, today or as of then."""

    record: RecordedCall
    explanation: Explanation | None  # Null if there is nothing to explain, as `notes` say.
    notes: list[str]
    heading: str = ""  # What the explanation is of.
    difference: str = ""  # How its decision differs from the recorded one, if it does.
    has_other_time: bool = False  # This is today's answer, and there is one as of then.

    def as_today(self, explanation: Explanation) -> "RecordExplanation":
        found = self.explained_by(explanation, "Today")
        return replace(found, has_other_time=self.explanation is not None)

    def only_as_then(self, cause: str) -> "RecordExplanation":
        return replace(self, notes=[*self.notes, f"{cause}, so there is no answer for today"])

    def explained_by(self, explanation: Explanation, when: str) -> "RecordExplanation":
        call, decision = self.record, explanation.decision
        is_partial = call.missing != []
        heading = f"{when}, without the values that were not recorded" if is_partial else when
        rules = decision.rules or (decision.rule,)
        is_same = decision.outcome == call.outcome and call.rule in ("", *rules)
        is_same &= not (call.rule and explanation.unavailable)
        causes = ["the values that were not recorded may be why"] if is_partial else []
        if call.revision not in ("", decision.revision):
            causes.append("the policy has changed since")
        if explanation.at and not causes:
            causes.append("the log lacks something that decided it, such as a symbolic link")
        differs = f"the answer below differs from the recorded one ({call.decision})"
        difference = "" if is_same else "; ".join([differs, *causes])
        return replace(self, explanation=explanation, heading=heading, difference=difference)


def explain_as_recorded(database: Database, today: Today, reference: str) -> RecordExplanation:
    """Runs in a child process."""
    with database.reading() as connection:
        decided = DecisionRecord(connection, today, reference)
        call = _call_of(decided, today.inventory)
        found = RecordExplanation(call, None, _notes(decided, call))
        if decided.why_undecided:
            return found
        is_countable = decided.is_result or call.action_type in _COUNTABLE
        named = call.sandbox, decided.record.get("profile", ""), call.subject
        situation = Situation(*named, None, None, [], is_countable)
        explanation = explain(decided.policy, decided.request, situation)
        enforcement = decided.record["enforcement_mode"]
        explanation = replace(explanation, at=call.timestamp, enforcement=enforcement)
        return found.explained_by(explanation, "As of then")


def _call_of(decided: DecisionRecord, inventory: Inventory) -> RecordedCall:
    record, details = decided.record, decided.details
    rule, tool = record.get("policy_rule", ""), _tool_of(details, inventory)
    decision = decision_word(record).replace("_", " ") + (f" by {rule}" if rule else "")
    is_relaxed = record.get("enforcement_mode") == "audit" and "deny_reason" in record
    return RecordedCall(
        id=record["audit_event_id"],
        seq=record["seq"],
        timestamp=record["timestamp"],
        action_type=record["action_type"],
        sandbox=record.get("sandbox", ""),
        sandbox_id=record.get("sandbox_id", ""),
        subject=_subject_of(details) or tool or record.get("resource_id", ""),
        tool=tool,
        arguments=decided.arguments.known,
        missing=decided.arguments.missing,
        decision=decision + (", not enforced" if is_relaxed else ""),
        outcome=recorded_outcome(record) if "decision" in record else "",
        rule=rule,
        reason=record.get("deny_reason", [""])[0],
        revision=record.get("policy_id", "") if "decision" in record else "",
        rules=decided.rules,
        is_by_rules=decided.why_undecided is None,
    )


def _subject_of(details: Json) -> str:
    if not isinstance(resource := details.get("resource"), dict):
        return ""
    if resource["type"] in (SERVER, SANDBOX):
        return f"{resource['id']} ({details['action']})"
    return "/".join(filter(None, (details.get("server"), resource["id"])))


def _tool_of(details: Json, inventory: Inventory) -> str:
    """A call that named no tool of its sandbox is taken for the only tool of that name."""
    if "tool" not in details or not details.keys() & {"method", "principal"}:  # It is no call.
        return ""
    if details.keys() & {"server", "principal"}:
        return "/".join(details[key] for key in ("server", "tool") if key in details)
    meant = [
        label
        for label, item in inventory.tools.items()
        if details["tool"] in (item.name, long_name((item.server, item.name)))
    ]
    return meant[0] if len(meant) == 1 else ""


def _notes(decided: DecisionRecord, call: RecordedCall) -> list[str]:
    notes = [decided.why_undecided] if decided.why_undecided else []
    if call.tool and not (decided.details.keys() & {"server", "principal"}):
        notes.append(f"{call.tool} is the only tool of that name, so it is taken as the one meant")
    if decided.record.get("decision") == DECISION_PREFIX + "APPROVAL_DENY":
        notes.append(_DECLINED)
    if decided.is_result:
        notes.append(_RESULT)
    if call.missing is None and call.tool:
        notes.append("the call's arguments were not recorded")
    elif call.missing:
        how = (
            "they held a secret, which is masked"
            if decided.has_values
            else "a profile with `record_arguments: true` records them"
        )
        notes.append(
            f"the values of these arguments were not recorded: {listed(call.missing)}; {how}"
        )
    return notes

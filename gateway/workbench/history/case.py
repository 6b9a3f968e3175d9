"""Writes a recorded decision as a file for policies/tests, and tries it."""

from dataclasses import dataclass
from itertools import count

from gateway.errors import InvalidInput
from gateway.policy import vocabulary
from gateway.policy.checks.locations import listed
from gateway.policy.context.keys import KEYS, PAST, REQUEST_TIME
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.cases import HINTS, SERVER_KEYS
from gateway.policy.testing.runner import run_cases
from gateway.policy.testing.writing import FillIn, case_lines, comment, subject
from gateway.policy.vocabulary import ACTIONS, CREATE_SANDBOX, Entity
from gateway.protocol import Json
from gateway.revisions.history import stored_files
from gateway.store.database import Database
from gateway.text import MASK, found_text
from gateway.workbench.evaluator import recorded_outcome
from gateway.workbench.history.moment import Today
from gateway.workbench.history.record import DecisionRecord

_ANY_PATH = "policies/tests/record.yaml"


@dataclass(frozen=True)
class RecordCase:
    """A test file that expects the decision of a record."""

    record: str  # Its `audit_event_id`.
    seq: int
    revision: str  # The one that decided.
    path: str  # No file of the revision in force has it.
    text: str
    to_do: list[str]  # Empty if it passes under `revision`, and lacks nothing that the rules read.
    failure_today: str  # If it is complete, why it fails under the revision in force.


def case_for_record(database: Database, today: Today, reference: str) -> RecordCase:
    """Runs in a child process."""
    with database.reading() as connection:
        decided = DecisionRecord(connection, today, reference)
        record, seq = decided.record, decided.record["seq"]
        if cause := decided.why_undecided:
            raise InvalidInput(f"record {seq} has no test case: {cause}", field="record")
        case, to_do = _tried(decided)
        taken = stored_files(connection, today.policy.revision)
    paths = (f"policies/tests/record-{seq}{f'-{n}' if n > 1 else ''}.yaml" for n in count(1))
    header = [
        f"From record {record['audit_event_id']}, decided by revision {record['policy_id'][:12]}.",
        *(f"To do: {text}." for text in to_do),
    ]
    return RecordCase(
        record=record["audit_event_id"],
        seq=seq,
        revision=record["policy_id"],
        path=next(path for path in paths if path not in taken),
        text=comment("#", header) + _text(case),
        to_do=to_do,
        failure_today="" if to_do else _failure(today.policy, case),
    )


def _tried(decided: DecisionRecord) -> tuple[Json, list[str]]:
    """The case, and what is left to do for it to pass."""
    case, policy, to_do = _case(decided), decided.policy, []
    missing, found = decided.arguments.missing, decided.details.get("found")
    needed = decided.missing_and_read
    if decided.is_result and found:
        case["result"] = FillIn()
        to_do.append(f"write a result in which detectors find {found_text(found)}")
    elif not needed and _failure(policy, case):  # A detector or a tracker may have read any.
        needed = missing or []
    if needed and "args" in case:
        case["args"] |= dict.fromkeys(needed, FillIn())
        to_do.append(f"give the values that were not recorded: {listed(needed)}")
    if missing is None and "args" in case:
        to_do.append("give the arguments, which were not recorded")
    if MASK.removesuffix("]") in decided.request.resource.uid.id:
        to_do.append("write the part of the URI that is masked")
    if not to_do and (failure := _failure(policy, case)):
        to_do.append(f"add what the record lacks, such as where a symbolic link led: {failure}")
    return _shortened(decided, case, is_complete=not to_do), to_do


def _shortened(decided: DecisionRecord, case: Json, *, is_complete: bool) -> Json:
    """Without the server's definition and the tool's schema, where the decision needs neither."""
    if decided.request.resource.server:
        shorter: Json = case | {"server": {}}
        case = case if is_complete and _failure(decided.policy, shorter) else shorter
    if is_complete and "schema" in case and not _failure(decided.policy, case | {"schema": {}}):
        case = case | {"schema": {}}
    return case


def _case(decided: DecisionRecord) -> Json:
    """With all that the record holds. A key with no value has `{}`."""
    record, details, request = decided.record, decided.details, decided.request
    resource, action = request.resource, request.action
    if decided.is_result:
        action = vocabulary.USED_BY[resource.uid.type]
    elif record["action_type"] == "subscription":
        action = "subscribeResource"
    named = subject(action, resource.server.uid.id if resource.server else "", resource.uid.id)
    if named is None:
        problem = "its name starts or ends with a space, which a test file cannot hold"
        raise InvalidInput(f"record {record['seq']} has no test case: {problem}", field="record")
    attributes = dict(resource.attributes)
    case = {"name": f"record {record['seq']}", **named}
    case["sandbox"] = _sandbox(resource if action == CREATE_SANDBOX else request.principal)
    if action == CREATE_SANDBOX:
        case["origin"] = attributes["origin"]
        case |= {"ttl": f"{attributes['lifetime']}s"} if "lifetime" in attributes else {}
    elif resource.uid.type != vocabulary.PRIMORDIAL:
        server = dict((resource.server or resource).attributes)
        case["server"] = {key: server[key] for key in SERVER_KEYS if server.get(key)}
    if resource.uid.type == vocabulary.TOOL:
        case |= {key: attributes[key] for key in (*HINTS, "reviewed")}
    if ACTIONS[action].takes_arguments:
        case["schema"] = request.input_schema or {}
    if ACTIONS[action].takes_arguments or action == "getPrompt":
        case["args"] = dict(request.arguments)
    if action in KEYS[REQUEST_TIME].actions:
        case["time"] = record["timestamp"]
    if action in KEYS[PAST].actions:
        case[PAST] = details.get("past", {})
    if decided.is_result:
        case["result"] = "any text"
    case["expect"] = recorded_outcome(record).value
    # A rule with no `@id` is named by its line, which the next edit may move.
    if not any(record["policy_rule"] == f"{one.file}:{one.line}" for one in decided.rules):
        case["rule"] = record["policy_rule"]
    return case


def _sandbox(entity: Entity) -> Json:
    """Of a sandbox, or of the user who registers a server."""

    def parents(kind: str) -> list[str]:
        return [uid.id for uid in (entity.uid, *entity.parents) if uid.type == kind]

    attributes = dict(entity.attributes)
    keys = {key: attributes.get(key) for key in ("name", "profile", "mode", "agent")}
    keys["user"] = next(iter(parents(vocabulary.USER)), None)
    keys |= {"teams": parents(vocabulary.TEAM), "repos": parents(vocabulary.REPOSITORY)}
    keys["tags"] = dict(entity.tags)
    return {key: value for key, value in keys.items() if value}


def _text(case: Json) -> str:
    return "cases:\n" + case_lines({key: value for key, value in case.items() if value != {}})


def _failure(policy: Policy, case: Json) -> str:
    run = run_cases(policy, {_ANY_PATH: _text(case)})
    problems = [one.message for one in run.unreadable] + [one.failure for one in run.results]
    return next(filter(None, problems), "")

"""What must hold after every round. Each check yields a line for each breach that it finds."""

import json
from collections import Counter

from gateway.audit.signatures import from_pem
from gateway.audit.verify import verify_lines
from tests.faults.rig import BUDGET, PAYING_TOOLS
from tests.harness.gateway import _CRASH
from tests.harness.support import is_running

ALLOW, DENY = "AUDIT_DECISION_ALLOW", "AUDIT_DECISION_DENY"


def no_denied_call_arrived(evidence):
    allowed = {call.marker for call in evidence.calls if call.is_allowed is not False}
    for arrival in evidence.arrivals:
        if _marker(arrival) not in allowed:
            yield f"{_marker(arrival)} reached {arrival['server']}"


def no_call_arrived_twice(evidence):
    for marker, count in Counter(map(_marker, evidence.arrivals)).items():
        if count > 1:
            yield f"{marker} arrived {count} times"


def every_arrival_has_its_record(evidence):
    senders = {call.marker: call.sandbox for call in evidence.calls}
    recorded = {_recorded(record) for record in _decisions(evidence, ALLOW)}
    for arrival in evidence.arrivals:
        sender = senders.get(_marker(arrival))
        if (
            _identity(sender, arrival["server"], arrival["name"], arrival["arguments"])
            not in recorded
        ):
            yield f"{_marker(arrival)} reached {arrival['server']} with no record that allows it"


def no_budget_is_overspent(evidence):
    spent = Counter()
    for arrival in evidence.arrivals:
        spent[arrival["name"]] += arrival["arguments"].get("amount", 0)
    for tool in PAYING_TOOLS:
        if spent[tool] > BUDGET:
            yield f"payments of {spent[tool]} reached {tool}"


def trackers_agree_with_the_log(evidence):
    allowed = Counter()
    for details in (record["tool_invocation"] for record in _decisions(evidence, ALLOW)):
        for tracker in details.get("counted", ()):
            allowed[tracker] += details["arguments"]["amount"]
    for tool in PAYING_TOOLS:
        if evidence.tracked[tool] != allowed[tool]:
            yield f"{tool} holds {evidence.tracked[tool]}, and its records {allowed[tool]}"


def every_answer_is_the_callers_own(evidence):
    arrived = {(arrival["server"], _marker(arrival)) for arrival in evidence.arrivals}
    denials = {record["audit_event_id"]: _recorded(record) for record in _decisions(evidence, DENY)}
    for call in evidence.calls:
        if call.answer is None:
            continue
        # A request that is refused before its body is read cannot be answered with its id.
        is_own = call.answer.get("id") in (
            [call.request_id] if call.result else [call.request_id, None]
        )
        if call.denial:
            sent = _identity(call.sandbox, call.server, call.tool, call.arguments)
            is_own &= denials.get(call.denial["id"]) == sent
        elif call.has_succeeded:
            is_own &= call.result.get("content") == [
                {"type": "text", "text": json.dumps(call.arguments)}
            ]
            is_own &= (call.server, call.marker) in arrived
        if not is_own:
            yield f"{call.marker} of {call.sandbox} got {call.reply}"


def no_outcome_is_lost(evidence):
    may_be_unknown = any(fault.kind == "kill_gateway" for fault in evidence.faults)
    outcomes = Counter(record["parent_event_id"] for record in evidence.records("tool_execution"))
    for record in _decisions(evidence, ALLOW):
        count = outcomes[record["audit_event_id"]]
        if count > 1 or not (count or may_be_unknown):
            yield f"record {record['seq']} has {count} outcomes"


def the_log_verifies(evidence):
    if not evidence.stored_verdict["ok"]:
        yield f"in the database: {evidence.stored_verdict['message']}"
    verdict = verify_lines(evidence.log, from_pem(evidence.public_key.encode()))
    if not verdict.ok:
        yield f"as exported: {verdict.message}"


def no_process_is_left(evidence):
    for pid in filter(is_running, evidence.process_ids):
        yield f"process {pid} is still running"


def the_gateway_did_not_crash(evidence):
    yield from _CRASH.findall(evidence.output)
    if evidence.exit_status != 0:
        yield f"it stopped with status {evidence.exit_status}"


def the_others_were_served(evidence):
    for fault in evidence.faults:
        for caller in fault.unserved:
            yield f"{caller} was not served again after {fault.kind}"
    for call in evidence.calls:
        if call.sandbox in evidence.bystanders and not call.was_served:
            during = [f for f in evidence.faults if f.began < call.ended and call.began < f.ended]
            if not any(call.server in fault.disrupted for fault in during):
                when = " and ".join(fault.kind for fault in during) or "no fault"
                yield f"{call.marker} of {call.sandbox}, during {when}, got {call.reply}"


CHECKS = (
    no_denied_call_arrived,
    no_call_arrived_twice,
    every_arrival_has_its_record,
    no_budget_is_overspent,
    trackers_agree_with_the_log,
    every_answer_is_the_callers_own,
    no_outcome_is_lost,
    the_log_verifies,
    no_process_is_left,
    the_gateway_did_not_crash,
    the_others_were_served,
)


def problems(evidence):
    return [f"{check.__name__}: {line}" for check in CHECKS for line in check(evidence)]


def _marker(arrival):
    return arrival["arguments"].get("marker")


def _decisions(evidence, decision):
    return [each for each in evidence.records("tool_invocation") if each["decision"] == decision]


def _recorded(record):
    details = record["tool_invocation"]
    return _identity(record["sandbox"], *map(details.get, ("server", "tool", "arguments")))


def _identity(*parts):
    return json.dumps(parts, sort_keys=True)

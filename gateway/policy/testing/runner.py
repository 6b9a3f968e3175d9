"""Runs a revision's test cases through the functions that the gateway decides and lists with."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import structs

from gateway import clock
from gateway.errors import did_you_mean
from gateway.policy import vocabulary
from gateway.policy.compile.findings import Finding, Rejected
from gateway.policy.compile.revision import files_in_role
from gateway.policy.compile.rules import Rule
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.decide import Request, hidden_because
from gateway.policy.decision import DEFAULT_DENY, Decision, Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.cases import Case, parse_cases
from gateway.policy.trackers import usage
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.trackers.tally import Figures, Tallies
from gateway.policy.vocabulary import ACTIONS, CREATE_SANDBOX, RECEIVE_RESULT, Entity


@dataclass(frozen=True)
class Result:
    """The result of one test case."""

    case: Case
    decision: Decision | None = None
    hidden_because: str | None = None  # Worked out only if the case says `listed`.
    failure: str | None = None
    skipped: str | None = None
    warning: str | None = None
    track_rules: tuple[str, ...] = ()  # Those that matched it.

    @property
    def status(self) -> str:
        return "failed" if self.failure else "skipped" if self.skipped else "passed"


@dataclass
class Run:
    """All the cases' results, the files that did not load, and the rules that no case reached."""

    results: list[Result] = field(default_factory=list)
    unreadable: list[Finding] = field(default_factory=list)
    unreached: list[Rule] = field(default_factory=list)

    @property
    def findings(self) -> list[Finding]:
        return self.unreadable + [
            Finding(one.case.file, one.case.line, f'case "{one.case.name}": {one.failure}')
            for one in self.results
            if one.failure
        ]

    @property
    def warnings(self) -> list[Finding]:
        return [
            Finding(one.case.file, one.case.line, f'case "{one.case.name}": {said}', "warning")
            for one in self.results
            if (said := one.warning)
        ]


def run_cases(policy: Policy, files: Mapping[str, str]) -> Run:
    """Run every case. It uses no registry and no clock, so the result is the same anywhere."""
    run = Run()
    for file, text in files_in_role(files, "tests").items():
        try:
            run.results += _run_file(policy, parse_cases(file, text))
        except Rejected as rejection:
            run.unreadable.append(rejection.finding)
    deciding = {rule for one in run.results if one.decision for rule in one.decision.rules}
    deciding.update(*(one.track_rules for one in run.results))
    hiding = {one.hidden_because for one in run.results}
    run.unreached = [
        rule
        for rule in policy.rules
        if rule.id not in deciding and f"forbidden by rule {rule.id}" not in hiding
    ]
    return run


def _run_file(policy: Policy, cases: list[Case]) -> list[Result]:
    if cases and (wanted := cases[0].only_rules):
        rules = [rule for rule in policy.rules if rule.id in wanted]
        present = {rule.id for rule in rules}
        if gone := [name for name in wanted if name not in present]:
            reason = f'only_rules names "{gone[0]}", which is not in the policy'
            return [Result(case, skipped=reason) for case in cases]
        read = usage.figures_read(rule.condition for rule in rules)  # They need their trackers.
        rules += [rule for name in read for rule in policy.track_rules.get(name, ())]
        policy = policy.with_rules(list(dict.fromkeys(rules)))
    results, tallies = [], Tallies()
    for case in cases:
        if case.step:
            tallies = Tallies() if case.step == 1 else tallies
            results.append(_run_case(policy, case, tallies))
        else:
            results.append(_run_allowing_partial_schema(policy, case))
    return results


def _run_allowing_partial_schema(policy: Policy, case: Case) -> Result:
    """A released case may list only some of a tool's properties, and must go on passing."""
    result, schema = _run_case(policy, case, Tallies()), case.input_schema
    if result.failure and schema and (opened := _opened(schema)) != schema:
        lenient = _run_case(policy, replace(case, input_schema=opened), Tallies())
        if not lenient.failure:
            warning = (
                "passes only if the tool takes arguments that `schema` leaves out; list them, or "
                "add `type: object` if the list is whole"
            )
            return replace(lenient, case=case, warning=warning)
    return result


def _opened(schema: Any) -> Any:
    """The schema, with more keys admitted wherever it has properties but no type."""
    if not isinstance(schema, dict) or not isinstance(schema.get("properties"), dict):
        return schema
    properties = {name: _opened(inner) for name, inner in schema["properties"].items()}
    more = {} if "type" in schema else {"additionalProperties": True}
    return more | schema | {"properties": properties}


def _run_case(policy: Policy, case: Case, tallies: Tallies) -> Result:
    if (profile := case.caller.profile) not in policy.profiles:
        advice = did_you_mean(profile, policy.profiles)
        return Result(case, failure=f'entities/profiles.yaml has no profile "{profile}"{advice}')
    for name in (name for name in case.past if name not in policy.trackers):
        advice = did_you_mean(name, policy.trackers)
        return Result(case, failure=f'`past` names "{name}", which is no tracker{advice}')
    principal = _principal(policy, case)
    decided = _decide(policy, case, principal, tallies)
    decision, hidden = decided.decision, None
    if case.listed is not None:
        hidden = hidden_because(policy, principal, case.action, case.resource)
    failure = "; ".join(_differences(policy, case, decision, hidden))
    return Result(case, decision, hidden, failure or None, track_rules=decided.track_rules)


def _decide(policy: Policy, case: Case, principal: Entity, tallies: Tallies) -> TrackedDecision:
    """As in the gate: the case is decided, and counted if it would be forwarded.

    With a result the call is taken as forwarded, and the decision is the one on the result.
    """
    given = (_resource(policy, case), case.arguments, case.input_schema, case.time)
    requests = [
        Request(principal, action, *given) for action in vocabulary.actions_for(case.action)
    ]
    caller, now, past = case.caller, clock.milliseconds(case.time), {}
    who = {"sandbox_id": caller.name, "username": caller.user or "", "profile": caller.profile}
    calls = [TrackedCall(policy, requests, is_countable=case.action in vocabulary.COUNTABLE)]
    if (payload := None if case.result is None else Payload(case.result)) is not None:
        receiving = replace(requests[0], action=RECEIVE_RESULT, payload=payload)
        calls.append(TrackedCall(policy, [receiving], is_countable=True))
    for call in calls:
        for name in call.reads:
            tracker = policy.trackers[name]
            found = tallies.figures(tracker, tracker.owner(who), now, call.looked_up(name))
            past[name] = found + case.past.get(name, Figures())
    decisions = [call.decide(past) for call in calls]
    decided, lets_through = decisions[-1], policy.profiles[caller.profile].lets_through
    if payload:
        decided.decision = apply_masks(decided.decision, payload)
    outcome = decided.decision.outcome
    if payload or lets_through(outcome) or (outcome is Outcome.APPROVAL and case.approved):
        is_withheld = outcome is Outcome.DENY and not lets_through(outcome)
        for one in decisions:
            for tracker in one.counted_by:
                if not ((case.fails or is_withheld) and tracker.on == "success"):
                    tallies.count(tracker, tracker.owner(who), now, one.call.values(tracker.name))
    return decided


def _principal(policy: Policy, case: Case) -> Entity:
    caller = case.caller
    if ACTIONS[case.action].is_by_user:
        return vocabulary.user(caller.user or caller.name, caller.teams)
    return caller.entity(caller.name, policy.profiles[caller.profile].mode)


def _resource(policy: Policy, case: Case) -> Entity:
    attributes = dict(case.resource.attributes)
    if case.action == CREATE_SANDBOX and not attributes["mode"]:
        attributes["mode"] = policy.profiles[case.caller.profile].mode
    return structs.replace(case.resource, attributes=tuple(attributes.items()))


def _differences(
    policy: Policy, case: Case, decision: Decision, hidden: str | None
) -> Iterator[str]:
    deciding = decision.rules or (decision.rule,)
    if decision.outcome is not case.outcome or case.rule not in (None, *deciding):
        expected = f"{case.outcome} by {case.rule}" if case.rule else case.outcome
        why = "; ".join(filter(None, (decision.reason, *decision.errors)))
        actual = f"{decision.outcome} by {', '.join(deciding)}" + (f" ({why})" if why else "")
        yield f"expected {expected}, got {actual}"
        known = {DEFAULT_DENY, decision.rule, *(rule.id for rule in policy.rules)}
        if case.rule and case.rule not in known:
            yield f'there is no rule "{case.rule}"{did_you_mean(case.rule, known)}'
    elif case.approver not in (None, decision.approver):
        yield f"expected the approver {case.approver}, got {decision.approver}"
    if case.listed and hidden:
        yield f"expected it to be listed, but it is hidden ({hidden})"
    elif case.listed is False and not hidden:
        yield "expected it to be hidden, but it is listed"

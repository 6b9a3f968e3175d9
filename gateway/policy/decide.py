"""Decides requests, and whether an item is listed.

The gateway, the command line and the console all use these functions. Listing grants nothing:
each call is decided again in full. Where a policy has trackers, trackers/call.py combines these
decisions into that of the call.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from itertools import islice
from typing import Any

from gateway import clock
from gateway.policy.compile.rules import NOTIFY, Rule
from gateway.policy.content.payload import Payload
from gateway.policy.content.scanner import Scanner, Unscannable
from gateway.policy.context import accessed, build
from gateway.policy.context.build import Context
from gateway.policy.context.items import Item
from gateway.policy.context.keys import COMPUTED_KEYS, FOUND, KEYS, PAST, REQUEST_TIME, keys_of
from gateway.policy.context.known_strings import KnownStrings
from gateway.policy.context.past import Past, with_past
from gateway.policy.context.readings import Unusable
from gateway.policy.decision import Decision, DenialCode, Outcome
from gateway.policy.engine.evaluation import (
    Evaluation,
    EvaluationFailed,
    evaluate,
    without_values,
)
from gateway.policy.engine.partial import ERROR, FALSE, TRUE, ResidualRule
from gateway.policy.engine.policy import Policy, PolicySlice
from gateway.policy.kinds.path import RealPath
from gateway.policy.vocabulary import (
    ACTIONS,
    PRIMORDIAL,
    RECEIVE_RESULT,
    RESOURCE,
    TRACK_RESULT,
    TRACKING,
    Entity,
)
from gateway.protocol import Json, encode

_DECISION_CACHE_SIZE = 16
_SMALL_CALL_BYTES = 1024
FAILURES = (EvaluationFailed, ValueError)  # cedarpy raises ValueError for entities it refuses.


@dataclass(slots=True)
class Request:
    """An authorization request: a principal, an action, a resource and the call's inputs."""

    principal: Entity
    action: str
    resource: Entity
    arguments: Json = field(default_factory=dict)
    input_schema: Any = None
    time: datetime = field(default_factory=clock.now)
    real_path: RealPath | None = None  # For a local server. With it, links are followed too.
    past: Past = field(default_factory=dict)  # A rule that reads a tracker not in it has an error.
    # What `context.found` is about. Without it, that is the arguments, or a resource's URI.
    payload: Payload | None = None

    def content(self) -> Payload:
        if self.payload is None:
            is_read = self.resource.uid.type == RESOURCE
            self.payload = Payload(self.resource.uid.id if is_read else self.arguments)
        return self.payload


@dataclass(slots=True)
class PreparedRequest:
    """A request that is ready for Cedar, with one Cedar request for each context to judge it in."""

    revision: str
    action: str
    policy_slice: PolicySlice
    readings: list[Json]
    contexts: Sequence[Context] = ()  # What each of them was made from.
    key: str = ""  # Its key in the cache of allows. Empty unless it has exactly one context.

    @property
    def allowed_before(self) -> Decision | None:
        """What `evaluate_batch` would give, if Cedar has allowed a request like it."""
        return self.policy_slice.allowed.get(self.key)


def decide(policy: Policy, request: Request) -> Decision:
    """Decide one request. One that cannot be evaluated is denied."""
    prepared = prepare(policy, request)
    return prepared if isinstance(prepared, Decision) else evaluate_one(prepared)


def is_costly(policy: Policy, request: Request) -> bool:
    """Whether deciding can take long: it needs a full parser, or has many items or much to scan."""
    if not (policy.reads_found or policy.declared(request.resource)):
        return False
    try:
        policy_slice = policy.select(request.principal, request.action, request.resource)
    except FAILURES:
        return False
    if policy_slice.reads_found and request.content().is_large:
        return True
    reader = policy_slice.item_reader
    if any(one.kind in ("command", "sql") for one in reader.declared):
        return True
    return bool(reader.declared) and len(encode(request.arguments)) > _SMALL_CALL_BYTES


def prepare(policy: Policy, request: Request) -> PreparedRequest | Decision:
    """The first half of `decide`. Returns the decision itself if Cedar is not needed."""
    try:
        policy_slice = policy.select(request.principal, request.action, request.resource)
        if policy_slice.fixed_decision:
            return policy_slice.fixed_decision
        computed, known = policy_slice.computed_keys, policy_slice.known_strings
        contexts = _contexts(policy_slice, request, computed, known, policy.scanner)
        readings = [
            policy_slice.request | {"context": encode(one.values).decode()} for one in contexts
        ]
    except Unusable as problem:
        # Audit mode forwards it all the same, so every tracker that might count it does.
        return replace(unusable(policy.revision, problem), counted=_trackers_of(policy_slice.rules))
    except FAILURES:
        return _failed(policy.revision)
    prepared = PreparedRequest(policy.revision, request.action, policy_slice, readings, contexts)
    if len(contexts) == 1:
        prepared.key = policy_slice.comparisons.key(contexts[0].values) or readings[0]["context"]
    return prepared


def unusable(revision: str, problem: Unusable) -> Decision:
    code = DenialCode.INVALID_REQUEST
    return Decision(Outcome.DENY, revision, (problem.rule,), str(problem), code=code)


def evaluate_one(prepared: PreparedRequest) -> Decision:
    return prepared.allowed_before or evaluate_batch([prepared])[0]


def evaluate_batch(batch: Sequence[PreparedRequest]) -> list[Decision]:
    """The second half, for requests that share a policy slice. One Cedar call is much cheaper."""
    policy_slice = batch[0].policy_slice
    readings = [reading for prepared in batch for reading in prepared.readings]
    try:
        results = iter(policy_slice.evaluate(readings))
        combine = _tracked if batch[0].action in TRACKING else _strictest
        decisions = [combine(one, list(islice(results, len(one.readings)))) for one in batch]
    except FAILURES:
        if len(batch) > 1:  # Retry singly, so that only the failing request is denied.
            return [evaluate_batch([prepared])[0] for prepared in batch]
        return [replace(_failed(batch[0].revision), counted=_trackers_of(policy_slice.rules))]
    for prepared, decision in zip(batch, decisions, strict=True):
        _remember(prepared, decision)
    return decisions


def cedar_contexts(
    policy_slice: PolicySlice, request: Request, *, with_time: bool = True
) -> list[Json]:
    """Cedar's `context` for each reading of the request's arguments. Raises Unusable.

    It does not scan: `found` is what the request's payload is known to hold.
    """
    computed = [key.name for key in keys_of(request.action) if key.name in COMPUTED_KEYS]
    wanted = [name for name in computed if with_time or name != REQUEST_TIME]
    return [context.values for context in _contexts(policy_slice, request, wanted)]


def found_in(request: Request, scanner: Scanner | None, rules: Sequence[Rule]) -> list[str]:
    """`context.found`, for those of the rules that read it. Raises Unusable."""
    if request.action not in KEYS[FOUND].varies_in:
        return []
    try:
        return list(request.content().scan(scanner) if scanner else request.content().found or ())
    except Unscannable as limit:
        reader = next(rule for rule in rules if accessed.reads_found(rule.condition))
        whole = "it" if request.action in (RECEIVE_RESULT, TRACK_RESULT) else "the call"
        raise Unusable((), f"cannot be scanned: it {limit}", reader.id, whole) from None


def decide_each(prepared: PreparedRequest) -> list[Decision]:
    """The decision in each context of a request, before the strictest is taken."""
    evaluations = prepared.policy_slice.evaluate(prepared.readings)
    return [_decision_for(prepared, evaluation) for evaluation in evaluations]


def deciding_items(prepared: PreparedRequest, position: int, rules: Sequence[str]) -> list[Item]:
    """Of the items in one context, those that these rules read. With none, that failed a permit."""
    policy_slice = prepared.policy_slice
    if not (items := prepared.contexts[position].items):
        return []
    keys: set[str] = set()
    if not rules:
        permits, tests = policy_slice.permit_tests
        held = set(evaluate(prepared.readings[position], tests, policy_slice.entities)[0])
        start = 0
        for own in permits:
            keys |= next((one for at, one in enumerate(own, start) if at not in held), set())
            start += len(own)
    else:
        deciding = (rule for rule in policy_slice.rules if rule.id in rules)
        keys = keys.union(*(accessed.keys_read(rule.condition) for rule in deciding))
    return [item for item in items if item.kind in keys]


def hidden_because(
    policy: Policy, principal: Entity, action: str, item: Entity, *, any_uri: bool = False
) -> str | None:
    """Why the item is hidden, or None if it is listed.

    With `any_uri`, the item stands for every resource of its server, as a template does.
    """
    try:
        residuals = policy.residual_rules(principal, action, item, any_uri=any_uri)
        if reason := sure_denial(residuals):
            return reason
        if list_action := ACTIONS[action].hidden_by:
            list_rules = policy.residual_rules(principal, list_action, item, any_uri=any_uri)
            # listTools rules are written for tools, so ignore one that may raise on a built-in.
            if item.uid.type == PRIMORDIAL:
                list_rules = [residual for residual in list_rules if residual.results == TRUE]
            return _sure_forbid(list_rules)
    except (EvaluationFailed, ValueError):
        return "the policy could not be evaluated"
    return None


def sure_denial(residuals: list[ResidualRule], *, needs_permit: bool = True) -> str | None:
    """The reason, if these rules deny the request whatever its arguments and time."""
    if reason := _sure_forbid(residuals):
        return reason
    may_permit = any(one.rule.effect == "permit" and one.results & TRUE for one in residuals)
    return None if may_permit or not needs_permit else "no rule permits it"


def _contexts(
    policy_slice: PolicySlice,
    request: Request,
    computed: Iterable[str],
    known: KnownStrings | None = None,
    scanner: Scanner | None = None,
) -> list[Context]:
    contexts = build.contexts(
        policy_slice.accessed_paths,
        policy_slice.item_reader,
        request.arguments if ACTIONS[request.action].takes_arguments else {},
        request.input_schema,
        request.real_path,
        known,
    )
    values = {name: COMPUTED_KEYS[name](request) for name in computed}
    if policy_slice.reads_found:
        values[FOUND] = found_in(request, scanner, policy_slice.rules)
    for context in contexts if values else ():
        context.values |= values
    if figures := policy_slice.accessed_paths.keys.get(PAST):
        return with_past(contexts, figures, request.past)
    return contexts


def _remember(prepared: PreparedRequest, decision: Decision) -> None:
    """Cache what holds for later requests. A denial's reason may name its own call's items."""
    policy_slice = prepared.policy_slice
    is_allowed = decision.outcome is Outcome.ALLOW
    if not policy_slice.varies:
        policy_slice.fixed_decision = decision
    elif policy_slice.reads_only_found and not prepared.contexts[0].values[FOUND]:
        policy_slice.ignores_clean = is_allowed and not decision.counted
    if prepared.key and is_allowed and not decision.errors:
        policy_slice.remember_allowed(prepared.key, decision)


def _failed(revision: str) -> Decision:
    reason, code = "the policy could not be evaluated", DenialCode.EVALUATION_FAILED
    return Decision(Outcome.DENY, revision, reason=reason, code=code)


def _strictest(prepared: PreparedRequest, evaluations: list[Evaluation]) -> Decision:
    """The first denial; or else one approval or mask, of every such rule in any context."""
    decisions = []
    asking: dict[Rule, int] = {}  # With the first context in which each asks.
    for position, evaluation in enumerate(evaluations):
        decisions.append(decision := _decision_for(prepared, evaluation))
        if decision.outcome is Outcome.DENY:
            where = _where(prepared, position, decision.rules)
            return replace(decision, reason=decision.reason + where)
        if decision.outcome is Outcome.APPROVAL:
            for rule in (prepared.policy_slice.rules[at] for part in evaluation for at in part):
                if rule.approval is not None:
                    asking.setdefault(rule, position)
    if masking := [one for one in decisions if one.masks]:
        ids = dict.fromkeys(rule for one in masking for rule in one.rules)
        masks = dict.fromkeys(name for one in masking for name in one.masks)
        return replace(masking[0], rules=tuple(ids), masks=tuple(masks))
    if not asking:
        return decisions[0]
    rules = sorted(asking, key=lambda rule: not rule.operator_only)
    reasons = (_why_asked(rule) + _where(prepared, asking[rule], [rule.id]) for rule in rules)
    return Decision(
        Outcome.APPROVAL,
        prepared.revision,
        tuple(rule.id for rule in rules),
        "; ".join(dict.fromkeys(reasons)),
        tuple(dict.fromkeys(error for one in decisions for error in one.errors)),
        operator_only=rules[0].operator_only or prepared.policy_slice.operator_only,
    )


def _tracked(prepared: PreparedRequest, evaluations: list[Evaluation]) -> Decision:
    """A `track` rule counts a call if it matches in any context. An error in it denies."""
    rules = prepared.policy_slice.rules
    errors = {
        rules[at]: f"{rules[at].id}: {without_values(error)}"
        for _, failed in evaluations
        for at, error in sorted(failed.items())
    }
    matched = sorted({at for positions, _ in evaluations for at in positions})
    deciding = list(dict.fromkeys([*errors, *(rules[at] for at in matched)]))
    ids, counted = tuple(rule.id for rule in deciding), _trackers_of(deciding)
    if not errors:
        return Decision(Outcome.ALLOW, prepared.revision, ids, counted=counted)
    reason = f"a track rule could not be evaluated ({errors[deciding[0]]})"
    causes, code = tuple(errors.values()), DenialCode.EVALUATION_FAILED
    return Decision(Outcome.DENY, prepared.revision, ids, reason, causes, code, counted=counted)


def _trackers_of(rules: Iterable[Rule]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(rule.tracker.name for rule in rules if rule.tracker))


def _where(prepared: PreparedRequest, position: int, rules: Sequence[str]) -> str:
    """Which items and which reading a decision is about. Never a value: this is recorded."""
    if not prepared.contexts:
        return ""
    places = [item.place for item in deciding_items(prepared, position, rules)]
    said = [" and ".join(places), *prepared.contexts[position].notes]
    return f" ({', '.join(filter(None, said))})" if any(said) else ""


def _decision_for(prepared: PreparedRequest, evaluation: Evaluation) -> Decision:
    policy_slice, (matched, errors) = prepared.policy_slice, evaluation
    if errors or (decision := policy_slice.decision_cache.get(matched)) is None:
        decision = _decision_from(
            prepared.revision,
            prepared.action,
            [policy_slice.rules[position] for position in matched],
            {policy_slice.rules[position]: errors[position] for position in sorted(errors)},
        )
        if not errors and len(policy_slice.decision_cache) < _DECISION_CACHE_SIZE:
            policy_slice.decision_cache[matched] = decision
    return decision


def _decision_from(
    revision: str, action: str, matched: Sequence[Rule], failed: Mapping[Rule, str]
) -> Decision:
    """Cedar skips a rule that raises an error. Here such a rule never helps the caller."""
    errors = {rule: f"{rule.id}: {without_values(error)}" for rule, error in failed.items()}

    def decision(
        outcome: Outcome, rules: Sequence[Rule], reason: str = "", code: DenialCode | None = None
    ) -> Decision:
        ids = tuple(rule.id for rule in rules)
        operator_only = outcome is Outcome.APPROVAL and any(rule.operator_only for rule in rules)
        notify = outcome is Outcome.DENY and any(NOTIFY in rule.annotations for rule in rules)
        causes = tuple(errors.values())
        return Decision(outcome, revision, ids, reason, causes, code, operator_only, notify=notify)

    if forbids := [rule for rule in matched if rule.denies]:
        forbids.sort(key=lambda rule: not rule.reason)
        reason = forbids[0].reason or f"forbidden by rule {forbids[0].id}"
        return decision(Outcome.DENY, forbids, reason, DenialCode.POLICY_DENY)
    if forbids := [rule for rule in failed if rule.effect == "forbid"]:
        reason = f"a forbid could not be evaluated ({errors[forbids[0]]})"
        return decision(Outcome.DENY, forbids, reason, DenialCode.EVALUATION_FAILED)
    if ACTIONS[action].needs_permit and not any(rule.effect == "permit" for rule in matched):
        return decision(Outcome.DENY, [], "no rule permits it", DenialCode.DEFAULT_DENY)
    if masking := [rule for rule in matched if rule.masks]:
        masks = tuple(dict.fromkeys(name for rule in masking for name in rule.masks))
        reason = masking[0].reason or f"masked by rule {masking[0].id}"
        return replace(decision(Outcome.MASK, masking, reason), masks=masks)
    if approvals := [rule for rule in (*matched, *failed) if rule.approval is not None]:
        approvals.sort(key=lambda rule: not rule.operator_only)
        reason = _why_asked(approvals[0])
        if ACTIONS[action].is_by_user:
            what = "a registration" if action == "register" else "a new sandbox"
            reason += f" ({what} cannot be approved, so it is denied)"
            return decision(Outcome.DENY, approvals, reason, DenialCode.POLICY_DENY)
        return decision(Outcome.APPROVAL, approvals, reason)
    return decision(Outcome.ALLOW, matched)


def _why_asked(rule: Rule) -> str:
    return rule.approval or f"rule {rule.id} requires approval"


def _sure_forbid(residuals: list[ResidualRule]) -> str | None:
    for residual in residuals:
        is_sure = (
            not residual.results & FALSE if residual.rule.denies else residual.results == ERROR
        )
        if residual.rule.effect == "forbid" and is_sure:
            return f"forbidden by rule {residual.rule.id}"
    return None

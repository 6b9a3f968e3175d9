"""Decides a call that reads trackers or is counted by them. The caller supplies the figures."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property

from msgspec import structs

from gateway import clock
from gateway.policy.compile.trackers import Tracker
from gateway.policy.context.keys import PAST
from gateway.policy.context.past import Past, readings_of
from gateway.policy.context.readings import Unusable
from gateway.policy.decide import (
    FAILURES,
    PreparedRequest,
    Request,
    evaluate_one,
    prepare,
    unusable,
)
from gateway.policy.decision import Decision, DenialCode, Outcome
from gateway.policy.engine.evaluation import evaluate_all
from gateway.policy.engine.policy import Policy, PolicySlice
from gateway.policy.trackers import usage
from gateway.policy.trackers.tally import FIGURES, Figures, Values, plain_number
from gateway.policy.vocabulary import PRIMORDIAL, RECEIVE_RESULT, TRACK, TRACK_RESULT
from gateway.protocol import Json, encode

_NO_VALUES = Values()


class TrackedCall:
    """The trackers that one call reads, those that may count it, and the values that it has."""

    def __init__(self, policy: Policy, requests: Sequence[Request], *, is_countable: bool) -> None:
        """`requests` differ only in their action, and each must be allowed."""
        self.policy = policy
        self.requests = list(requests)
        self.reads: dict[str, set[str]] = {}  # The figures, by tracker.
        self.is_tracked = False  # If not, the first requests alone decide it.
        self.sure_to_count: tuple[str, ...] = ()  # Known, whatever the arguments, to count it.
        self._tracking: Decision | None = None  # Of its track rules, if no argument matters.
        self._values: dict[tuple[str, bool], Values | Unusable] = {}
        first = requests[0]
        self.is_result = first.action == RECEIVE_RESULT  # It is about what a call got back.
        self._track = TRACK_RESULT if self.is_result else TRACK
        for request in requests:
            self._note_reads(request.action)
        if is_countable and first.resource.uid.type != PRIMORDIAL:  # Its inner calls are counted.
            policy_slice = self._note_reads(self._track)
            if policy_slice and (fixed := policy_slice.fixed_decision):
                self._tracking, self.sure_to_count = fixed, fixed.counted
            elif policy_slice is None or policy_slice.rules:
                self.requests.append(replace(first, action=self._track, payload=first.content()))
            self.is_tracked |= bool(policy_slice and policy_slice.rules)

    def values(self, name: str) -> Values:
        """What it gives a tracker. Nothing, if that is unusable."""
        found = self._read_values(name, is_counted=True)
        if isinstance(found, Unusable):
            found = self._read_values(name, is_counted=False)
        return found if isinstance(found, Values) else _NO_VALUES

    def looked_up(self, name: str) -> Values:
        """Its values, if a rule asks whether they were seen."""
        return self.values(name) if "seen" in self.reads.get(name, ()) else _NO_VALUES

    def decide(self, past: Past) -> "TrackedDecision":
        """`past` has the figures of each tracker in `reads`."""
        prepared = self.prepare(past)
        found = [one if isinstance(one, Decision) else evaluate_one(one) for one in prepared]
        return self.combine(past, prepared, found)

    def prepare(self, past: Past) -> list[PreparedRequest | Decision]:
        """The first half of `decide`, for each of `requests`."""
        for request in self.requests:
            request.past = past
        return [prepare(self.policy, request) for request in self.requests]

    def combine(
        self, past: Past, prepared: Sequence[PreparedRequest | Decision], found: list[Decision]
    ) -> "TrackedDecision":
        """The second half, given the decision that was `found` for each request."""
        decisions = {one.action: its for one, its in zip(self.requests, found, strict=True)}
        tracking = decisions.pop(self._track, self._tracking)
        counted = tracking.counted if tracking else ()
        action, decision = max(decisions.items(), key=lambda one: one[1].outcome.strictness)
        problem = self._unusable_value(counted)
        evaluated = [one for one in prepared if isinstance(one, PreparedRequest)]
        # A rule that reads a bad value usually fails on it too, and says less about it.
        if problem and (decision.outcome is not Outcome.DENY or decision.errors):
            decision = unusable(self.policy.revision, problem)
        elif decision.outcome is Outcome.DENY:
            decision = self._with_windows(decision, evaluated, past)
        elif tracking and tracking.outcome is Outcome.DENY:
            decision = tracking
        trackers = [self.policy.trackers[name] for name in counted]
        matched = tracking.rules if tracking else ()
        tests = [_TestsOfFigures(one) for one in evaluated if one.policy_slice.figures_read]
        return TrackedDecision(self, action, decision, past, trackers, matched, tests)

    def shown(self, past: Past) -> dict[str, Json]:
        """The figures that are read, as a record holds them."""
        return {
            name: {key: _plain(past[name], key) for key in FIGURES if key in figures}
            for name, figures in self.reads.items()
        }

    def _note_reads(self, action: str) -> PolicySlice | None:
        first = self.requests[0]
        try:
            policy_slice = self.policy.select(first.principal, action, first.resource)
        except FAILURES:
            self.is_tracked = True  # Deciding fails in the same way, and denies.
            return None
        self.is_tracked |= PAST in policy_slice.accessed_paths.keys
        for name, figures in policy_slice.figures_read.items():
            if name in self.policy.trackers:
                self.reads.setdefault(name, set()).update(figures)
        return policy_slice

    def _read_values(self, name: str, *, is_counted: bool) -> Values | Unusable:
        if found := self._values.get((name, is_counted)):
            return found
        if (reader := self.policy.value_readers.get(name)) is None:
            return _NO_VALUES
        request = self.requests[0]
        try:
            found = reader.read(request.arguments, request.input_schema, is_counted=is_counted)
        except Unusable as problem:
            found = problem
        self._values[name, is_counted] = found
        return found

    def _unusable_value(self, counted: Sequence[str]) -> Unusable | None:
        for name in dict.fromkeys((*counted, *self.reads)):
            if name in counted or "seen" in self.reads[name]:
                found = self._read_values(name, is_counted=name in counted)
                if isinstance(found, Unusable):
                    return found
        return None

    def _with_windows(
        self, denial: Decision, evaluated: Sequence[PreparedRequest], past: Past
    ) -> Decision:
        """Says when a denial by a tracker may next change."""
        rules = [rule for one in evaluated for rule in one.policy_slice.rules if not rule.tracker]
        if denial.code is DenialCode.DEFAULT_DENY:
            rules = [rule for rule in rules if rule.effect == "permit"]
        elif denial.code is DenialCode.POLICY_DENY:
            rules = [rule for rule in rules if rule.id in denial.rules]
        else:
            return denial
        notes = [
            f'the oldest call in "{name}" leaves its window at {clock.second_of(leaves)}'
            for name, figures in past.items()
            if (leaves := figures.oldest_leaves)
            and any(True in usage.restricts(rule, name) for rule in rules)
        ]
        return replace(denial, reason="; ".join([denial.reason, *notes]))


@dataclass(slots=True)
class TrackedDecision:
    """The decision on a tracked call, and the figures that it was made on."""

    call: TrackedCall
    action: str  # Of the request that was judged most strictly.
    decision: Decision
    past: Past
    counted_by: list[Tracker]  # If it is forwarded.
    track_rules: tuple[str, ...]  # Those that matched.
    _tests: list["_TestsOfFigures"]

    def was_made_on(self, past: Past) -> bool:
        return all(
            getattr(past[name], key) == getattr(self.past[name], key)
            for name, figures in self.call.reads.items()
            for key in figures
        )

    def holds_with(self, past: Past) -> bool:
        """Whether other figures give the same decision. It is quick enough for a transaction."""
        try:
            return all(one.results(self.past) == one.results(past) for one in self._tests)
        except (Unusable, *FAILURES):
            return False


class _TestsOfFigures:
    """Those tests of a request's rules that read trackers. No other result depends on figures.

    They get only what they read of each context, so a call with many items has few to evaluate.
    """

    def __init__(self, prepared: PreparedRequest) -> None:
        self._slice: PolicySlice = prepared.policy_slice
        self._contexts = prepared.contexts
        if len(self._contexts) > 1:
            _ = self._distinct  # Now, rather than while other writers wait.

    def results(self, past: Past) -> list[set[object]]:
        """For each context, how the tests come out in each reading of the figures."""
        policy_slice = self._slice
        readings = readings_of(policy_slice.accessed_paths.keys[PAST], past)
        requests = [
            policy_slice.request | {"context": encode(context | {PAST: reading}).decode()}
            for context in self._distinct
            for reading in readings
        ]
        found = evaluate_all(requests, policy_slice.figure_tests[1], policy_slice.entities)
        results = [(matched, frozenset(errors)) for matched, errors in found]
        return [set(results[at : at + len(readings)]) for at in range(0, len(found), len(readings))]

    @cached_property
    def _distinct(self) -> list[Json]:
        read = self._slice.figure_tests[0]
        parts = (read.part_of(one.values) | {PAST: {}} for one in self._contexts)
        return list({encode(part): part for part in parts}.values())


def with_recorded(figures: Figures, shown: Json) -> Figures:
    """The figures, with those that a record shows in their place."""
    exact = {key: Decimal(repr(one)) if key == "sum" else one for key, one in shown.items()}
    return structs.replace(figures, **exact)


def _plain(figures: Figures, key: str) -> object:
    return plain_number(figures.sum) if key == "sum" else getattr(figures, key)

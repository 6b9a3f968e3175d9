"""Looks for a request of one action that meets a goal, or proves that there is none.

It starts with the rules that changed. The others are the same under both revisions, so at first
they are only a few unknowns: "one of them permits it", "one denies it". That proves most safe
changes at once, however large the policy is. An example needs real rules in their place, so each
round encodes more of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace
from functools import partial
from random import Random
from typing import Any

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.context.accessed import keys_read
from gateway.policy.context.schemas import json_type
from gateway.policy.kinds import KINDS
from gateway.policy.source_text import cedar_text
from gateway.policy.vocabulary import ACTIONS, PROFILE, TRACKING
from gateway.protocol import Json
from gateway.text import quotable
from gateway.workbench.calls import Answer, Call, Counterexample, Unknown, Verdict, is_looser
from gateway.workbench.edits import Edit, Edits, Input
from gateway.workbench.prover.decision import Decider
from gateway.workbench.prover.declared import has_nested_names
from gateway.workbench.prover.figures import Drift
from gateway.workbench.prover.formulas import (
    Formula,
    GaveUp,
    Unsupported,
    all_of,
    any_of,
    implies,
    negate,
)
from gateway.workbench.prover.outcomes import Outcomes
from gateway.workbench.prover.overlap import that_can_overlap
from gateway.workbench.prover.queries import Query
from gateway.workbench.prover.reads import Read, reads_of, values_counted
from gateway.workbench.prover.request import NEW, UnknownRequest
from gateway.workbench.prover.solver import Model, Solver
from gateway.workbench.prover.texts import same
from gateway.workbench.prover.values import at_path, of_type

_FIRST_BATCH = 32  # Each later round doubles the number of rules.
_ATTEMPTS = 6  # Solutions that the engine may reject.
_MAX_QUOTE = 120


_Goal = Callable[[Outcomes], Sequence[Formula]]  # The ways to meet it, the most telling first.
_Confirm = Callable[[Answer, Answer], bool]


class Search:
    """The encoding of one query. Later goals reuse the rules that earlier ones needed."""

    def __init__(
        self,
        edits: Edits,
        query: Query,
        changed: Sequence[Rule],
        drift_of: Callable[[str], Drift],
        deadline: float,
        *,
        is_anywhere: bool = False,
    ) -> None:
        """Unless `is_anywhere`, outcomes differ only where one of the `changed` rules applies."""
        self._edits, self._query = edits, query
        self._actions = (query.action, query.also) if query.also else (query.action,)
        self._solver = solver = Solver(deadline)
        self._request = UnknownRequest(solver, edits, query, drift_of)
        self._deciders = [
            Decider(solver, edits, self._request, one, is_listing=query.is_listing)
            for one in self._actions
        ]
        self._changed = None if is_anywhere else changed
        self._chance = Random(0)
        self._rules = [
            list(filter(self._covers, [*own, *edits.affected]))
            for own in (edits.removed, edits.added)
        ]
        affected = set(edits.affected)
        self._unencoded = [one for one in edits.kept if self._covers(one) and one not in affected]
        self._is_narrowed = False
        self._current: list[Outcomes] | None = None
        self._encode([one for one in self._unencoded if one.tracker] + self._sharing_arguments())

    def widening(self, edit: Edit | None = None, *, wants_example: bool = True) -> Verdict:
        """None if it is proved that the edit, or the whole change, does not widen this action."""
        confirm = is_looser if wants_example else None
        if edit is None:
            return self._find(Outcomes.widening, confirm)
        rules, altered = self._edits.rules_of(edit), self._edits.altered_by(edit)
        condition = self._involves(edit, rules)
        if not (edit.rules or edit.alters):  # It is to a profile's settings.
            return self._find(Outcomes.widening, confirm, condition)
        if not any(map(self._deciders[0].covers, rules)):
            return None
        goal = partial(Outcomes.widening_by, rules=rules, altered=altered)
        return self._find(goal, confirm, condition, aside=self._edits.altered - altered)

    def uncounted(self, tracker: str) -> Verdict:
        """A call that the tracker counts under the old revision, and not under the new."""

        def confirm(before: Answer, after: Answer) -> bool:
            return (
                tracker in set(before.counted_by) - set(after.counted_by)
                and before.outcome != "deny"
            )

        return self._find(lambda outcomes: [outcomes.uncounted(tracker)], confirm)

    def _find(
        self,
        goal: _Goal,
        confirm: _Confirm | None,
        condition: Formula = True,
        aside: Set[Input] = frozenset(),
    ) -> Verdict:
        """Without `confirm`, it only tries for a proof.

        An example is clearer if the inputs `aside`, which other edits alter, play no part.
        """
        rejected: list[Formula] = []
        try:
            while True:
                own, *also = self._outcomes()
                goes_on = all_of(*(negate(one.new.denies) for one in also))
                # Two actions can read the same arguments differently, so then it is no fact.
                is_fact = self._query.is_listing or not ACTIONS[self._query.action].takes_arguments
                ways = [all_of(way, condition, goes_on if is_fact else True) for way in goal(own)]
                if not self._solver.is_possible(any_of(*ways)):
                    return None
                if confirm is None:
                    return Unknown("it is not proved, and there are enough examples already")
                preferred = [
                    all_of(*(any_of(*one) for one in own.results)),
                    own.agree_on(set(aside)),
                ]
                is_real = all_of(goes_on, self._is_realistic(), *rejected)
                models = (self._solver.example(all_of(way, is_real), preferred) for way in ways)
                if (model := next(filter(None, models), None)) is None:
                    if not self._unencoded:
                        return Unknown(self._why_unconfirmed(ways))
                    self._encode_more()
                    continue
                for call in self._calls(model, own):
                    if confirm(*(answers := call.answers(*self._request.policies))):
                        return Counterexample(call, *answers, self._request.note(model))
                if not self._encode_those_for(call):
                    if len(rejected) == _ATTEMPTS:
                        return Unknown(self._why_unconfirmed(ways))
                    results = (one for result in own.results for one in result)
                    rejected.append(negate(all_of(*(same(one, model[one]) for one in results))))
        except GaveUp:
            return Unknown("the solver ran out of time")
        except Unsupported:  # Outside a rule, so it cannot be left unconstrained.
            return Unknown("a name or a pattern is too long for the solver")

    def _is_realistic(self) -> Formula:
        """No rule that is not encoded has a part, and the arguments are ones that can be sent."""
        others = (negate(one) for each in self._outcomes() for one in each.others)
        return all_of(*others, self._request.is_consistent(), self._gives_values())

    def _outcomes(self) -> list[Outcomes]:
        if self._current is None:
            self._current = [Outcomes(one, self._rules, self._unencoded) for one in self._deciders]
        return self._current

    def _calls(self, model: Model, outcomes: Outcomes) -> Iterator[Call]:
        for call in self._request.calls(model, self._query.call, self._chance):
            if self._query.is_listing:
                yield replace(call, arguments={}, is_listing=True, any_uri=self._query.any_uri)
                return
            for one in (call, *outcomes.lapses.spoiled(model, call)):
                yield one
                # With no schema, a value is unusable unless it has the type that rules expect.
                yield replace(one, input_schema=_schema_of(one.arguments))

    def _gives_values(self) -> Formula:
        """A call that a tracker adds up has a number for it."""
        needs = []
        for decider in (one for one in self._deciders if one.action in TRACKING):
            for rule in filter(decider.covers, self._rules[NEW]):
                for read in values_counted(rule, self._request.policies[NEW]):
                    if read.use == "number":
                        value = at_path(self._request.arguments.value, str(read.path[0]).split("."))
                        is_number = any_of(
                            *(all_of(one.guard, one.value >= 0) for one in of_type("Long", value))
                        )
                        needs.append(implies(decider.result(NEW, rule).true, is_number))
        return all_of(*needs)

    def _involves(self, edit: Edit, rules: Sequence[Rule]) -> Formula:
        """That the request is of the user, sandbox, profile or server that the edit is made to."""
        if edit.entity is None or any(map(_looks_up_others, rules)):
            return True
        kind, name = edit.entity
        entities = self._request.principal, self._request.resource
        ids = [one.ids[kind] for one in entities if kind in one.ids]
        # A team or a repository has no single id in a request.
        return any_of(*(same(one, name) for one in ids)) if ids else kind != PROFILE

    def _covers(self, rule: Rule) -> bool:
        return any(one.covers(rule) for one in self._deciders)

    def _encode(self, rules: Sequence[Rule]) -> None:
        added = dict.fromkeys(rules)
        self._rules = [[*own, *added] for own in self._rules]
        self._unencoded = [one for one in self._unencoded if one not in added]
        self._current = None

    def _encode_more(self) -> None:
        if not self._is_narrowed and self._changed is not None:
            self._is_narrowed = True
            self._unencoded = that_can_overlap(self._unencoded, self._changed, self._query)
        # What an example lacks is mostly a permit.
        ordered = sorted(
            self._unencoded, key=lambda one: (one.effect != "permit", one.approval is not None)
        )
        self._encode(ordered[: max(_FIRST_BATCH, len(self._rules[NEW]))])

    def _encode_those_for(self, call: Call) -> bool:
        """The rules that the real engine applied to the call. False if all are encoded."""
        unencoded, policies = set(self._unencoded), self._request.policies
        missing = [one for one in call.rules_in(policies[NEW], self._actions) if one in unencoded]
        deciding = {rule for answer in call.answers(*policies) for rule in answer.rules}
        missing.sort(key=lambda one: one.id not in deciding)
        self._encode(missing[: max(_FIRST_BATCH, len(self._rules[NEW]))])
        return bool(missing)

    def _sharing_arguments(self) -> list[Rule]:
        """The rules whose refusal of an argument can lapse through what an encoded rule reads.

        They compare it with another type, or read a kind that is declared above or below another.
        """
        policy = self._request.policies[NEW]

        def typed(rule: Rule) -> set[Read]:
            return {one for one in reads_of(rule.condition, policy) if one.is_typed}

        def shares(rule: Rule) -> bool:
            is_retyped = ours and any(ours.get(one[:2], set()) - {one.use} for one in typed(rule))
            return bool(is_retyped or (is_nested and keys_read(rule.condition) & KINDS.keys()))

        ours: dict[object, set[object]] = defaultdict(set)
        for read in (read for rule in self._rules[NEW] for read in typed(rule)):
            ours[read[:2]].add(read.use)
        is_nested = has_nested_names(policy.declarations)
        return list(filter(shares, self._unencoded))

    def _why_unconfirmed(self, ways: Sequence[Formula]) -> str:
        rules = dict.fromkeys(one for own in self._rules for one in own)
        for test in (
            test for one in self._deciders for each in one.evaluators for test in each.unsupported
        ):
            if rule := next(
                (one for one in rules if test in expressions.walk(one.condition)), None
            ):
                quoted = quotable(cedar_text(test), _MAX_QUOTE)
                return f"the solver cannot evaluate `{quoted}` in rule {rule.id}"
        if not self._solver.is_possible(ways[0]):
            return "the rules read an argument in another way, so a value that was refused may pass"
        return "the solver could not rule it out, but the engine confirmed none of its calls"


def _schema_of(value: Any) -> Json:
    if isinstance(value, dict):
        return {
            "type": "object",
            "properties": {key: _schema_of(one) for key, one in value.items()},
        }
    if isinstance(value, list):
        return {"type": "array", "items": {"type": sorted(set(map(json_type, value)))}}
    return {"type": json_type(value)}


def _looks_up_others(rule: Rule) -> bool:
    """Whether it reads the parents, attributes or tags of an entity that it names."""
    for operator, body in map(expressions.parts, expressions.walk(rule.condition)):
        if operator in ("in", "is", ".", "has", "getTag", "hasTag"):
            path = expressions.path_of(body["left"])
            if path is None or (path[0] != "context" and len(path) > 1):
                return True
    return False

"""What the rules read of a call's arguments, for an unknown sandbox and tool."""

from collections.abc import Iterator
from itertools import takewhile
from typing import NamedTuple

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.context import accessed
from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.keys import ARGS, ARGUMENT_KEYS, PAST
from gateway.policy.engine.partial import ERROR, Unknowns, possible_results
from gateway.policy.engine.policy import Policy
from gateway.policy.expressions import CONNECTIVES, Expression
from gateway.policy.kinds import KINDS
from gateway.policy.vocabulary import ACTIONS, TOOL
from gateway.protocol import canonical
from gateway.workbench.edits import Input, inputs_of
from gateway.workbench.prover.evaluator import Evaluator
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    negate,
)
from gateway.workbench.prover.request import UnknownRequest

KEY, VALUE = "key", "value"
TRACKER = "tracker"
ELEMENT = None  # A step of a path, into a list.
TYPES = {
    "string": ["String"],
    "number": ["Long", "decimal"],
    "boolean": ["Bool"],
    "array": ["Set"],
    "object": ["Record"],
}


class Read(NamedTuple):
    """One use of an argument."""

    root: str  # A key of the context, or "tracker" for the arguments in a `@value`.
    path: tuple[str | None, ...]
    use: str | bytes  # KEY, VALUE, the JSON type that it is compared with, or a test that compares.

    @property
    def keys(self) -> list[str]:
        """The path, up to the first list."""
        return [str(step) for step in takewhile(lambda step: step is not ELEMENT, self.path)]

    @property
    def is_typed(self) -> bool:
        return self.root != TRACKER and self.use in TYPES


def reads_of(test: Expression, policy: Policy, version: int | None = None) -> set[Read]:
    context = AccessedPaths()
    accessed.collect(test, context, "")

    def below(root: str, path: tuple[str | None, ...], node: AccessedPaths) -> Iterator[Read]:
        uses: list[str | bytes] = [
            *node.compared_with,
            *[canonical([test, version])] * node.meets_any_type,
        ]
        yield from (Read(root, path, use) for use in uses)
        if node.whole and root != "item":
            yield Read(root, path, VALUE)
        for key, inner in node.keys.items():
            yield from [Read(ARGS, (*path, key), KEY)] if root != "item" else ()
            yield from below(root, (*path, key), inner)
        yield from below(root, (*path, ELEMENT), node.element) if node.element else ()

    found = {Read(kind, (), KEY) for kind in KINDS if context.whole or kind in context.keys}
    for root in context.keys.keys() & {*ARGUMENT_KEYS, "item"}:
        found.update(below(root, (), context.keys[root]))
    for name, figures in (context.keys.get(PAST) or AccessedPaths()).keys.items():
        if "seen" in figures.keys and (tracker := policy.trackers.get(name)) and tracker.arguments:
            found.add(Read(TRACKER, tracker.arguments, VALUE))
    return found


def values_counted(rule: Rule, policy: Policy) -> set[Read]:
    """What a track rule reads of each call that it matches."""
    if (
        not (tracker := rule.tracker and policy.trackers[rule.tracker.name])
        or not tracker.arguments
    ):
        return set()
    uses = [VALUE, "number"] if "sum" in policy.figures_read.get(tracker.name, ()) else [VALUE]
    return {Read(TRACKER, tracker.arguments, use) for use in uses}


class Possible(NamedTuple):
    """The results that partial evaluation allows a condition, and when it reaches each test."""

    true: Formula
    false: Formula
    error: Formula
    reached: list[tuple[Formula, Expression]]


class PartialEvaluator:
    """policy/engine/partial.py, for an unknown principal and resource."""

    def __init__(
        self,
        request: UnknownRequest,
        side: int,
        action: str,
        evaluator: Evaluator,
        retyped: set[Input],
    ) -> None:
        """A comparison with one of the `retyped` attributes is another read than it was."""
        self._request, self._side, self._action, self._evaluator = request, side, action, evaluator
        self._policy, self._retyped = request.policies[side], retyped

    def possible(self, condition: Expression) -> Possible:
        operator, body = expressions.parts(condition)
        if operator not in CONNECTIVES:
            return self._test(condition)
        if operator == "!":
            inner = self.possible(body["arg"])
            return inner._replace(true=inner.false, false=inner.true)
        first, then, otherwise = map(self.possible, expressions.as_branches(condition))
        branches = (first.true, then), (first.false, otherwise)
        true, false, error = (
            any_of(*(all_of(guard, one[at]) for guard, one in branches)) for at in (0, 1, 2)
        )
        reached = [
            (all_of(guard, when), test) for guard, one in branches for when, test in one.reached
        ]
        return Possible(true, false, any_of(first.error, error), first.reached + reached)

    def reads(self, rule: Rule) -> Iterator[tuple[Read, Formula]]:
        """Each read, and when the rule makes it."""
        has_arguments = ACTIONS[self._action].takes_arguments
        if not has_arguments and self._action != "getPrompt":  # A tracker reads those of a prompt.
            return
        possible = self.possible(rule.condition)
        counts_errors = rule.errors_deny or rule.approval is not None
        is_kept = any_of(possible.true, all_of(counts_errors, possible.error))
        for when, test in possible.reached:
            is_retyped = self._retyped and not self._retyped.isdisjoint(inputs_of(test))
            for read in reads_of(test, self._policy, self._side if is_retyped else None):
                is_declared = read.root not in KINDS or self._is_declared(read.root)
                yield (
                    read,
                    all_of(has_arguments or read.root == TRACKER, is_kept, when, is_declared),
                )
        for read in values_counted(rule, self._policy):
            yield read, self._evaluator.result(rule.condition).true

    def _test(self, test: Expression) -> Possible:
        def is_unknown(*kinds: str) -> bool:
            given = frozenset([*kinds, *[PAST] * bool(self._policy.trackers)])
            return Unknowns.for_action(
                self._action, any_uri=self._request.any_uri, kinds=given
            ).affect(test)

        is_open = is_unknown() or any_of(
            *(self._is_declared(one) for one in KINDS if is_unknown(one))
        )
        known = self._evaluator.result(test)
        error = any_of(
            all_of(is_open, bool(possible_results(test) & ERROR)),
            all_of(negate(is_open), known.error),
        )
        reached = [] if is_open is False else [(is_open, test)]
        return Possible(any_of(is_open, known.true), any_of(is_open, known.false), error, reached)

    def _is_declared(self, kind: str) -> Formula:
        return (
            self._request.resource.kind == TOOL
            and self._request.items(kind).is_declared[self._side]
        )

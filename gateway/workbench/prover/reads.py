"""What the rules read of a call's arguments, and when a revision stops reading it.

The gateway refuses a call whose argument is unusable, and judges one that is ambiguous in each
reading. It does both only for what the rules of that sandbox and tool read, and by the way in which
they use it. So a revision that stops reading something can allow more, though no permit has grown.
"""

import posixpath
from collections.abc import Iterator
from itertools import takewhile
from typing import Any, NamedTuple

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
from gateway.protocol import Json, as_object, canonical
from gateway.workbench.prover.evaluator import Evaluator
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    negate,
)
from gateway.workbench.prover.items import ITEMS
from gateway.workbench.prover.request import NEW, UnknownRequest, merged, nested
from gateway.workbench.prover.solver import Model
from gateway.workbench.prover.values import Value, at_path, exists, is_a

KEY, VALUE = "key", "value"
_TRACKER = "tracker"
_ELEMENT = None  # A step of a path, into a list.
_TYPES = {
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
        return [str(step) for step in takewhile(lambda step: step is not _ELEMENT, self.path)]

    @property
    def is_typed(self) -> bool:
        return self.root != _TRACKER and self.use in _TYPES


def reads_of(test: Expression, policy: Policy) -> set[Read]:
    context = AccessedPaths()
    accessed.collect(test, context, "")

    def below(root: str, path: tuple[str | None, ...], node: AccessedPaths) -> Iterator[Read]:
        uses: list[str | bytes] = [*node.compared_with, *[canonical(test)] * node.meets_any_type]
        yield from (Read(root, path, use) for use in uses)
        if node.whole and root != "item":
            yield Read(root, path, VALUE)
        for key, inner in node.keys.items():
            yield from [Read(ARGS, (*path, key), KEY)] if root != "item" else ()
            yield from below(root, (*path, key), inner)
        yield from below(root, (*path, _ELEMENT), node.element) if node.element else ()

    found = {Read(kind, (), KEY) for kind in KINDS if context.whole or kind in context.keys}
    for root in context.keys.keys() & {*ARGUMENT_KEYS, "item"}:
        found.update(below(root, (), context.keys[root]))
    for name, figures in (context.keys.get(PAST) or AccessedPaths()).keys.items():
        if "seen" in figures.keys and (tracker := policy.trackers.get(name)) and tracker.arguments:
            found.add(Read(_TRACKER, tracker.arguments, VALUE))
    return found


def values_counted(rule: Rule, policy: Policy) -> set[Read]:
    """What a track rule reads of each call that it matches."""
    if (
        not (tracker := rule.tracker and policy.trackers[rule.tracker.name])
        or not tracker.arguments
    ):
        return set()
    uses = [VALUE, "number"] if "sum" in policy.figures_read.get(tracker.name, ()) else [VALUE]
    return {Read(_TRACKER, tracker.arguments, use) for use in uses}


class Possible(NamedTuple):
    """The results that partial evaluation allows a condition, and when it reaches each test."""

    true: Formula
    false: Formula
    error: Formula
    reached: list[tuple[Formula, Expression]]


class PartialEvaluator:
    """policy/engine/partial.py, for an unknown principal and resource."""

    def __init__(
        self, request: UnknownRequest, side: int, action: str, evaluator: Evaluator
    ) -> None:
        self._request, self._side, self._action, self._evaluator = request, side, action, evaluator
        self._policy = request.policies[side]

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
        if not ACTIONS[self._action].takes_arguments:
            return
        possible = self.possible(rule.condition)
        counts_errors = rule.errors_deny or rule.approval is not None
        is_kept = any_of(possible.true, all_of(counts_errors, possible.error))
        for when, test in possible.reached:
            for read in reads_of(test, self._policy):
                yield (
                    read,
                    all_of(is_kept, when, read.root not in KINDS or self._is_declared(read.root)),
                )
        for read in values_counted(rule, self._policy):
            yield read, self._evaluator.result(rule.condition).true

    def _test(self, test: Expression) -> Possible:
        def is_unknown(*kinds: str) -> bool:
            given = frozenset([*kinds, *[PAST] * bool(self._policy.trackers)])
            return Unknowns.for_action(self._action, any_uri=False, kinds=given).affect(test)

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


class Lapses:
    """When the old revision refuses a call, or judges a reading of it, and the new one does not."""

    def __init__(
        self,
        request: UnknownRequest,
        action: str,
        old: dict[Read, Formula],
        new: dict[Read, Formula],
    ) -> None:
        """`old` and `new` say when each revision makes each read."""
        self._request, self._action = request, action
        self.when: dict[Read, Formula] = {}
        for read, is_read in old.items():
            is_dropped = negate(new.get(read, False))
            if read.root in KINDS and read.use == KEY and request.resource.kind == TOOL:
                is_dropped = any_of(is_dropped, *request.items(read.root).lost.values())
            self.when[read] = all_of(is_read, is_dropped, self._matters(read))
        # Where a schema gives no type, a value must have one of those that it is compared with.
        for read in (one for one in new if one.is_typed):
            others = (when for one, when in old.items() if one[:2] == read[:2] and one.is_typed)
            is_gained = all_of(new[read], negate(old.get(read, False)), any_of(*others))
            is_given = exists(self._value(read)) if _ELEMENT in read.path else self._has_type(read)
            self.when[read] = any_of(self.when.get(read, False), all_of(is_gained, is_given))

    def _matters(self, read: Read) -> Formula:
        """What the new revision sees of a call that this read has a bearing on."""
        if read.root == _TRACKER or (read.root in KINDS and read.use == KEY):
            return True
        if _ELEMENT in read.path:
            return is_a("Set", self._value(read))
        if read.use == KEY:
            return is_a("Record", self._value(read._replace(path=read.path[:-1])))
        is_given = exists(
            self._value(read._replace(root=read.root if read.root == "item" else ARGS))
        )
        return all_of(is_given, negate(read.is_typed and self._has_type(read)))

    def _has_type(self, read: Read) -> Formula:
        return any_of(*(is_a(one, self._value(read)) for one in _TYPES[str(read.use)]))

    def _value(self, read: Read) -> Value:
        """For the element of a list, the list."""
        return at_path(self._request.context(NEW, self._action, read.root), read.keys)

    def spoiled(self, model: Model, arguments: Json) -> Iterator[Json]:
        """The arguments, each time with one that only the old revision is likely to refuse."""
        lapsed = [read for read, when in self.when.items() if model[when]]
        for read in sorted(
            lapsed, key=lambda one: (one.use == KEY and one.root == ARGS, repr(one))
        ):
            for path, value in self._unusable(model, read, arguments):
                yield merged(arguments, nested(path, value))

    def _unusable(
        self, model: Model, read: Read, arguments: Json
    ) -> Iterator[tuple[list[str], Any]]:
        path = read.keys
        if read.root == _TRACKER:
            yield path[0].split("."), -1 if read.use == "number" else {"key": "value"}
        elif read.root in KINDS:
            items = self._request.items(read.root)
            for name in items.no_longer_read(model):
                yield name.split("."), ITEMS[read.root].unusable
                paths = [value for _, value in items.arguments(model)] or items.bases
                yield from (
                    (name.split("."), posixpath.relpath(paths[0], base)) for base in items.bases
                )
        elif _ELEMENT in read.path:
            given: Any = arguments
            for key in path:
                given = as_object(given).get(key)
            yield from ((path, [*given, one]) for one in ("text", 1) if isinstance(given, list))
        elif read.use == KEY:
            yield [*path[:-1], path[-1].swapcase()], 1
        else:
            yield path or ["number"], 1e30

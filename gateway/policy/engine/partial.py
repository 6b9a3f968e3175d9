"""Partial evaluation: the possible results of rules while the context or a URI is unknown.

Cedar evaluates every part of a condition that is known. This module only combines those results
through `&&`, `||`, `!` and `if`, as sets of possibilities.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cedarpy

from gateway.policy import expressions, vocabulary
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import (
    ARGS,
    ARGS_PATH,
    ARGUMENT_KEYS,
    OPTIONAL_KEYS,
    REQUEST_TIME,
    keys_of,
)
from gateway.policy.engine.evaluation import evaluate
from gateway.policy.expressions import Expression
from gateway.protocol import Json, encode

# A condition's possible results are a union of these bits.
TRUE, FALSE, ERROR = 1, 2, 4


class Unknowns(NamedTuple):
    """The parts of a request that partial evaluation treats as unknown."""

    arguments: bool
    time: bool
    uri: bool = False
    other_keys: frozenset[str] = frozenset()  # Of the context, besides the arguments and the time.

    @classmethod
    def for_action(
        cls, action: str, *, any_uri: bool, kinds: frozenset[str] = frozenset()
    ) -> "Unknowns":
        """`kinds` are the optional keys that a call may have. The others are known to be absent."""
        names = frozenset(key.name for key in keys_of(action) if action in key.varies_in)
        others = names - {*ARGUMENT_KEYS, REQUEST_TIME, *(OPTIONAL_KEYS - kinds)}
        return cls(ARGS in names, REQUEST_TIME in names, any_uri, others)

    @property
    def context_keys(self) -> frozenset[str]:
        arguments = ARGUMENT_KEYS if self.arguments else ()
        return self.other_keys.union(arguments, [REQUEST_TIME] if self.time else ())

    def affect(self, expression: Expression) -> bool:
        """Whether the expression reads any of them."""
        operator, body = expressions.parts(expression)
        if operator == "Var":
            if body == "context":
                return bool(self.context_keys)
            return body == "resource" and self.uri
        variable = body["left"].get("Var") if operator in (".", "has", "is", "in") else None
        if variable == "context" and operator == ".":
            return body["attr"] in self.context_keys
        if variable and operator == "has":
            return variable == "context" and body["attr"] in OPTIONAL_KEYS & self.context_keys
        if variable == "resource" and self.uri:
            if operator == ".":
                return bool(body["attr"] == "uri")
            container = body.get("right") or body.get("in")
            return container is not None and not _names_only_groups(container)
        return any(map(self.affect, expressions.children(expression)))


class _Known(NamedTuple):
    position: int


class _Unknown(NamedTuple):
    expression: Expression
    results: int


class _Connective(NamedTuple):
    operator: str
    operands: Sequence["_Plan"]


_Plan = _Known | _Unknown | _Connective


@dataclass(slots=True)
class ResidualRule:
    """A partially evaluated rule: its possible results, and the tests that are still unknown."""

    rule: Rule
    results: int
    unknown_parts: list[Expression]  # Only those that an evaluation can reach.


class RuleGroup:
    """Rules whose known parts are evaluated together. A part that they share is evaluated once."""

    def __init__(self, rules: Sequence[Rule], unknowns: Unknowns) -> None:
        self._unknowns = unknowns
        self._positions: dict[bytes, int] = {}
        self._known: list[Expression] = []
        self._plans = [(rule, self._plan(rule.condition)) for rule in rules]
        self._policies = expressions.policy_set([("permit", part) for part in self._known])
        self.literals = frozenset().union(*map(expressions.entity_literals, self._known))
        self._cache: dict[bytes, list[ResidualRule]] = {}

    def residual_rules(self, request: Json, entities: cedarpy.Entities) -> list[ResidualRule]:
        """The rules that are not sure to be false."""
        matched, errors = evaluate(request, self._policies, entities)
        known = bytearray([FALSE]) * len(self._known)
        for position in matched:
            known[position] = TRUE
        for position in errors:
            known[position] = ERROR
        # Most requests give the same results for the known parts, so cache by those.
        key = bytes(known)
        if (found := self._cache.get(key)) is None:
            if len(self._cache) >= 256:
                self._cache.clear()
            found = self._cache[key] = list(self._fold_all(key))
        return found

    def _fold_all(self, known: bytes) -> Iterator[ResidualRule]:
        for rule, plan in self._plans:
            reached: list[Expression] = []
            if (results := _fold(plan, known, reached)) != FALSE:
                yield ResidualRule(rule, results, reached)

    def _plan(self, expression: Expression) -> _Plan:
        operator, body = expressions.parts(expression)
        if not self._unknowns.affect(expression):
            position = self._positions.setdefault(encode(expression), len(self._known))
            if position == len(self._known):
                self._known.append(expression)
            return _Known(position)
        if operator in ("&&", "||"):
            operands = expressions.operands(operator, expression)
        elif operator == "!":
            operands = [body["arg"]]
        elif operator == "if-then-else":
            operands = [body["if"], body["then"], body["else"]]
        else:
            return _Unknown(expression, possible_results(expression))
        return _Connective(operator, [self._plan(operand) for operand in operands])


def possible_results(test: Expression) -> int:
    """Of a test that is unknown."""
    cannot_raise = "has" in test and expressions.path_of(test["has"]["left"]) in (
        ARGS_PATH,
        ("context",),
    )
    return TRUE | FALSE if cannot_raise else TRUE | FALSE | ERROR


def _names_only_groups(container: Expression) -> bool:
    uids = map(expressions.entity_literal, container.get("Set", [container]))
    return all(uid and uid.type != vocabulary.RESOURCE for uid in uids)


def _fold(plan: _Plan, known: bytes, reached: list[Expression]) -> int:
    if isinstance(plan, _Known):
        return known[plan.position]
    if isinstance(plan, _Unknown):
        reached.append(plan.expression)
        return plan.results
    first, *rest = plan.operands
    results = _fold(first, known, reached)
    if plan.operator == "!":
        return results & ERROR | (FALSE if results & TRUE else 0) | (TRUE if results & FALSE else 0)
    if plan.operator == "if-then-else":
        then = _fold(rest[0], known, reached) if results & TRUE else 0
        otherwise = _fold(rest[1], known, reached) if results & FALSE else 0
        return results & ERROR | then | otherwise
    continues_on = TRUE if plan.operator == "&&" else FALSE
    for operand in rest:
        if not results & continues_on:
            break
        results = results & ~continues_on | _fold(operand, known, reached)
    return results

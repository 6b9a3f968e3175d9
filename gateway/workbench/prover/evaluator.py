"""Evaluates Cedar's expressions on unknown values, and gives formulas for their results."""

import operator as op
from collections.abc import Callable
from functools import partial
from itertools import product
from typing import Any, NamedTuple

from gateway.policy import expressions
from gateway.policy.context import accessed
from gateway.policy.context.keys import PAST
from gateway.policy.expressions import CONNECTIVES, Expression
from gateway.protocol import canonical
from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    Unsupported,
    all_of,
    any_of,
    choose,
    negate,
)
from gateway.workbench.prover.literals import (
    CONSTRUCTORS,
    IPV6_START,
    MILLISECONDS,
    addresses,
    construct,
    literal,
)
from gateway.workbench.prover.solver import Solver
from gateway.workbench.prover.store import Entities
from gateway.workbench.prover.texts import like
from gateway.workbench.prover.values import (
    Case,
    KnownSet,
    Value,
    equal,
    exists,
    guarded,
    in_range,
    of_type,
    plain,
    record,
)

_DAY = MILLISECONDS["d"]
_INTEGERS = ("Long", "datetime", "duration")
_ORDERS = {"<": op.lt, "<=": op.le, ">": op.gt, ">=": op.ge}


def _is_in(inner: tuple[Term, Term], outer: tuple[Term, Term]) -> Formula:
    return all_of(inner[0] >= outer[0], inner[1] <= outer[1])


def _is_in_any(*ranges: str) -> Callable[[Any], Formula]:
    return lambda inner: any_of(*(_is_in(inner, addresses(one)) for one in ranges))


def _divided(unit: str, number: Term) -> Term:
    """Rounded toward zero."""
    divide = op.floordiv if isinstance(number, int) else op.truediv
    return choose(
        number >= 0, divide(number, MILLISECONDS[unit]), -divide(-number, MILLISECONDS[unit])
    )


# Each operator's forms: the types of its operands, the type of its result, and what it does.
_Form = tuple[tuple[str, ...], str, Callable[..., Any]]
_OPERATORS: dict[str, list[_Form]] = {
    **{name: [((one, one), "Bool", order) for one in _INTEGERS] for name, order in _ORDERS.items()},
    **{
        name: [(("decimal", "decimal"), "Bool", order)]
        for name, order in zip(accessed.DECIMAL_METHODS, _ORDERS.values(), strict=True)
    },
    "+": [(("Long", "Long"), "Long", op.add)],
    "-": [(("Long", "Long"), "Long", op.sub)],
    "*": [(("Long", "Long"), "Long", op.mul)],
    "neg": [(("Long",), "Long", op.neg)],
    "containsAll": [(("Set", "Set"), "Bool", lambda one, other: other.is_within(one))],
    "containsAny": [
        (
            ("Set", "Set"),
            "Bool",
            lambda one, other: (
                other.has_any(one.contains)
                if isinstance(other, KnownSet)
                else one.has_any(other.contains)
            ),
        )
    ],
    "isEmpty": [(("Set",), "Bool", lambda one: negate(one.has_any(lambda _: True)))],
    "offset": [(("datetime", "duration"), "datetime", op.add)],
    "durationSince": [(("datetime", "datetime"), "duration", op.sub)],
    "toDate": [(("datetime",), "datetime", lambda time: time - time % _DAY)],
    "toTime": [(("datetime",), "duration", lambda time: time % _DAY)],
    **{
        f"to{name}": [(("duration",), "Long", partial(_divided, unit))]
        for name, unit in zip(
            ("Days", "Hours", "Minutes", "Seconds", "Milliseconds"), MILLISECONDS, strict=True
        )
    },
    "isInRange": [(("ipaddr", "ipaddr"), "Bool", _is_in)],
    "isIpv4": [(("ipaddr",), "Bool", lambda one: one[0] < IPV6_START)],
    "isIpv6": [(("ipaddr",), "Bool", lambda one: one[0] >= IPV6_START)],
    "isLoopback": [(("ipaddr",), "Bool", _is_in_any("127.0.0.0/8", "::1"))],
    "isMulticast": [(("ipaddr",), "Bool", _is_in_any("224.0.0.0/4", "ff00::/8"))],
}


class Result(NamedTuple):
    """When a condition is true, and when it is false. Otherwise it raises an error."""

    true: Formula
    false: Formula

    @property
    def error(self) -> Formula:
        return negate(any_of(*self))


class Evaluator:
    """Evaluates conditions for one action, under one revision."""

    def __init__(
        self,
        solver: Solver,
        variables: dict[str, Value],
        entities: Entities,
        results: Callable[[Expression], dict[bytes, Result]],
    ) -> None:
        """`results` gives the cache for a test. Revisions share it if they agree on the test."""
        self._solver = solver
        self._variables = variables
        self._entities = entities
        self._results = results
        self.unsupported: list[Expression] = []

    def result(self, condition: Expression) -> Result:
        operator, body = expressions.parts(condition)
        if operator not in CONNECTIVES:
            cache, key = self._results(condition), canonical(condition)
            if key not in cache:
                cache[key] = self._test(condition)
            return cache[key]
        if operator == "!":
            return Result(*reversed(self.result(body["arg"])))
        test, then, otherwise = expressions.as_branches(condition)
        first = self.result(test)
        branches = [
            (guard, self.result(one))
            for guard, one in zip(first, (then, otherwise), strict=True)
            if guard is not False
        ]
        return Result(
            *(any_of(*(all_of(guard, one[at]) for guard, one in branches)) for at in (0, 1))
        )

    def _test(self, test: Expression) -> Result:
        try:
            _check_supported(test)
            cases = of_type("Bool", self._value(test))
        except Unsupported:
            self.unsupported.append(test)
            value, is_fine = self._solver.boolean(None), self._solver.boolean(True)
            cases = plain("Bool", value, is_fine)
        return Result(
            any_of(*(all_of(one.guard, one.value) for one in cases)),
            any_of(*(all_of(one.guard, negate(one.value)) for one in cases)),
        )

    def _value(self, expression: Expression) -> Value:
        operator, body = expressions.parts(expression)
        if operator == "Value":
            return literal(self._solver, body)
        if operator == "Var":
            return self._variables[body]
        if operator in CONSTRUCTORS and len(body) == 1:
            return construct(operator, body[0].get("Value"))
        if operator == "if-then-else":
            true, false = self.result(body["if"])
            return guarded(true, self._value(body["then"])) + guarded(
                false, self._value(body["else"])
            )
        if operator in CONNECTIVES:
            result = self.result(expression)
            return plain("Bool", result.true, any_of(*result))
        # The order of the keys in Cedar's JSON is not that of the operands.
        named = {} if isinstance(body, list) else body
        if operator == "is" and "in" in named:
            is_type = {"is": {"left": body["left"], "entity_type": body["entity_type"]}}
            return self._value(
                expressions.binary(
                    "&&", is_type, expressions.binary("in", body["left"], body["in"])
                )
            )
        is_binary = operator != "Record" and "right" in named
        children = [body["left"], body["right"]] if is_binary else expressions.children(expression)
        operands = [self._value(one) for one in children]
        if operator in _OPERATORS:
            return [case for form in _OPERATORS[operator] for case in _applied(form, operands)]
        return self._other(operator, body, operands)

    def _other(self, operator: str, body: Any, operands: list[Value]) -> Value:
        """The operators that take operands of any type, or that look entities up."""
        solver, are_fine = self._solver, all_of(*map(exists, operands))
        if operator == "Set":
            return plain("Set", KnownSet(solver, operands), are_fine)
        if operator == "Record":
            return record(dict(zip(body, operands, strict=True)), are_fine)
        if operator in ("==", "!="):
            is_equal = equal(solver, *operands)
            return plain("Bool", is_equal if operator == "==" else negate(is_equal), are_fine)
        found = (
            guarded(case.guard, self._on(case, operator, body, operands[-1]))
            for case in operands[0]
        )
        return [case for value in found for case in value]

    def _on(self, left: Case, operator: str, body: Any, right: Value) -> Value:
        match operator, left.type:
            case "like", "String":
                return plain("Bool", like(left.value, expressions.pieces_of(body["pattern"])))
            case "contains", "Set":
                return plain("Bool", left.value.contains(right), exists(right))
            case "is", "Entity":
                return plain("Bool", left.value.type == body["entity_type"])
            case "in", "Entity":
                return [
                    case
                    for group in right
                    for case in guarded(group.guard, self._is_in(left, group))
                ]
            case "." | "has", "Entity" | "Record":
                get = (
                    left.value
                    if left.type == "Record"
                    else partial(self._entities.attribute, left.value)
                )
                return (
                    get(body["attr"])
                    if operator == "."
                    else plain("Bool", exists(get(body["attr"])))
                )
            case "getTag" | "hasTag", "Entity":
                if not isinstance(name := body["right"].get("Value"), str):
                    raise Unsupported
                tag = self._entities.tag(left.value, name)
                return tag if operator == "getTag" else plain("Bool", exists(tag))
            case "like" | "contains" | "is" | "in" | "." | "has" | "getTag" | "hasTag", _:
                return []
        raise Unsupported

    def _is_in(self, entity: Case, group: Case) -> Value:
        def is_in(value: Value) -> Formula:
            groups = of_type("Entity", value)
            return any_of(
                *(
                    all_of(one.guard, self._entities.is_in(entity.value, one.value))
                    for one in groups
                )
            )

        if group.type != "Set":
            return plain("Bool", is_in([group._replace(guard=True)]), group.type == "Entity")
        has_other = group.value.has_any(lambda one: negate(exists(of_type("Entity", one))))
        return plain("Bool", group.value.has_any(is_in), negate(has_other))


def _applied(form: _Form, operands: list[Value]) -> Value:
    types, kind, function = form
    if len(types) != len(operands):
        return []
    found: Value = []
    for cases in product(*map(of_type, types, operands)):
        value = function(*(case.value for case in cases))
        fits = kind == "Bool" or in_range(value)
        found += plain(kind, value, all_of(*(case.guard for case in cases), fits))
    return found


def _check_supported(test: Expression) -> None:
    """These records hold only the keys that some rule names, so no test may take one whole."""
    context = accessed.AccessedPaths()
    accessed.collect(test, context, "")
    past = context.keys.get(PAST) or accessed.AccessedPaths()
    if any(one.whole for one in (context, past, *past.keys.values())):
        raise Unsupported

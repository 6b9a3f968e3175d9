"""Finds which argument paths an expression reads, and what it expects to find there."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from gateway.policy import expressions
from gateway.policy.context.keys import ARGS, ARGS_PATH, DECIMAL_ARGS, DECIMAL_SUM, FOUND, PAST_PATH
from gateway.policy.context.schemas import Shape
from gateway.policy.expressions import CONTEXT, Expression
from gateway.protocol import Json

DECIMAL_METHODS = ("lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual")
_JSON_TYPES = {bool: "boolean", int: "number", str: "string", list: "array"}


@dataclass(slots=True)
class AccessedPaths:
    """A tree of the paths that rules access. Each node says how its value is used."""

    whole: bool = False  # The value is used, not only its presence or some of its keys.
    has_tested: bool = False
    compared_with: set[str] = field(default_factory=set)  # The types of literals.
    keys: dict[str, "AccessedPaths"] = field(default_factory=dict)
    element: "AccessedPaths | None" = None
    rule: str = ""  # The id of the first rule that accesses this path.
    shape: Shape | None = field(default=None, compare=False)  # Caches the last input schema.
    attribute_types: set[str] = field(default_factory=set)  # Those of attributes and tags.
    meets_any_type: bool = False  # It is compared with another argument, or a computed value.

    def at(self, path: tuple[str, ...], rule: str) -> "AccessedPaths":
        node = self
        for key in path:
            node = node.keys.setdefault(key, AccessedPaths(rule=rule))
        return node

    def elements(self) -> "AccessedPaths":
        self.element = self.element or AccessedPaths(rule=self.rule)
        return self.element

    def part_of(self, value: Any) -> Any:
        """The value without the keys that are not accessed."""
        if self.whole or not isinstance(value, dict):
            return value
        return {key: inner.part_of(value[key]) for key, inner in self.keys.items() if key in value}

    def used_as(self, shape: Shape) -> set[str]:
        """The types that a server's coercion of this value could matter in."""
        declared = (shape.types or ()) if self.meets_any_type else ()
        admitted = ("number" if one == "integer" else one for one in declared)
        return {*self.compared_with, *self.attribute_types, *admitted}

    def compare_with(self, literal: Expression, entities: Sequence[Json] = ()) -> None:
        operator, body = expressions.parts(literal)
        if operator == "Value":
            self.compared_with.update(_type_of(body))
        elif operator == "decimal":
            self.compared_with.add("number")
        elif operator == "Set":
            self.compared_with.add("array")
            for item in body:
                self.elements().compare_with(item, entities)
        elif operator == "Record":
            self.compared_with.add("object")
            for key, item in body.items():
                self.at((key,), self.rule).compare_with(item, entities)
        else:
            self._compare_with_variable(literal, entities)

    def _compare_with_variable(self, operand: Expression, entities: Sequence[Json]) -> None:
        values = _attribute_values(operand, entities)
        if values is None:
            self.meets_any_type = self.elements().meets_any_type = True
        for value in values or ():
            self.attribute_types.update(_type_of(value))
            if isinstance(value, list):
                self.elements().attribute_types.update(*map(_type_of, value))

    def look_up_in(self, operand: Expression, entities: Sequence[Json]) -> None:
        """Notes that this value is compared with each element of a set."""
        whole_set = AccessedPaths(element=self)
        whole_set.compare_with(operand, entities)


def collect(
    expression: Expression, context: AccessedPaths, rule: str, entities: Sequence[Json] = ()
) -> None:
    """Add what `expression` reads to `context`, whose keys are those of Cedar's context."""

    def node_at(operand: Expression) -> AccessedPaths | None:
        path = expressions.context_path(operand)
        return None if path is None else context.at(path, rule)

    operator, body = expressions.parts(expression)
    if expression == CONTEXT:
        context.whole = context.at((ARGS,), rule).whole = True
    elif node := node_at(expression):
        node.whole = True
    elif operator == "has" and (node := node_at(body["left"])):
        node.at((body["attr"],), rule).has_tested = True
    else:
        for child in expressions.children(expression):
            collect(child, context, rule, entities)
        if operator in ("==", "!=", "containsAll", "containsAny"):
            for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
                if node := node_at(one):
                    node.compare_with(other, entities)
        elif operator == "contains":
            if node := node_at(body["left"]):
                node.elements().compare_with(body["right"], entities)
            if node := node_at(body["right"]):
                node.look_up_in(body["left"], entities)


def keys_read(expression: Expression) -> frozenset[str]:
    """The keys of the context that an expression reads, or tests for."""
    paths = AccessedPaths()
    collect(expression, paths, "")
    return frozenset(paths.keys)


def reads_found(expression: Expression) -> bool:
    return FOUND in keys_read(expression)


def with_decimal_args(expression: Expression, *, as_decimal: bool = False) -> Expression:
    """Rewrite the arguments and sums that are used as decimals to read the decimal copy."""
    operator, body = expressions.parts(expression)
    path = expressions.path_of(expression)
    if as_decimal and path and path[:2] == ARGS_PATH:
        return expressions.access(CONTEXT, DECIMAL_ARGS, *path[2:])
    if as_decimal and path and path[:2] == PAST_PATH and path[3:] == ("sum",):
        return expressions.access(body["left"], DECIMAL_SUM)
    if operator == "if-then-else":
        branches = {
            key: with_decimal_args(branch, as_decimal=as_decimal and key != "if")
            for key, branch in body.items()
        }
        return {operator: branches}
    wants_decimals = operator in DECIMAL_METHODS or (
        operator in ("==", "!=", "contains", "containsAll", "containsAny")
        and any(map(_is_decimal_literal, expressions.children(expression)))
    )
    return expressions.with_children(
        expression, lambda child: with_decimal_args(child, as_decimal=wants_decimals)
    )


def _type_of(value: Any) -> list[str]:
    return [_JSON_TYPES[type(value)]] if type(value) in _JSON_TYPES else []


def _attribute_values(operand: Expression, entities: Sequence[Json]) -> list[Any] | None:
    """What the entities hold under the name that `operand` reads, or None if it reads none."""
    operator, body = expressions.parts(operand)
    if operator == "getTag" and isinstance(name := body["right"].get("Value"), str):
        group = "tags"
    elif operator == "." and CONTEXT not in expressions.walk(operand):
        group, name = "attrs", body["attr"]
    else:
        return None
    return [one[group][name] for one in entities if name in one.get(group, ())] or None


def _is_decimal_literal(expression: Expression) -> bool:
    return "decimal" in expression or any("decimal" in item for item in expression.get("Set", ()))

"""Finds which argument paths an expression reads, and what it expects to find there."""

from dataclasses import dataclass, field

from gateway.policy import expressions
from gateway.policy.context.keys import ARGS, ARGS_PATH, DECIMAL_ARGS
from gateway.policy.context.schemas import Shape
from gateway.policy.expressions import CONTEXT, Expression

DECIMAL_METHODS = ("lessThan", "lessThanOrEqual", "greaterThan", "greaterThanOrEqual")
_JSON_TYPES = {bool: "boolean", int: "number", str: "string"}


@dataclass(slots=True)
class AccessedPaths:
    """A tree of the paths that rules access. Each node says how its value is used."""

    whole: bool = False  # The value is used, not only its presence or some of its keys.
    has_tested: bool = False
    compared_with: set[str] = field(default_factory=set)
    keys: dict[str, "AccessedPaths"] = field(default_factory=dict)
    element: "AccessedPaths | None" = None
    rule: str = ""  # The id of the first rule that accesses this path.
    shape: Shape | None = field(default=None, compare=False)  # Caches the last input schema.

    def at(self, path: tuple[str, ...], rule: str) -> "AccessedPaths":
        node = self
        for key in path:
            node = node.keys.setdefault(key, AccessedPaths(rule=rule))
        return node

    def elements(self) -> "AccessedPaths":
        self.element = self.element or AccessedPaths(rule=self.rule)
        return self.element

    def compare_with(self, literal: Expression) -> None:
        operator, body = expressions.parts(literal)
        if operator == "Value" and type(body) in _JSON_TYPES:
            self.compared_with.add(_JSON_TYPES[type(body)])
        elif operator == "decimal":
            self.compared_with.add("number")
        elif operator == "Set":
            self.compared_with.add("array")
            for item in body:
                self.elements().compare_with(item)
        elif operator == "Record":
            self.compared_with.add("object")
            for key, item in body.items():
                self.at((key,), self.rule).compare_with(item)


def collect(expression: Expression, context: AccessedPaths, rule: str) -> None:
    """Add what `expression` reads to `context`, whose keys are those of Cedar's context."""

    def node_at(operand: Expression) -> AccessedPaths | None:
        path = expressions.path_of(operand)
        return context.at(path[1:], rule) if path and path[0] == "context" else None

    operator, body = expressions.parts(expression)
    if expression == CONTEXT:
        context.whole = context.at((ARGS,), rule).whole = True
    elif node := node_at(expression):
        node.whole = True
    elif operator == "has" and (node := node_at(body["left"])):
        node.at((body["attr"],), rule).has_tested = True
    else:
        for child in expressions.children(expression):
            collect(child, context, rule)
        if operator in ("==", "!=", "containsAll", "containsAny"):
            for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
                if node := node_at(one):
                    node.compare_with(other)
        elif operator == "contains":
            if node := node_at(body["left"]):
                node.elements().compare_with(body["right"])
            if node := node_at(body["right"]):
                for item in body["left"].get("Set", ()):
                    node.compare_with(item)


def keys_read(expression: Expression) -> frozenset[str]:
    """The keys of the context that an expression reads, or tests for."""
    paths = AccessedPaths()
    collect(expression, paths, "")
    return frozenset(paths.keys)


def with_decimal_args(expression: Expression, *, as_decimal: bool = False) -> Expression:
    """Rewrite the arguments that are used as decimals to read the decimal copy."""
    operator, body = expressions.parts(expression)
    path = expressions.path_of(expression)
    if as_decimal and path and path[:2] == ARGS_PATH:
        return expressions.access(CONTEXT, DECIMAL_ARGS, *path[2:])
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


def _is_decimal_literal(expression: Expression) -> bool:
    return "decimal" in expression or any("decimal" in item for item in expression.get("Set", ()))

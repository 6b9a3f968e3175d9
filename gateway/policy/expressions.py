"""Helpers for Cedar's JSON form of expressions, in which each node is `{operator: body}`."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import cedarpy

from gateway.policy.vocabulary import Uid
from gateway.protocol import Json, encode

Expression = Json

TRUE: Expression = {"Value": True}
CONTEXT: Expression = {"Var": "context"}
CONNECTIVES = ("&&", "||", "!", "if-then-else")
_OPERANDS = frozenset({"left", "right", "arg", "if", "then", "else", "in"})


def parts(expression: Expression) -> tuple[str, Any]:
    return next(iter(expression.items()))


def children(expression: Expression) -> list[Expression]:
    operator, body = parts(expression)
    if operator in ("Value", "Var"):
        return []
    if isinstance(body, list):
        return body
    return [child for key, child in body.items() if operator == "Record" or key in _OPERANDS]


def with_children(expression: Expression, change: Callable[[Expression], Expression]) -> Expression:
    operator, body = parts(expression)
    if operator in ("Value", "Var"):
        return expression
    if isinstance(body, list):
        return {operator: [change(child) for child in body]}
    return {
        operator: {
            key: change(child) if operator == "Record" or key in _OPERANDS else child
            for key, child in body.items()
        }
    }


def walk(expression: Expression) -> Iterator[Expression]:
    pending = [expression]
    while pending:
        node = pending.pop()
        yield node
        pending += children(node)


def operands(operator: str, expression: Expression) -> list[Expression]:
    """The operands of a chain of `&&` or `||`, in the order that Cedar evaluates them."""
    found, pending = [], [expression]
    while pending:
        node = pending.pop()
        if operator in node:
            pending += (node[operator]["right"], node[operator]["left"])
        else:
            found.append(node)
    return found


def leaves(condition: Expression) -> list[Expression]:
    """The tests that a condition joins with `&&`, `||`, `!` and `if`."""
    if parts(condition)[0] not in CONNECTIVES:
        return [condition]
    return [leaf for child in children(condition) for leaf in leaves(child)]


def as_branches(expression: Expression) -> tuple[Expression, Expression, Expression]:
    """An `&&`, `||` or `if` as three parts: a test, then what follows on true and on false."""
    operator, body = parts(expression)
    if operator == "&&":
        return body["left"], body["right"], {"Value": False}
    if operator == "||":
        return body["left"], TRUE, body["right"]
    return body["if"], body["then"], body["else"]


def chain(operator: str, items: Sequence[Expression]) -> Expression:
    """Join operands as a balanced tree. The meaning is the same, and a long chain stays shallow."""
    if len(items) == 1:
        return items[0]
    middle = len(items) // 2
    left, right = chain(operator, items[:middle]), chain(operator, items[middle:])
    return binary(operator, left, right)


def balanced(expression: Expression) -> Expression:
    operator, _ = parts(expression)
    if operator in ("&&", "||"):
        return chain(operator, [balanced(item) for item in operands(operator, expression)])
    return with_children(expression, balanced)


def binary(operator: str, left: Expression, right: Expression) -> Expression:
    return {operator: {"left": left, "right": right}}


def access(base: Expression, *names: str) -> Expression:
    for name in names:
        base = {".": {"left": base, "attr": name}}
    return base


def path_of(expression: Expression) -> tuple[str, ...] | None:
    """`context.args.a` as `("context", "args", "a")`; None for any other kind of expression."""
    names = []
    while "." in expression:
        names.append(expression["."]["attr"])
        expression = expression["."]["left"]
    return (expression["Var"], *reversed(names)) if "Var" in expression else None


def context_path(expression: Expression) -> tuple[str, ...] | None:
    """`context.args.a` as `("args", "a")`; None for anything outside `context`."""
    path = path_of(expression)
    return path[1:] if path and path[0] == "context" else None


def pieces_of(pattern: list[Any]) -> list[str]:
    """The texts before, between and after the wildcards of a `like`."""
    pieces = [""]
    for part in pattern:
        if part == "Wildcard":
            pieces.append("")
        else:
            pieces[-1] += part["Literal"]
    return pieces


def entity_literal(expression: Expression) -> Uid | None:
    value = expression.get("Value")
    return Uid(**value["__entity"]) if isinstance(value, dict) and "__entity" in value else None


def entity_literals(expression: Expression) -> frozenset[Uid]:
    return frozenset(filter(None, map(entity_literal, walk(expression))))


def policy_set(policies: Sequence[tuple[str, Expression]]) -> cedarpy.PolicySet:
    """Parse `(effect, condition)` pairs. Each policy's id is its position."""
    anything = {"op": "All"}
    static = {
        str(position): {
            "effect": effect,
            "principal": anything,
            "action": anything,
            "resource": anything,
            "conditions": [{"kind": "when", "body": condition}],
        }
        for position, (effect, condition) in enumerate(policies)
    }
    document = {"staticPolicies": static, "templates": {}, "templateLinks": []}
    return cedarpy.PolicySet.from_json_str(encode(document).decode())

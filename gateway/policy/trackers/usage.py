"""Finds which figures of which trackers rules read, and which way a higher figure moves them."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import PAST, PAST_PATH, as_written
from gateway.policy.expressions import Expression

_EITHER = frozenset({True, False})
_GREATER = (">", ">=", "greaterThan", "greaterThanOrEqual")
_LESS = ("<", "<=", "lessThan", "lessThanOrEqual")


def reads(expression: Expression) -> Iterator[tuple[Expression, tuple[str, ...]]]:
    """Each use of `context.past`, with the names that follow it: a tracker's, then a figure's."""
    path = expressions.path_of(expression)
    if "has" in expression:
        path = expressions.path_of({".": expression["has"]})
    if path and path[:2] == PAST_PATH:
        yield expression, (*path[2:3], *map(as_written, path[3:]))
    else:
        for child in expressions.children(expression):
            yield from reads(child)


def figures_read(conditions: Iterable[Expression]) -> dict[str, set[str]]:
    """By tracker."""
    found: dict[str, set[str]] = defaultdict(set)
    for _, names in (one for condition in conditions for one in reads(condition)):
        if names:
            found[names[0]].update(names[1:2])
    return dict(found)


def readers(rules: Iterable[Rule]) -> list[Rule]:
    """Most rules are ruled out by their text, which is much quicker than by their condition."""
    possible = (rule for rule in rules if PAST in rule.text or "\\" in rule.text)
    return [rule for rule in possible if any(reads(rule.condition))]


def restricts(rule: Rule, tracker: str) -> frozenset[bool]:
    """Holds True if more calls in the tracker can make the rule stricter, and False if looser."""
    found = directions(rule.condition, tracker)
    if found and (rule.tracker or (rule.effect == "permit" and rule.approval is not None)):
        return _EITHER  # An approval rule both permits and asks.
    return found if rule.effect == "forbid" else _reversed(found)


def directions(node: Expression, tracker: str) -> frozenset[bool]:
    """Holds True if a higher figure can raise a value or make it true, and False if lower it."""
    if (path := expressions.path_of(node)) is not None:
        return frozenset({True} if path[:3] == (*PAST_PATH, tracker) else ())
    operator, body = expressions.parts(node)
    is_binary = operator != "Record" and isinstance(body, dict) and "right" in body
    operands = [body["left"], body["right"]] if is_binary else expressions.children(node)
    found = [directions(one, tracker) for one in operands]
    if operator == "has" or not any(found):
        return frozenset()
    if operator in ("&&", "||", "+"):
        return found[0] | found[1]
    if operator in ("-", *_GREATER):
        return found[0] | _reversed(found[1])
    if operator in _LESS:
        return _reversed(found[0]) | found[1]
    if operator in ("!", "neg"):
        return _reversed(found[0])
    constant = next((one["Value"] for one in operands if "Value" in one), None)
    if operator == "*" and isinstance(constant, int) and constant >= 0:
        return found[0] | found[1]
    is_figure = any(map(expressions.path_of, operands))
    if operator in ("==", "!=") and is_figure and (constant is True or constant == 0):
        # No figure is below zero, so `!= 0` is `> 0`.
        rises = (operator == "==") == (constant is True)
        return frozenset({rises})
    return _EITHER


def _reversed(found: frozenset[bool]) -> frozenset[bool]:
    return frozenset(not one for one in found)

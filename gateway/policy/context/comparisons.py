"""Tells which contexts differ only in numbers that the rules cannot tell apart.

An amount or a tracker's figure changes with every call. But if rules only compare it with fixed
numbers, alone or in a sum, all that matters is how those comparisons come out. Contexts in which
they come out the same get the same answer, so Cedar need judge only one of them.
"""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gateway.policy import expressions
from gateway.policy.context.arguments import LONG_LIMIT
from gateway.policy.expressions import Expression
from gateway.protocol import Json, encode

_Path = tuple[str, ...]  # Under `context`.
_Compute = Callable[[Json], int]  # Given a context.

_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
_MAX_NODES = 200  # In all comparisons, which bounds the time that a key takes.


class Comparisons:
    """The comparisons of whole numbers in some rules, and the values that only they read."""

    def __init__(self, conditions: Sequence[Expression]) -> None:
        uses = [use for condition in conditions for use in _uses(condition)]
        others = {path for path, comparison in uses if comparison is None}
        self._tree: Json = {}  # Of those values' paths. A leaf is None.
        tests: dict[bytes, Expression] = {}
        for path, comparison in uses:
            if comparison and not any(path[:end] in others for end in range(len(path) + 1)):
                _add(self._tree, path)
                tests[encode(comparison)] = comparison
        if sum(1 for test in tests.values() for _ in expressions.walk(test)) > _MAX_NODES:
            self._tree, tests = {}, {}
        self._tests = [_compiled(test) for test in tests.values()]

    def key(self, context: Json) -> str | None:
        """Equal for contexts that get the same answer. None if no value can be left out."""
        if not self._tests:
            return None
        try:
            results = [test(context) for test in self._tests]
        except (KeyError, TypeError, OverflowError):
            return None
        return encode([results, _without(context, self._tree)]).decode()


def _uses(node: Expression) -> Iterator[tuple[_Path, Expression | None]]:
    """Each use of a value in `context`, other than by `has`, with its comparison if it has one."""
    name, body = expressions.parts(node)
    if (path := expressions.context_path(node)) is not None:
        yield path, None
    elif name in _ORDER and _is_number(body["left"]) and _is_number(body["right"]):
        yield from ((path, node) for side in body.values() for path, _ in _uses(side))
    elif name != "has" or expressions.context_path(body["left"]) is None:
        for child in expressions.children(node):
            yield from _uses(child)


def _is_number(node: Expression) -> bool:
    """Whether it is made only of whole numbers, values in `context`, and arithmetic."""
    name, body = expressions.parts(node)
    if name in _ARITHMETIC:
        return _is_number(body["left"]) and _is_number(body["right"])
    return type(body) is int if name == "Value" else bool(expressions.context_path(node))


def _compiled(node: Expression) -> _Compute:
    """The function raises wherever Cedar would have an error."""
    name, body = expressions.parts(node)
    if name == "Value":
        return lambda _: body
    if path := expressions.context_path(node):
        return lambda context: _number_at(context, path)
    combine = _ORDER.get(name) or _ARITHMETIC[name]
    left, right = _compiled(body["left"]), _compiled(body["right"])

    def compute(context: Json) -> int:
        result: int = combine(left(context), right(context))
        if not -LONG_LIMIT <= result < LONG_LIMIT:
            raise OverflowError
        return result

    return compute


def _number_at(value: Any, path: _Path) -> int:
    for name in path:
        value = value[name]
    if type(value) is not int:
        raise TypeError
    return value


def _add(tree: Json, path: _Path) -> None:
    for name in path[:-1]:
        tree[name] = tree.get(name) or {}
        tree = tree[name]
    tree[path[-1]] = None


def _without(record: Json, tree: Json) -> Json:
    copy = record.copy()
    for name, inner in tree.items():
        copy[name] = None if inner is None else _without(record[name], inner)
    return copy

"""Replaces the strings of a call that no rule can tell apart with one placeholder.

Cedar cannot build a string. So if a field is only compared with values that do not come from the
call, all that matters is which of the policy's own strings it holds, and which `like` patterns it
may match. Most calls of a tool then have the same context, and Cedar judges that once.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from gateway.policy import expressions
from gateway.policy.context.keys import ARGS
from gateway.policy.expressions import CONTEXT, Expression, context_path, pieces_of
from gateway.protocol import Json

_COMPARISONS = ("==", "!=", "contains", "containsAny", "containsAll")

_Path = tuple[str, ...]  # Under `context`.
_Pattern = list[str]  # The literal pieces of a `like` pattern.


class KnownStrings:
    """The strings in some rules and their entities, and what else the rules ask of each field."""

    def __init__(self, conditions: Sequence[Expression], entities: list[Json]) -> None:
        literals = [node.get("Value") for one in conditions for node in expressions.walk(one)]
        self._known = frozenset(_strings([literals, entities]))
        self._placeholder = "?"
        while self._placeholder in self._known:
            self._placeholder += "?"
        self._patterns: dict[_Path, list[_Pattern]] = {}
        self._exact: set[_Path] = set()
        for path, pattern in (use for one in conditions for use in _other_uses(one)):
            if pattern is None or _may_match(self._placeholder, pattern):
                self._exact.add(path[:2])
            else:
                self._patterns.setdefault(path[:2], []).append(pattern)

    def reduced(self, kind: str, item: Any) -> Any:
        if not isinstance(item, dict):
            return self._reduced((kind,), item)
        if (kind,) in self._exact:
            return item
        return {name: self._reduced((kind, name), value) for name, value in item.items()}

    def reduced_arguments(self, arguments: Json) -> Json:
        """Only an argument that is a string is replaced. Lists and objects stay whole."""
        if (ARGS,) in self._exact:
            return arguments
        return {
            name: self._reduced((ARGS, name), value) if isinstance(value, str) else value
            for name, value in arguments.items()
        }

    def _reduced(self, path: _Path, value: Any) -> Any:
        if path in self._exact or () in self._exact:
            return value
        if isinstance(value, list):
            known = [one for one in value if one in self._known]
            return known if len(known) == len(value) else [*known, self._placeholder]
        if not isinstance(value, str) or value in self._known:
            return value
        for pattern in self._patterns.get(path, ()):
            if _may_match(value, pattern):
                return value
        return self._placeholder


def _may_match(text: str, pattern: _Pattern) -> bool:
    """False only if the text surely does not match. Cedar has the last word on the rest."""
    return all(map(text.__contains__, pattern))


def _other_uses(node: Expression) -> Iterator[tuple[_Path, _Pattern | None]]:
    """Each use of a value in `context`, with its pattern if it is a `like`.

    A comparison with a value from elsewhere is left out.
    """
    operator, body = expressions.parts(node)
    if (path := context_path(node)) is not None:
        yield path, None
        return
    if operator in ("has", "like") and (path := context_path(body["left"])) is not None:
        yield from [(path, pieces_of(body["pattern"]))] if operator == "like" else []
        return
    if operator in _COMPARISONS:
        for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
            if context_path(one) and CONTEXT not in expressions.walk(other):
                return
    for child in expressions.children(node):
        yield from _other_uses(child)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for one in value.values() if isinstance(value, dict) else value:
            yield from _strings(one)

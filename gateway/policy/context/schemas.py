"""Reads what a tool's input schema declares at one path: its types, default, keys and items."""

from collections.abc import Iterable
from functools import cached_property
from types import EllipsisType
from typing import Any
from urllib.parse import unquote

from gateway.protocol import Json, as_object

_MAX_NODES = 500
_MAX_DEPTH = 32
_MAX_STEPS = 200_000
_MAX_REUSABLE_STEPS = 1_000


class SchemaTooComplex(Exception):
    """Reading an input schema would exceed a limit on depth or work."""


class _Budget:
    """Limits the work on one whole schema, since `$ref` can multiply it."""

    steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise SchemaTooComplex


def json_type(value: Any) -> str:
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "boolean"
    if isinstance(value, int | float):
        return "number"
    if isinstance(value, str):
        return "string"
    return "array" if isinstance(value, list) else "object"


class Shape:
    """The schemas that describe one path in the arguments, with `$ref` and unions followed."""

    def __init__(
        self, root: Any, alternatives: Iterable[Any] | None = None, work: _Budget | None = None
    ) -> None:
        self._root = root
        self._budget = work or _Budget()
        self._nodes: list[Json] = []
        self._types_of: dict[int, set[str] | None] = {}
        self._children: dict[str | EllipsisType | None, Shape] = {}  # Cached for each list item.
        self.types = self._union([root] if alternatives is None else list(alternatives), 0)
        self.default: Any = None
        self._properties: dict[str, list[Any]] = {}
        for node in self._nodes:
            if self.default is None:
                self.default = node.get("default")
            for name, schema in as_object(node.get("properties")).items():
                self._properties.setdefault(name, []).append(schema)
        self._budget.spend(sum(map(len, self._properties.values())))

    @cached_property
    def keys(self) -> list[str]:
        return list(self._properties)

    def declares(self, name: str) -> bool:
        return name in self._properties

    def is_reusable_for(self, root: Any) -> bool:
        """False once the shape has grown large: a recursive schema has unlimited paths."""
        return self._root is root and self._budget.steps <= _MAX_REUSABLE_STEPS

    def admits(self, value: Any) -> bool:
        kind = json_type(value)
        if self.types is None or kind in self.types:
            return True
        return kind == "number" and "integer" in self.types and value % 1 == 0

    def key(self, name: str) -> "Shape":
        named = self._properties.get(name)
        child = name if named else None
        if child not in self._children:
            alternatives = named or self._all("additionalProperties")
            self._children[child] = Shape(self._root, alternatives, self._budget)
        return self._children[child]

    def item(self) -> "Shape":
        if ... not in self._children:
            alternatives = self._all("items") + self._all("prefixItems")
            self._children[...] = Shape(self._root, alternatives, self._budget)
        return self._children[...]

    def _all(self, keyword: str) -> list[Any]:
        found = [node.get(keyword) for node in self._nodes]
        flat = [one for value in found for one in (value if isinstance(value, list) else [value])]
        self._budget.spend(len(flat))
        return [schema for schema in flat if isinstance(schema, dict)]

    def _union(self, alternatives: list[Any], depth: int) -> set[str] | None:
        self._budget.spend(len(alternatives))
        # An alternative with no type does not allow every type: it may only add a constraint.
        declared = [types for one in alternatives if (types := self._visit(one, depth))]
        return set().union(*declared) if declared else None

    def _visit(self, node: Any, depth: int) -> set[str] | None:
        if not isinstance(node, dict):
            return None
        if id(node) in self._types_of:
            return self._types_of[id(node)]
        if depth > _MAX_DEPTH or len(self._nodes) > _MAX_NODES:
            raise SchemaTooComplex
        self._types_of[id(node)] = None
        self._nodes.append(node)
        branches = [self._resolve(node.get("$ref"))]
        for keyword in ("anyOf", "oneOf", "allOf"):
            if isinstance(node.get(keyword), list):
                branches += node[keyword]
        inherited = self._union(branches, depth + 1)
        for listed in (node.get("type"), node.get("enum")):
            self._budget.spend(len(listed) // 10 if isinstance(listed, list) else 0)
        self._types_of[id(node)] = types = _own_types(node) or inherited
        return types

    def _resolve(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node = self._root
        self._budget.spend(len(reference) // 10)
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
                self._budget.spend(len(node))
                node = {str(position): item for position, item in enumerate(node)}
            node = as_object(node).get(key)
        return node


def _own_types(node: Json) -> set[str]:
    declared = node.get("type")
    if isinstance(declared, str):
        return {declared}
    if isinstance(declared, list):
        return {kind for kind in declared if isinstance(kind, str)}
    values = [node["const"]] if "const" in node else node.get("enum")
    return set(map(json_type, values)) if isinstance(values, list) else set()

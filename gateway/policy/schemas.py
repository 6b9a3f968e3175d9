"""Reads what a tool's input schema declares at one place: its types, default, keys and items."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from gateway.protocol import Json, as_object

_MAX_NODES = 500
_MAX_DEPTH = 32


class SchemaTooComplex(Exception):
    pass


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
    """The schemas that describe one place in the arguments, with `$ref` and unions followed."""

    def __init__(self, root: Any, alternatives: Iterable[Any] | None = None) -> None:
        self._root = root
        self._nodes: list[Json] = []
        self._types_of: dict[int, set[str] | None] = {}
        self._is_top = alternatives is None
        self._of_keys: dict[str, Shape] = {}
        self.types = self._union([root] if alternatives is None else list(alternatives), 0)

    @cached_property
    def default(self) -> Any:
        defaults = (node.get("default") for node in self._nodes)
        return next((default for default in defaults if default is not None), None)

    @cached_property
    def keys(self) -> list[str]:
        return [key for node in self._nodes for key in as_object(node.get("properties"))]

    def describes(self, schema: Any) -> bool:
        return self._is_top and self._root is schema

    def admits(self, value: Any) -> bool:
        kind = json_type(value)
        if self.types is None or kind in self.types:
            return True
        return kind == "number" and "integer" in self.types and value % 1 == 0

    def key(self, name: str) -> "Shape":
        if (shape := self._of_keys.get(name)) is None:
            properties = (as_object(node.get("properties")) for node in self._nodes)
            named = [declared[name] for declared in properties if name in declared]
            shape = Shape(self._root, named or self._all("additionalProperties"))
            # Only the top level is kept: a schema that refers to itself has places without end.
            if named and self._is_top:
                self._of_keys[name] = shape
        return shape

    def item(self) -> "Shape":
        return Shape(self._root, self._all("items") + self._all("prefixItems"))

    def _all(self, keyword: str) -> list[Any]:
        found = [node.get(keyword) for node in self._nodes]
        flat = [one for value in found for one in (value if isinstance(value, list) else [value])]
        return [schema for schema in flat if isinstance(schema, dict)]

    def _union(self, alternatives: list[Any], depth: int) -> set[str] | None:
        # An alternative that names no type does not lift the others': it may only add a constraint.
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
        self._types_of[id(node)] = types = _own_types(node) or inherited
        return types

    def _resolve(self, reference: Any) -> Any:
        if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
            return None
        node = self._root
        for step in reference.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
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

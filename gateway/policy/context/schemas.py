"""Reads what a tool's input schema declares at one path: its types, defaults, keys and items."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property, lru_cache
from types import EllipsisType
from typing import Any, NamedTuple
from urllib.parse import unquote

from gateway.protocol import Json, as_object, encode

_MAX_NODES = 500
_MAX_DEPTH = 32
_MAX_STEPS = 200_000
_MAX_REUSABLE_STEPS = 1_000
_STEPS_PER_PATTERN = 100
_ANYTHING: Json = {}
_TESTED_KEYWORDS = frozenset({"type", "required", "properties"})


class SchemaTooComplex(Exception):
    """Reading an input schema would exceed a limit on depth or work."""


class _Document:
    """One whole schema. It limits the work on it, since `$ref` can multiply that."""

    def __init__(self, root: Any) -> None:
        self.root = root
        self.steps = 0

    def spend(self, steps: int) -> None:
        self.steps += steps
        if self.steps > _MAX_STEPS:
            raise SchemaTooComplex

    def resolve(self, reference: Any) -> list[Any]:
        """All that a `$ref` may mean. Base URIs are not tracked, so there may be several."""
        if not isinstance(reference, str):
            return []
        self.spend(len(reference) // 10)
        address, _, fragment = reference.partition("#")
        if fragment and fragment[0] != "/":
            return self._named.get(f"#{fragment}", [])
        if address:
            documents = self._named.get(address.rpartition("/")[2], [])
        elif (found := self._follow(self.root, fragment)) is not None:
            return [found]
        else:
            documents = self._named.get("", [])
        return [self._follow(document, fragment) for document in documents]

    def _follow(self, node: Any, pointer: str) -> Any:
        for step in pointer.split("/")[1:]:
            key = unquote(step).replace("~1", "/").replace("~0", "~")
            if isinstance(node, list):
                self.spend(len(node))
                node = {str(position): item for position, item in enumerate(node)}
            node = as_object(node).get(key)
        return node

    @cached_property
    def _named(self) -> dict[str, list[Any]]:
        """Schemas by "#anchor", and by the last part of their `$id`. Under "" are all with one."""
        named: dict[str, list[Any]] = {}
        pending = [self.root]
        while pending:
            node = pending.pop()
            inner = node.values() if isinstance(node, dict) else node
            pending += [one for one in inner if isinstance(one, dict | list)]
            self.spend(1 + len(inner) // 10)
            for keyword in ("$anchor", "$dynamicAnchor", "$id"):
                if isinstance(name := as_object(node).get(keyword), str):
                    names = {"", name.rstrip("#").rpartition("/")[2]}
                    for key in names if keyword == "$id" else [f"#{name}"]:
                        named.setdefault(key, []).append(node)
        return named


class _Choice(NamedTuple):
    """Subschemas of which one applies. With a condition, they are its `then` and its `else`."""

    options: list[Json]
    condition: Json | None = None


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
        self, root: Any, alternatives: Iterable[Any] | None = None, work: _Document | None = None
    ) -> None:
        self._document = work or _Document(root)
        self._tops = _schemas([root] if alternatives is None else alternatives)
        self._nodes: list[Json] = []
        self._types_of: dict[int, set[str] | None] = {}
        self._choices: dict[int, list[_Choice]] = {}  # By the id of the node that has them.
        self._children: dict[str | EllipsisType | None, Shape] = {}  # Cached for each list item.
        self._variants: dict[tuple[tuple[int, ...], ...], Variant] = {}
        self.types = self._union(self._tops, 0)
        self._properties: dict[str, list[Any]] = {}
        for node in self._nodes:
            for name, schema in as_object(node.get("properties")).items():
                self._properties.setdefault(name, []).append(schema)
        self._document.spend(sum(map(len, self._properties.values())))
        self.defaults = _distinct(one for one in self.values_of("default") if one is not None)
        self.default: Any = self.defaults[0] if self.defaults else None
        self._open = [one for some in self._choices.values() for one in some if one.options[1:]]

    @cached_property
    def keys(self) -> list[str]:
        return list(self._properties)

    def declares(self, name: str) -> bool:
        return name in self._properties

    def may_take(self, name: str) -> bool:
        """False if properties are listed without it, or an empty list admits no other."""
        if self.keys:
            return self.declares(name)
        variant = self.variant(None)
        return not variant.has_properties or variant.takes(name)

    def values_of(self, keyword: str) -> list[Any]:
        return [node[keyword] for node in self._nodes if keyword in node]

    def nested(self, depth: int) -> Iterator[tuple[tuple[str, ...], "Shape", bool]]:
        """Each key down to a depth, through lists too, with its shape and if it is required."""
        for owner in (self, self.item()) if depth else ():
            required = [name for names in owner.values_of("required") for name in _listed(names)]
            for key in owner.keys:
                yield (key,), owner.key(key), key in required
                for path, shape, is_required in owner.key(key).nested(depth - 1):
                    yield (key, *path), shape, is_required

    def is_reusable_for(self, root: Any) -> bool:
        """False once the shape has grown large: a recursive schema has unlimited paths."""
        return self._document.root is root and self._document.steps <= _MAX_REUSABLE_STEPS

    def admits(self, value: Any) -> bool:
        kind = json_type(value)
        if self.types is None or kind in self.types:
            return True
        return kind == "number" and "integer" in self.types and value % 1 == 0

    def key(self, name: str) -> "Shape":
        named = self._properties.get(name)
        child = name if named else None
        if child not in self._children:
            self._children[child] = self.part(named or self._all("additionalProperties"))
        return self._children[child]

    def item(self) -> "Shape":
        if ... not in self._children:
            self._children[...] = self.part(self._all("items") + self._all("prefixItems"))
        return self._children[...]

    def part(self, schemas: list[Any]) -> "Shape":
        """The shape of some other subschemas of the same document."""
        return Shape(self._document.root, schemas, self._document)

    def variant(self, given: Json | None) -> "Variant":
        """The part of this shape that can apply to an object. With None, to any object."""
        kept = tuple([self._possible(one, given) for one in self._open]) if self._open else ()
        if (variant := self._variants.get(kept)) is None:
            self._document.spend(len(self._nodes))
            narrowed = dict(zip(map(id, self._open), kept, strict=True))
            branches = {
                owner: [[one.options[at] for at in narrowed.get(id(one), [0])] for one in choices]
                for owner, choices in self._choices.items()
            }
            variant = self._variants[kept] = Variant(self, self._document, self._tops, branches)
        return variant

    def _possible(self, choice: _Choice, given: Json | None) -> tuple[int, ...]:
        """The positions of the options that the object does not surely fail."""
        every = tuple(range(len(choice.options)))
        if choice.condition is not None:
            return {True: (0,), False: (1,), None: every}[self._holds(choice.condition, given)]
        self._document.spend(len(every) // 3)
        fitting = (at for at in every if not self._fails(choice.options[at], given))
        return tuple(fitting) or every

    def _fails(self, option: Json, given: Json | None) -> bool:
        referred = (one.options[0] for one in self._choices[id(option)] if not one.options[1:])
        return any(self._holds(node, given) is False for node in (option, *referred))

    def _holds(self, node: Json, given: Json | None) -> bool | None:
        """Whether an object fits the type, `required` and constants. None if it may or may not."""
        if (types := _own_types(node)) and "object" not in types:
            return False
        if given is None:
            return None
        required, properties = node.get("required"), as_object(node.get("properties"))
        names = [name for name in _listed(required) if isinstance(name, str)]
        self._document.spend((len(names) + len(properties) + len(given)) // 10)
        # A default, or a key in another letter case, may yet give the server a value.
        folded = {key.casefold() for key in given}
        if any(name.casefold() not in folded and not self.key(name).defaults for name in names):
            return False
        results = {_is_constant(as_object(one), given.get(key)) for key, one in properties.items()}
        if False in results:
            return False
        is_sure = node.keys() <= _TESTED_KEYWORDS and all(name in given for name in names)
        return True if is_sure and None not in results else None

    def _all(self, keyword: str) -> list[Any]:
        found = self.values_of(keyword)
        flat = [one for value in found for one in (value if isinstance(value, list) else [value])]
        self._document.spend(len(flat))
        return flat

    def _union(self, alternatives: list[Json], depth: int) -> set[str] | None:
        self._document.spend(len(alternatives))
        # An alternative with no type does not allow every type: it may only add a constraint.
        declared = [types for one in alternatives if (types := self._visit(one, depth))]
        return set().union(*declared) if declared else None

    def _visit(self, node: Json, depth: int) -> set[str] | None:
        if id(node) in self._types_of:
            return self._types_of[id(node)]
        if depth > _MAX_DEPTH or len(self._nodes) > _MAX_NODES:
            raise SchemaTooComplex
        self._document.spend(len(node) // 10)
        self._types_of[id(node)] = None
        self._nodes.append(node)
        choices = self._choices[id(node)] = [one for one in self._choices_in(node) if one.options]
        plain = [one for options, test in choices if test is None for one in options]
        inherited = self._union(plain, depth + 1)
        conditional = [one for options, test in choices if test is not None for one in options]
        self._union(conditional, depth + 1)  # These say nothing of the type when they do not apply.
        for listed in (node.get("type"), node.get("enum")):
            self._document.spend(len(_listed(listed)) // 10)
        self._types_of[id(node)] = types = _own_types(node) or inherited
        return types

    def _choices_in(self, node: Json) -> Iterator[_Choice]:
        for keyword, value in node.items():
            if keyword in ("$ref", "$dynamicRef"):
                yield _Choice(_schemas(self._document.resolve(value)))
            elif keyword in ("anyOf", "oneOf"):
                yield _Choice(_schemas(_listed(value)))
            elif keyword == "allOf":
                yield from (_Choice([one]) for one in _schemas(_listed(value)))
            elif keyword == "if":
                branches = [as_object(node.get(name)) or _ANYTHING for name in ("then", "else")]
                yield _Choice(branches, value if isinstance(value, dict) else {"not": value})
            elif keyword in ("dependentSchemas", "dependencies"):
                for name, schema in as_object(value).items():
                    if isinstance(schema, dict):
                        yield _Choice([schema, _ANYTHING], {"required": [name]})


class Variant:
    """The subschemas that can apply to one object, and what a server may do with its keys."""

    def __init__(
        self,
        shape: Shape,
        document: _Document,
        tops: list[Json],
        branches: dict[int, list[list[Json]]],
    ) -> None:
        self._shape = shape
        self._document = document
        self._tops = tops
        self._branches = branches  # For each node, groups of subschemas of which one applies.
        self._defaults: dict[str, list[Any]] = {}
        self._taken: dict[str, bool] = {}
        nodes: dict[int, Json] = {}
        pending = list(tops)
        while pending:
            if id(node := pending.pop(0)) not in nodes:
                nodes[id(node)] = node
                pending += [one for group in branches[id(node)] for one in group]
        self._nodes = list(nodes.values())
        self.lists_keys = any(node.get("properties") or _is_closed(node) for node in self._nodes)
        self.has_properties = self.lists_keys or any("properties" in node for node in self._nodes)

    def defaults(self, name: str) -> list[Any]:
        """What the server may use for a key that is left out. None stands for nothing."""
        shape = self._shape
        if not (shape.key(name).defaults and shape.declares(name)):
            return shape.key(name).defaults or [None]
        if name not in self._defaults:
            own = {
                id(node): shape.part([node["properties"][name]]).defaults
                for node in self._nodes
                if name in as_object(node.get("properties"))
            }
            found = _distinct(value for values in own.values() for value in values)
            is_sure = self._always(lambda node: bool(own.get(id(node))))
            self._defaults[name] = found if is_sure else [*found, None]
        return self._defaults[name]

    def takes(self, name: str) -> bool:
        """Whether the key is declared, or expressly admitted, whichever subschemas apply."""
        if name not in self._taken:
            self._document.spend(1)  # The agent chooses the names, and each is cached.
            self._taken[name] = self._always(lambda node: self._names(node, name))
        return self._taken[name]

    def _names(self, node: Json, name: str) -> bool:
        if name in as_object(node.get("properties")) or _is_open(node):
            return True
        patterns = as_object(node.get("patternProperties"))
        self._document.spend(_STEPS_PER_PATTERN * len(patterns))
        return any(_matcher(pattern)(name) for pattern in patterns)

    def _always(self, holds: Callable[[Json], bool]) -> bool:
        """Whether some subschema has the property, however each open choice is made."""
        self._document.spend(len(self._nodes) // 3)
        known: dict[int, bool] = {}

        def test(node: Json) -> bool:
            if id(node) not in known:
                known[id(node)] = False  # Ends a cycle.
                groups = self._branches[id(node)]
                known[id(node)] = holds(node) or any(all(map(test, group)) for group in groups)
            return known[id(node)]

        return any(map(test, self._tops))


def _is_open(node: Json) -> bool:
    more = node.get("additionalProperties", node.get("unevaluatedProperties"))
    return more is True or isinstance(more, dict)


def _is_closed(node: Json) -> bool:
    return node.get("additionalProperties") is False


def _is_constant(schema: Json, value: Any) -> bool | None:
    """Whether a value is one that `const` or `enum` allows. None if a server might differ."""
    allowed = [schema["const"]] if "const" in schema else _listed(schema.get("enum"))[:_MAX_NODES]
    if {type(one) for one in allowed} != {type(value)} or not isinstance(value, str | int):
        return None
    if value in allowed:
        return True if schema.keys() <= {"const", "enum", "type"} else None
    is_near = str(value).casefold() in (str(one).casefold() for one in allowed)
    return None if is_near or len(allowed) == _MAX_NODES else False


@lru_cache(256)
def _matcher(pattern: str) -> Callable[[str], bool]:
    """A server wrote the pattern, so it is run by Rust's engine, which takes linear time."""
    from pydantic_core import SchemaError, SchemaValidator, core_schema

    try:
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python
    except SchemaError:
        return lambda _: False


def _distinct(values: Iterable[Any]) -> list[Any]:
    return list({encode(value): value for value in values}.values())


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def _schemas(values: Iterable[Any]) -> list[Json]:
    return [value for value in values if isinstance(value, dict)]


def _own_types(node: Json) -> set[str]:
    declared = node.get("type")
    if isinstance(declared, str):
        return {declared}
    if isinstance(declared, list):
        return {kind for kind in declared if isinstance(kind, str)}
    values = [node["const"]] if "const" in node else node.get("enum")
    return set(map(json_type, values)) if isinstance(values, list) else set()

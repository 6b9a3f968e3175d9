"""What the checks know before there is a request: each variable's type and attributes."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, NamedTuple

from gateway.policy import vocabulary
from gateway.policy.checks.operators import ANY, Types, types_of
from gateway.policy.checks.values import ENTITY, RECORD, Value, constant
from gateway.policy.context.keys import ARGUMENT_KEYS, DECIMAL_ARGS, DECIMAL_SUM, KEYS, PAST
from gateway.policy.context.schemas import Shape
from gateway.policy.engine.entities import EntityStore, uid_of
from gateway.policy.kinds import KINDS, Kind
from gateway.policy.trackers.tally import FIGURES
from gateway.policy.vocabulary import ENTITY_TYPES, NEW_SANDBOX_ATTRIBUTES, Entity, Uid
from gateway.protocol import Json

Path = tuple[str, ...]

_BUILT_IN = {str: "String", bool: "Bool", list: "Set<String>"}
_STRING: Types = frozenset({"String"})
_ITEM: Types = frozenset({"String", "Long", "Bool"})
_FROM_JSON = {
    "boolean": "Bool",
    "integer": "Long",
    "number": "Long",
    "string": "String",
    "array": "Set",
    "object": "Record",
}


class Member(NamedTuple):
    """An attribute or tag. An `optional` one may be missing; of an `open` one nothing is known."""

    presence: Literal["always", "optional", "open", "never"]
    value: Value = Value(ANY)


class RequestEnv:
    """A request environment: the types of the variables for one action, and optionally one tool."""

    def __init__(
        self,
        action: str,
        declared: "Declared",
        tool: Entity | None = None,
        shape: Shape | None = None,
        resource_type: str | None = None,
    ) -> None:
        self.action = action
        kind = vocabulary.ACTIONS[action]
        self._declared = declared
        self._shape = shape
        self._hints = dict(tool.attributes) if tool else {}
        self._hints.pop("reviewed", None)  # It changes while a policy is in force.
        action_uid = Uid(vocabulary.ACTION, action)
        self.variables = {
            "principal": Value(ENTITY, kind=kind.principal_type),
            "action": constant(action_uid)._replace(ancestors={action_uid}),
            "resource": Value(ENTITY, kind=resource_type or kind.resource_type),
            "context": Value(RECORD),
        }
        if tool:
            ancestors = declared.store.ancestors(tool)
            self.variables["resource"] = constant(tool.uid)._replace(ancestors=ancestors)

    def member(self, path: Path | None) -> Member:
        """The attribute at a path such as `resource.name`."""
        if path is None:
            return Member("open")
        if path[0] == "context":
            return self._of_context(path[1:])
        if len(path) > 2:
            return Member("open")
        kind, name = str(self.variables[path[0]].kind), path[1]
        if path[0] == "resource" and name in self._hints:
            return Member("always", constant(self._hints[name]))
        if path[0] == "resource" and kind == vocabulary.SANDBOX and name in NEW_SANDBOX_ATTRIBUTES:
            value = Value(frozenset({NEW_SANDBOX_ATTRIBUTES[name]}))
            return Member("optional" if name == "lifetime" else "always", value)
        if types := self._declared.built_in[kind].get(name):
            return Member("always", Value(types))
        if types := self._declared.attributes[kind].get(name):
            return Member("optional", Value(types))
        return Member("never" if self._declared.is_complete else "open")

    def tag(self, owner: Value, name: Value) -> Member:
        if owner.kind is None or not self._declared.is_complete:
            return Member("open")
        tags = self._declared.tags[owner.kind]
        if owner.kind == vocabulary.SANDBOX:  # `sandbox create --tag` can set any, as a string.
            types = tags.get(name.constant, _STRING) if name.constant else ANY
            return Member("optional" if name.constant else "open", Value(types))
        if name.constant is None:
            return Member("open" if tags else "never")
        declared = tags.get(name.constant)
        return Member("open", Value(declared)) if declared else Member("never")

    def _of_context(self, path: Path) -> Member:
        key = KEYS.get(path[0])
        if key is None or self.action not in key.actions:
            return Member("never")
        if key.name in KINDS:
            return _of_kind(KINDS[key.name], path[1:])
        if key.name == PAST:
            return _of_past(path[1:])
        if len(path) == 1:
            return Member("always", Value(frozenset({key.type})))
        if key.name not in ARGUMENT_KEYS or self.action not in key.varies_in:
            return Member("never")
        types = self._argument_types(path[1:])
        if key.name == DECIMAL_ARGS and "Long" in types:
            types = types - {"Long"} | {"decimal"}
        return Member("optional", Value(types))

    def _argument_types(self, path: Path) -> Types:
        shape = self._shape
        for name in path:
            shape = shape and shape.key(name)
        named = _FROM_JSON.keys() & ((shape and shape.types) or ())
        return frozenset(_FROM_JSON[name] for name in named or _FROM_JSON)


def _of_past(path: Path) -> Member:
    """Another check reports the names that are wrong."""
    if len(path) < 2:
        return Member("open", Value(RECORD))
    kind = (FIGURES | {DECIMAL_SUM: "decimal"}).get(path[1])
    return Member("open", Value(frozenset({kind}) if kind else ANY))


def _of_kind(kind: Kind, path: Path) -> Member:
    if not path:
        return Member("optional", Value(RECORD if kind.fields else _ITEM))
    if path[0] not in kind.fields:
        return Member("open")  # Another check reports it.
    presence: Any = "optional" if path[0] in kind.optional else "always"
    return Member(presence, Value(frozenset({kind.fields[path[0]]})))


class Declared:
    """The attributes and tags that each entity type can have, built in or from entities/."""

    def __init__(
        self, entities: Sequence[Json], profiles: Collection[str], *, is_complete: bool
    ) -> None:
        self.store = EntityStore(entities, ())
        self.profiles = profiles
        self.is_complete = is_complete  # False if a file of entities/ could not be read.
        self.built_in = {
            kind: {
                name: frozenset({_BUILT_IN[value]})
                for name, value in vocabulary.ATTRIBUTES.get(kind, {}).items()
            }
            for kind in ENTITY_TYPES
        }
        for kind, names in self.store.derived.items():
            for name in names:
                derived = _BUILT_IN[vocabulary.DERIVED_ATTRIBUTES[kind][name]]
                self.built_in[kind][name] = frozenset({derived})
        self.attributes: dict[str, dict[str, Types]] = defaultdict(dict)
        self.tags: dict[str, dict[str, Types]] = defaultdict(dict)
        for entity in entities:
            kind = uid_of(entity["uid"]).type
            _add(self.attributes[kind], entity["attrs"])
            _add(self.tags[kind], entity.get("tags", {}))
        for profile in profiles.values() if isinstance(profiles, Mapping) else ():
            _add(self.tags[vocabulary.SANDBOX], dict(profile.tags))

    def attribute_names(self, kinds: Collection[str]) -> set[str]:
        return {name for kind in kinds for name in (*self.built_in[kind], *self.attributes[kind])}


def _add(seen: dict[str, Types], values: dict[str, Any]) -> None:
    for name, value in values.items():
        seen[name] = seen.get(name, frozenset()) | types_of(value)

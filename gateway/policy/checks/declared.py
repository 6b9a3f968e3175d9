"""The attributes and tags that each type of entity can have: the gateway's, and entities/'."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

from gateway.policy import vocabulary as names
from gateway.policy.checks.operators import Types, types_of
from gateway.policy.entities import EntityStore, uid_of
from gateway.protocol import Json

# What an entity of each type can be `in`, besides itself.
_ANCESTORS = {
    names.SANDBOX: {names.PROFILE, names.USER, names.TEAM, names.REPOSITORY},
    names.USER: {names.TEAM},
    names.PROFILE: {names.TEAM},
    names.REPOSITORY: {names.TEAM},
    names.TEAM: set(),
    names.SERVER: {names.SERVER_GROUP},
    names.SERVER_GROUP: set(),
    names.TOOL: {names.SERVER, names.SERVER_GROUP},
    names.RESOURCE: {names.SERVER, names.SERVER_GROUP},
    names.PROMPT: {names.SERVER, names.SERVER_GROUP},
    names.PRIMORDIAL: set(),
    names.ACTION: set(),
}
ENTITY_TYPES = tuple(_ANCESTORS)
_BUILT_IN = {str: "String", bool: "Bool", list: "Set<String>"}


def can_be_in(kind: str, other: str) -> bool:
    return kind == other or other in _ANCESTORS.get(kind, ())


class Declared:
    def __init__(
        self, entities: Sequence[Json], profiles: Collection[str], *, is_whole: bool
    ) -> None:
        self.store = EntityStore(entities, ())
        self.profiles = profiles
        self.is_whole = is_whole
        self.built_in = {
            kind: {
                name: frozenset({_BUILT_IN[value]})
                for name, value in names.ATTRIBUTES.get(kind, {}).items()
            }
            for kind in ENTITY_TYPES
        }
        self.attributes: dict[str, dict[str, Types]] = defaultdict(dict)
        self.tags: dict[str, dict[str, Types]] = defaultdict(dict)
        for entity in entities:
            kind = uid_of(entity["uid"]).type
            _add(self.attributes[kind], entity["attrs"])
            _add(self.tags[kind], entity.get("tags", {}))

    def attribute_names(self, kinds: Collection[str]) -> set[str]:
        return {name for kind in kinds for name in (*self.built_in[kind], *self.attributes[kind])}


def _add(seen: dict[str, Types], values: dict[str, Any]) -> None:
    for name, value in values.items():
        seen[name] = seen.get(name, frozenset()) | types_of(value)

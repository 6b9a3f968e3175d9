"""Joins the entities of entities/*.json with those that the gateway builds for a request."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import cedarpy

from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Profile
from gateway.policy.vocabulary import DERIVED_ATTRIBUTES, REPOSITORY, SANDBOX, Entity, Uid
from gateway.protocol import Json, as_object, encode


def uid_of(reference: Json) -> Uid:
    reference = reference.get("__entity", reference)
    return Uid(reference["type"], reference["id"])


def reference_in(value: Any) -> Uid | None:
    """The entity that an attribute's value names. Cedar takes any other object for a record."""
    named = as_object(as_object(value).get("__entity"))
    is_uid = isinstance(named.get("type"), str) and isinstance(named.get("id"), str)
    return uid_of(named) if is_uid else None


class EntityStore:
    """The declared entities of a revision, and their hierarchy."""

    def __init__(
        self,
        declared: Sequence[Json],
        named_in_rules: Iterable[Uid],
        profiles: Mapping[str, Profile] = {},
    ) -> None:
        self._declared = {uid_of(entity["uid"]): entity for entity in declared}
        self._profiles = profiles
        taken = {
            (uid.type, name) for uid, one in self._declared.items() for name in one.get("attrs", ())
        }
        self.derived = {  # By type, those that the gateway sets.
            kind: [name for name in names if (kind, name) not in taken]
            for kind, names in DERIVED_ATTRIBUTES.items()
        }
        # Repository names ignore letter case, so a sandbox is `in` every spelling of its own.
        self._spellings: dict[Uid, set[Uid]] = defaultdict(set)
        self._named = {*self._declared, *named_in_rules}
        values = [one[part] for one in declared for part in ("attrs", "tags") if one.get(part)]
        for uid in (*self._named, *_references(values)):
            if uid.type == REPOSITORY:
                self._spellings[Uid(REPOSITORY, uid.id.lower())].add(uid)

    def ids_named(self, kind: str) -> set[str]:
        """Of the entities of one type that are declared, or that a rule names."""
        return {uid.id for uid in self._named if uid.type == kind}

    def ancestors(self, entity: Entity) -> set[Uid]:
        """The entity itself, and all that it is `in`."""
        found: set[Uid] = set()
        pending = [entity.uid, *self._given_parents(entity)]
        while pending:
            uid = pending.pop()
            if uid not in found:
                found.add(uid)
                pending += self._declared_parents(uid)
        return found

    def tags_of(self, sandbox: Entity) -> Json:
        """The most specific wins: its own, then those in entities/*.json, then its profile's."""
        profile = self._profiles.get(dict(sandbox.attributes).get("profile", "")) or Profile()
        user = vocabulary.derived_attributes(sandbox)["user"]
        declared = self._declared.get(sandbox.uid, {}).get("tags", {})
        return {**profile.tags_for(sandbox.uid.id, user), **declared, **dict(sandbox.tags)}

    def for_request(
        self, principal: Entity, resource: Entity, literals: Iterable[Uid]
    ) -> cedarpy.Entities:
        return cedarpy.Entities.from_json_str(self.json_for(principal, resource, literals))

    def json_for(self, principal: Entity, resource: Entity, literals: Iterable[Uid]) -> str:
        """Only the entities that an evaluation can reach, so large entity files cost it nothing."""
        given = {one.uid: one for one in (principal, resource, resource.server) if one}
        found: dict[Uid, Json] = {}
        pending = [*given, *literals]
        while pending:
            uid = pending.pop()
            if uid in found or not (uid in given or uid in self._declared):
                continue
            entity = {"attrs": {}, **self._declared.get(uid, {}), "uid": uid.to_json()}
            parents = self._declared_parents(uid)
            if uid in given:
                entity["attrs"] = self._attributes(given[uid], entity["attrs"])
                parents += self._given_parents(given[uid])
                if uid.type == SANDBOX:
                    entity["tags"] = self.tags_of(given[uid])
            found[uid] = entity | {"parents": [parent.to_json() for parent in parents]}
            pending += parents
            if uid in self._declared:
                pending += _references([entity["attrs"], entity.get("tags")])
        return encode(list(found.values())).decode()

    def _attributes(self, entity: Entity, declared: Json) -> Json:
        """The declared attributes, and over them those that the gateway sets."""
        derived = vocabulary.derived_attributes(entity)
        own = {name: value for name, value in entity.attributes if name not in derived}
        if "origin" in own:  # A declared `lifetime` must not stand in for the one that it lacks.
            declared = {name: one for name, one in declared.items() if name != "lifetime"}
        derived = {name: derived[name] for name in self.derived.get(entity.uid.type, ())}
        return declared | own | derived

    def _given_parents(self, entity: Entity) -> list[Uid]:
        return [one for uid in entity.parents for one in (uid, *self._spellings.get(uid, ()))]

    def _declared_parents(self, uid: Uid) -> list[Uid]:
        return [uid_of(parent) for parent in self._declared.get(uid, {}).get("parents", ())]


def _references(value: Any) -> Iterator[Uid]:
    if uid := reference_in(value):
        yield uid
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _references(item)

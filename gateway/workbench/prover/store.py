"""What entities/*.json and the profiles say of an entity, under one revision."""

from collections import defaultdict

from gateway.policy import vocabulary
from gateway.policy.vocabulary import (
    PROFILE,
    REPOSITORY,
    SANDBOX,
    SERVER,
    TEAM,
    USER,
    Entity,
    Uid,
)
from gateway.protocol import canonical, decode
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.prover.entities import UnknownEntity
from gateway.workbench.prover.formulas import (
    Formula,
    Unsupported,
    all_of,
    any_of,
    is_constant,
)
from gateway.workbench.prover.literals import literal
from gateway.workbench.prover.solver import Solver
from gateway.workbench.prover.texts import same
from gateway.workbench.prover.values import (
    Reference,
    Value,
    either,
    exists,
    guarded,
)

_MAX_VALUES = 256  # Of one attribute, among the entities of one type.


class Entities:
    """Answers Cedar's questions about entities under one revision, as `EntityStore` does."""

    def __init__(
        self,
        solver: Solver,
        revision: NormalizedRevision,
        principal: UnknownEntity,
        resource: UnknownEntity,
    ) -> None:
        self._solver = solver
        self._revision = revision
        self._store = revision.policy.entities
        self._unknown = {one.kind: one for one in (principal, resource)}

    def attribute(self, entity: Reference, name: str) -> Value:
        if is_constant(entity.id):
            tables = vocabulary.ATTRIBUTES, vocabulary.DERIVED_ATTRIBUTES
            is_built = any(name in one.get(entity.type, ()) for one in tables)
            if is_built or name in vocabulary.NEW_SANDBOX_ATTRIBUTES:
                raise Unsupported  # It has these only if it is the request's.
            return self._declared(entity, "attrs", name)
        own = self._unknown[entity.type].attributes
        is_derived = name in vocabulary.DERIVED_ATTRIBUTES.get(entity.type, ())
        if name in own and not (is_derived and name not in self._store.derived[entity.type]):
            return own[name]
        return self._declared(entity, "attrs", name)

    def tag(self, entity: Reference, name: str) -> Value:
        declared = self._declared(entity, "tags", name)
        if entity.type != SANDBOX:
            return declared
        if is_constant(entity.id):
            raise Unsupported
        sandbox = self._unknown[SANDBOX]
        own = sandbox.own_tag(name)
        return either(
            exists(own), own, either(exists(declared), declared, self._profile_tag(sandbox, name))
        )

    def is_in(self, entity: Reference, group: Reference) -> Formula:
        if is_constant(entity.id):
            if entity.type in self._unknown and entity.type != SERVER:
                raise Unsupported  # It has more parents if it is the request's.
            ancestors = self._store.ancestors(Entity(Uid(*entity)))
            return any_of(*(same(uid.id, group.id) for uid in ancestors if uid.type == group.type))
        unknown = self._unknown[entity.type]
        if not is_constant(group.id):  # No declared entity is in a principal or a resource.
            return group.type in unknown.ids and same(unknown.ids[group.type], group.id)
        members = self._revision.members(Uid(*group))
        found = [self._is_among(unknown, kind, ids) for kind, ids in members.items()]
        if unknown.kind == SANDBOX and (maker := self._unknown.get(USER)) and TEAM in members:
            is_owner = same(maker.id, unknown.ids[USER])  # Then Cedar has that user's teams too.
            found.append(all_of(is_owner, self._is_among(maker, TEAM, members[TEAM])))
        return any_of(*found)

    def _is_among(self, entity: UnknownEntity, kind: str, ids: list[str]) -> Formula:
        """Whether it, or a parent that the gateway gives it, is one of these."""
        if kind in entity.ids:  # A sandbox with no user has "" for one.
            return entity.directories[kind].is_among([one for one in ids if one or kind != USER])
        if kind == REPOSITORY:
            ids = [one.lower() for one in ids]
        return kind in entity.sets and any_of(*map(entity.sets[kind].has, ids))

    def _declared(self, entity: Reference, part: str, name: str) -> Value:
        if is_constant(entity.id):
            values = self._revision.entities.get(Uid(*entity), {}).get(part, {})
            return literal(self._solver, values[name]) if name in values else []
        holders = defaultdict(list)
        for uid, one in self._revision.entities.items():
            if uid.type == entity.type and name in one[part]:
                holders[canonical(one[part][name])].append(uid.id)
        if len(holders) > _MAX_VALUES:
            raise Unsupported
        directory = self._unknown[entity.type].directories[entity.type]
        found: Value = []
        for value, ids in holders.items():
            found += guarded(directory.is_among(ids), literal(self._solver, decode(value)))
        return found

    def _profile_tag(self, sandbox: UnknownEntity, tag: str) -> Value:
        found: Value = []
        for name, profile in self._revision.policy.profiles.items():
            if (template := dict(profile.tags).get(tag)) is not None:
                found += guarded(same(sandbox.ids[PROFILE], name), sandbox.filled_in(template))
        return found

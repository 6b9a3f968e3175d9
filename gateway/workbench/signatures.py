"""Groups the principals, or the resources, that some rules cannot tell apart."""

from collections.abc import Hashable, Iterable, Sequence

from gateway.policy import expressions, vocabulary
from gateway.policy.compile.rules import Rule
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import SANDBOX, Entity, Uid
from gateway.protocol import canonical
from gateway.workbench.normalized import NormalizedRevision


class Signatures:
    """Two entities get one signature only if the rules treat them alike in both revisions."""

    def __init__(
        self, revisions: Sequence[NormalizedRevision], rules: Iterable[Rule], variable: str
    ) -> None:
        """`variable` is "principal" or "resource"."""
        self._revisions = revisions
        self._variable: Expression = {"Var": variable}
        self._groups: set[Uid] = set()
        self._attributes = {"profile"}  # A profile has settings besides its rules.
        self._reads_tags = self._reads_all = False
        for rule in rules:
            self._note(rule.condition)

    def of(self, entity: Entity) -> Hashable:
        if self._reads_all:
            return entity
        own = dict(entity.attributes) | vocabulary.derived_attributes(entity)
        found: list[Hashable] = [entity.uid.type]
        for revision in self._revisions:
            store, declared = revision.policy.entities, revision.entities.get(entity.uid, {})
            values = [
                [one.get(name) for one in (own, declared.get("attrs", {}))]
                for name in self._attributes
            ]
            tags = self._reads_tags and (
                store.tags_of(entity) if entity.uid.type == SANDBOX else declared.get("tags")
            )
            groups = frozenset(store.ancestors(entity) & self._groups)
            found += groups, canonical([values, tags]), revision.policy.declared(entity)
        return tuple(found)

    def _note(self, expression: Expression) -> None:
        operator, body = expressions.parts(expression)
        children = expressions.children(expression)
        if (
            operator not in ("Record", "Value")
            and isinstance(body, dict)
            and body.get("left") == self._variable
        ):
            other = body.get("right") or body.get("in") or {"Set": []}
            groups = [expressions.entity_literal(one) for one in other.get("Set", [other])]
            self._groups.update(filter(None, groups))
            self._attributes.update([body["attr"]] if "attr" in body else ())
            self._reads_tags |= (is_tag := operator in ("getTag", "hasTag"))
            if is_tag or None not in groups:
                children = [other]
        self._reads_all |= expression == self._variable
        for child in children:
            self._note(child)

"""Groups the principals that some rules cannot tell apart."""

from collections.abc import Hashable, Iterable, Sequence

from gateway.policy import expressions, vocabulary
from gateway.policy.compile.rules import Rule
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import Entity, Uid
from gateway.protocol import canonical
from gateway.workbench.normalized import NormalizedRevision

_PRINCIPAL: Expression = {"Var": "principal"}


class Signatures:
    """Gives two principals the same signature only if none of some rules can tell them apart."""

    def __init__(self, revisions: Sequence[NormalizedRevision], rules: Iterable[Rule]) -> None:
        self._revisions = revisions
        self._groups: set[Uid] = set()
        self._attributes = {"profile"}
        self._reads_tags = self._reads_all = False
        for rule in rules:
            self._note(rule.condition)

    def of(self, principal: Entity) -> Hashable:
        if self._reads_all:
            return principal
        own = dict(principal.attributes) | vocabulary.derived_attributes(principal)
        found: list[Hashable] = []
        for revision in self._revisions:
            store, declared = revision.policy.entities, revision.entities.get(principal.uid, {})
            values = [
                [one.get(name) for one in (own, declared.get("attrs", {}))]
                for name in self._attributes
            ]
            tags = self._reads_tags and (
                store.tags_of(principal) if principal.attributes else declared.get("tags")
            )
            found += frozenset(store.ancestors(principal) & self._groups), canonical([values, tags])
        return tuple(found)

    def _note(self, expression: Expression) -> None:
        operator, body = expressions.parts(expression)
        children = expressions.children(expression)
        if isinstance(body, dict) and operator != "Record" and body.get("left") == _PRINCIPAL:
            other = body.get("right") or body.get("in") or {"Set": []}
            groups = [expressions.entity_literal(one) for one in other.get("Set", [other])]
            self._groups.update(filter(None, groups))
            self._attributes.update([body["attr"]] if "attr" in body else ())
            self._reads_tags |= (is_tag := operator in ("getTag", "hasTag"))
            if is_tag or None not in groups:
                children = [other]
        self._reads_all |= expression == _PRINCIPAL
        for child in children:
            self._note(child)

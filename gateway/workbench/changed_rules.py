"""Finds where a change can matter, by evaluating only the rules that it bears on."""

from collections.abc import Iterable, Sequence
from functools import cached_property

from gateway.policy import vocabulary
from gateway.policy.engine.partial import ResidualRule
from gateway.policy.engine.policy import Policy
from gateway.policy.kinds import KINDS
from gateway.policy.vocabulary import RECEIVE_RESULT, Entity
from gateway.workbench.cells import for_any_sandbox
from gateway.workbench.edits import Edit, Edits, inputs_of
from gateway.workbench.normalized import Meaning
from gateway.workbench.signatures import Signatures


class ChangedRules:
    """The rules that were added or removed, or that read something which changed."""

    def __init__(self, edits: Edits, in_doubt: Sequence[Edit]) -> None:
        """`in_doubt` are the edits that are not proved not to widen."""
        self._edits = edits
        revisions = edits.old, edits.new
        before, after = (
            [rule for rule in (*own, *edits.affected) if not rule.tracker]
            for own in (edits.removed, edits.added)
        )
        self._policies = edits.old.policy.with_rules(before), edits.new.policy.with_rules(after)
        self.actions = frozenset().union(*(rule.actions for rule in before + after))
        self.principals = Signatures(revisions, before + after, "principal")
        self.resources = Signatures(revisions, before + after, "resource")
        meanings = edits.old.meanings | edits.new.meanings
        # By text and profile, since the matrix works on copies of rules.
        self._meanings = {(rule.text, rule.profile): one for rule, one in meanings.items()}
        self._affected = edits.new.meanings_of(edits.affected)
        distinct = {edit.alters or edit: edit for edit in in_doubt}.values()
        self.in_doubt = {meanings[rule] for edit in distinct for rule in edits.rules_of(edit)}

    def can_apply(self, profile: str, action: str, resource: Entity) -> bool:
        """For some sandbox of the profile. For a tool's call, to its result too."""
        principal = vocabulary.sandbox("", profile)
        actions = (action, RECEIVE_RESULT) if action == "invokeTool" else (action,)
        policies = self._for_any_sandbox
        return any(
            one.residual_rules(principal, each, resource) for one in policies for each in actions
        )

    def matter_to(self, principal: Entity, action: str, resource: Entity) -> bool:
        residuals = (one.residual_rules(principal, action, resource) for one in self._policies)
        return bool(self.differing(resource, *residuals))

    def differing(
        self, resource: Entity, before: Iterable[ResidualRule], after: Sequence[ResidualRule]
    ) -> set[Meaning]:
        """Of one request's rules under each revision, those whose results can differ."""
        old, new = ({(self._meaning(one), one.results) for one in own} for own in (before, after))
        found = {meaning for meaning, _ in old ^ new}
        altered = self._edits.altered
        was, now = (set(one.declared(resource)) for one in self._policies)
        if was == now:
            altered = altered - {("context", kind) for kind in KINDS}
        for one in after if altered else ():
            parts = one.unknown_parts if self._meaning(one) in self._affected else ()
            if any(altered.intersection(inputs_of(part)) for part in parts):
                found.add(self._meaning(one))
        return found

    @cached_property
    def _for_any_sandbox(self) -> list[Policy]:
        return [for_any_sandbox(one) for one in self._policies if one.rules]

    def _meaning(self, residual: ResidualRule) -> Meaning:
        return self._meanings[residual.rule.text, residual.rule.profile]

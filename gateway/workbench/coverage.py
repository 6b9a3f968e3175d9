"""Asks the prover about two lists of rules. It is for programs: the gateway compares revisions."""

from collections.abc import Iterator, Sequence

from gateway.policy.compile.rules import Rule
from gateway.workbench.causes import judge
from gateway.workbench.edits import Edits
from gateway.workbench.normalized import NormalizedRevision, level_of


def unproven(
    old: NormalizedRevision, before: Sequence[Rule], new: NormalizedRevision, after: Sequence[Rule]
) -> Iterator[Rule]:
    """Each new permit that may allow more, and each old forbid or approval that may stop less."""
    edits = Edits(_with_rules(old, before), _with_rules(new, after))
    causes = judge(edits).causes
    for edit in (one for one in edits.to_rules if causes[one].direction != "does not widen"):
        yield from (
            one for one in edit.rules if (one.effect == "permit" if one in after else level_of(one))
        )


def _with_rules(revision: NormalizedRevision, rules: Sequence[Rule]) -> NormalizedRevision:
    copy = NormalizedRevision(revision.policy.with_rules(list(rules)), {})
    copy.entity_files = revision.entity_files
    return copy

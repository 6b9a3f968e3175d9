"""Says of each edit between two revisions whether it widens access, with an example if it does."""

from collections.abc import Iterator
from dataclasses import dataclass

from gateway.policy.checks.locations import listed
from gateway.workbench.calls import Counterexample, Unknown, Verdict
from gateway.workbench.edits import Direction as Direction
from gateway.workbench.edits import Edit, Edits
from gateway.workbench.normalized import NormalizedRevision

MAX_EXAMPLES = 20
MAX_EDITS = 500  # Past these, the change is judged only as a whole.

_NOT_EXAMINED = Unknown(
    "the change as a whole is not proved, and it has too many parts to examine each"
)
_MAX_NAMED = 3


@dataclass(frozen=True)
class Cause:
    """One change to a rule, entity or profile, and whether it widens access."""

    direction: Direction
    subject: str
    change: str
    reason: str = ""  # Why it is not known whether it widens.


@dataclass(frozen=True)
class Judged:
    """The cause that each edit is, and the examples with the subject of their causes."""

    causes: dict[Edit, Cause]
    examples: list[tuple[str, Counterexample]]


def judge(edits: Edits) -> Judged:
    verdicts, whole = _verdicts(edits) if edits.all else ({}, None)
    causes = {edit: _cause(edits, edit, verdicts.get(edit)) for edit in edits.all}
    examples = [
        (edit.subject, one) for edit, one in verdicts.items() if isinstance(one, Counterexample)
    ]
    return Judged(causes, examples or ([("", whole)] if isinstance(whole, Counterexample) else []))


def _verdicts(edits: Edits) -> tuple[dict[Edit, Verdict], Verdict]:
    """On each edit that is examined, and on the whole change."""
    from gateway.workbench.prover.proof import Prover  # z3 is large, and only a child needs it.

    prover, found = Prover(edits), 0
    if prover.verdict is None:
        return {}, None
    verdicts: dict[Edit, Verdict] = {}
    for edit in edits.to_examine:
        if len(verdicts) < MAX_EDITS:
            verdicts[edit] = prover.verdict_on(edit, wants_example=found < MAX_EXAMPLES)
        else:
            verdicts[edit] = _NOT_EXAMINED
        found += isinstance(verdicts[edit], Counterexample)
    if not any(verdicts.values()):  # Only the proof of the whole counts.
        verdicts = dict.fromkeys(
            verdicts, prover.verdict if isinstance(prover.verdict, Unknown) else _NOT_EXAMINED
        )
    return verdicts, prover.verdict


def _cause(edits: Edits, edit: Edit, verdict: Verdict) -> Cause:
    if isinstance(verdict, Unknown) and not edit.direction:
        readers = (
            list(dict.fromkeys(rule.id for rule in edits.rules_of(edit)))
            if edit.alters and verdict is not _NOT_EXAMINED
            else []
        )
        named = f"; it bears on {listed(readers[:_MAX_NAMED])}" if readers else ""
        return Cause("may widen", edit.subject, edit.change, verdict.reason + named)
    direction = edit.direction or ("widens" if verdict else "does not widen")
    return Cause(direction, edit.subject, edit.change, edit.reason)


def rule_causes(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Cause]:
    edits = Edits(old, new)
    return map(judge(edits).causes.__getitem__, edits.to_rules)


def profile_causes(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Cause]:
    edits = Edits(old, new)
    return map(judge(edits).causes.__getitem__, edits.to_profiles)


def entity_causes(old: NormalizedRevision, new: NormalizedRevision) -> Iterator[Cause]:
    edits = Edits(old, new)
    return map(judge(edits).causes.__getitem__, edits.to_entities)

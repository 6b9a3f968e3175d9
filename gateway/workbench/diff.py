"""Compares two revisions: what was edited, whether that widens access, and for whom."""

from dataclasses import dataclass, field
from typing import Literal

from gateway.workbench.causes import Cause, Direction, judge
from gateway.workbench.cell_changes import MAX_CELLS as MAX_CELLS
from gateway.workbench.cell_changes import CellChange as CellChange
from gateway.workbench.cell_changes import CellChanges
from gateway.workbench.edits import Edits
from gateway.workbench.examples import Example, Examples
from gateway.workbench.inventory import Inventory
from gateway.workbench.normalized import NormalizedRevision

_ORDER: tuple[Direction, ...] = ("widens", "may widen", "does not widen")


@dataclass(frozen=True)
class Diff:
    """What a candidate revision would change, compared with the one in force."""

    current: str
    candidate: str
    changed: bool
    widened: bool  # Unless it is proved not to.
    causes: list[Cause]
    cells: list[CellChange]
    more_cells: bool  # `cells` is cut short. The verdict does not rest on them.
    verdict: Literal["proved", "widens", "unknown"] = "unknown"
    examples: list[Example] = field(default_factory=list)
    against_starter: bool = False  # No policy was ever applied, so `current` is the starter.
    # The sandboxes that would lose every tool, and why.
    cut_off: dict[str, str] = field(default_factory=dict)


class Comparison:
    """Computes the `Diff` of two revisions over the known tools and sandboxes."""

    def __init__(
        self, old: NormalizedRevision, new: NormalizedRevision, inventory: Inventory
    ) -> None:
        self._old, self._new, self._inventory = old, new, inventory

    def diff(self) -> Diff:
        edits = Edits(self._old, self._new)
        judged = judge(edits)
        in_doubt = [
            edit for edit, one in judged.causes.items() if one.direction != "does not widen"
        ]
        cells, more_cells = (
            CellChanges(edits, in_doubt, self._inventory).find() if edits.all else ([], False)
        )
        cells.sort(key=lambda one: _ORDER.index(one.direction))
        causes = sorted(judged.causes.values(), key=lambda one: _ORDER.index(one.direction))
        widens = judged.examples or any(one.direction == "widens" for one in causes)
        examples = Examples((self._old.policy, self._new.policy), self._inventory, cells)
        return Diff(
            self._old.policy.revision,
            self._new.policy.revision,
            changed=bool(causes),
            widened=bool(widens or in_doubt),
            causes=causes,
            cells=cells,
            more_cells=more_cells,
            verdict="widens" if widens else "unknown" if in_doubt else "proved",
            examples=[examples.of(subject, found) for subject, found in judged.examples],
            cut_off=self._cut_off(),
        )

    def _cut_off(self) -> dict[str, str]:
        old, new, found = self._old.policy, self._new.policy, {}
        for name, sandbox in sorted(self._inventory.sandboxes.items()):
            if sandbox.profile in old.profiles and sandbox.profile not in new.profiles:
                found[name] = f"its profile {sandbox.profile} would no longer exist"
            elif sandbox.job and sandbox.job.entry_version not in new.issuer_versions:
                found[name] = "its entry in entities/issuers.yaml would change or go"
        return found

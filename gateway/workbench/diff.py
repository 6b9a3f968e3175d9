"""Compares two revisions: what was edited, whether that widens access, and for whom."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Literal

from gateway.policy.vocabulary import SANDBOX
from gateway.workbench.causes import Cause, Direction, judge
from gateway.workbench.cell_changes import MAX_CELLS as MAX_CELLS
from gateway.workbench.cell_changes import CellChange as CellChange
from gateway.workbench.cell_changes import CellChanges, can_use
from gateway.workbench.edits import Edits
from gateway.workbench.examples import Call, Example, Found, is_looser, label_of
from gateway.workbench.inventory import Inventory
from gateway.workbench.normalized import NormalizedRevision

_ORDER: tuple[Direction, ...] = ("widens", "may widen", "does not widen")
_MAX_TRIED = 30  # Known tools, and existing sandboxes, for one example.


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
        return Diff(
            self._old.policy.revision,
            self._new.policy.revision,
            changed=bool(causes),
            widened=bool(widens or in_doubt),
            causes=causes,
            cells=cells,
            more_cells=more_cells,
            verdict="widens" if widens else "unknown" if in_doubt else "proved",
            examples=[self._example(subject, found, cells) for subject, found in judged.examples],
        )

    def _example(self, subject: str, found: Found, cells: list[CellChange]) -> Example:
        """A known tool and an existing sandbox replace the made-up ones, if they fare alike."""
        inventory, call = self._inventory, found.call
        looser = [one for one in cells if one.direction != "does not widen"]
        labels = dict.fromkeys([label_of(call.resource), *(one.item for one in looser)])
        tools = [inventory.tools[one] for one in labels if one in inventory.tools]
        calls = (
            replace(call, resource=one.entity, input_schema=one.definition.get("inputSchema"))
            for one in tools
            if one.entity.uid.type == call.resource.uid.type
        )
        known = self._first_alike(found, calls)
        call = (known or found).call
        server = (
            inventory.servers.get(call.resource.server.uid.id) if call.resource.server else None
        )
        names = dict.fromkeys(
            [
                *(
                    one.who.removeprefix("sandbox ")
                    for one in looser
                    if one.who.startswith("sandbox ")
                ),
                *inventory.sandboxes,
            ]
        )
        sandboxes = (
            inventory.sandboxes[name] for name in names if call.principal.uid.type == SANDBOX
        )
        calls = (
            replace(call, principal=one.entity)
            for one in sandboxes
            if not server or can_use(one, server)
        )
        existing = self._first_alike(found, calls)
        policies = self._old.policy, self._new.policy
        return Example.of(
            subject,
            existing or known or found,
            policies,
            is_known=bool(known),
            exists=bool(existing),
        )

    def _first_alike(self, found: Found, calls: Iterable[Call]) -> Found | None:
        for call in islice(calls, _MAX_TRIED):
            before, after = call.answers(self._old.policy, self._new.policy)
            is_by_same_rules = before.rules == found.before.rules and set(found.after.rules) <= set(
                after.rules
            )
            if is_looser(before, after) and is_by_same_rules:
                return Found(call, before, after, found.note)
        return None

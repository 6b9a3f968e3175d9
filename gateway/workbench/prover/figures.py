"""The unknown figures of a tracker under each revision, after the same earlier calls."""

from decimal import Decimal
from typing import NamedTuple

from gateway.policy.context.keys import DECIMAL_SUM
from gateway.policy.trackers.tally import Figures
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    implies,
)
from gateway.workbench.prover.solver import Model, Priority, Solver
from gateway.workbench.prover.values import DECIMAL_SCALE, in_range, plain, record


class Drift(NamedTuple):
    """Why the new revision's figures can be lower, and why higher, than the old one's.

    None means that they cannot be. An empty text means that it is neither proved nor shown.
    """

    lower: str | None = None
    higher: str | None = None


class _UnknownFigures:
    def __init__(self, solver: Solver, has_values: bool) -> None:
        self.numbers = count, total, exact, distinct = [solver.integer() for _ in range(4)]
        self.seen = solver.boolean()
        solver.add(*(all_of(one >= 0, in_range(one)) for one in self.numbers))
        solver.assume(exact > (total - 1) * DECIMAL_SCALE, exact < (total + 1) * DECIMAL_SCALE)
        solver.prefer(exact == total * DECIMAL_SCALE, Priority.READABLE)
        solver.assume(implies(self.seen, distinct > 0))
        solver.assume(implies(any_of(exact > 0, distinct > 0), all_of(count > 0, has_values)))
        solver.prefer(distinct <= count, Priority.READABLE)
        longs = {
            name: plain("Long", one)
            for name, one in (("count", count), ("sum", total), ("distinct", distinct))
        }
        self.value = record(
            longs | {DECIMAL_SUM: plain("decimal", exact), "seen": plain("Bool", self.seen)}
        )

    def is_at_most(self, other: "_UnknownFigures") -> Formula:
        pairs = zip(self.numbers, other.numbers, strict=True)
        return all_of(implies(self.seen, other.seen), *(a <= b for a, b in pairs))

    def given(self, model: Model) -> Figures:
        count, _, exact, distinct = (model[one] for one in self.numbers)
        return Figures(count, Decimal(exact) / DECIMAL_SCALE, distinct, model[self.seen])


class TrackerFigures:
    """One tracker's figures under the old and the new revision."""

    def __init__(self, solver: Solver, has_values: list[bool], drift: Drift) -> None:
        self._drift = drift
        old = _UnknownFigures(solver, has_values[0])
        new = old if drift == Drift() else _UnknownFigures(solver, has_values[1])
        self.sides = old, new
        for why, holds_without in zip(
            drift, (old.is_at_most(new), new.is_at_most(old)), strict=True
        ):
            if why is None:
                solver.add(holds_without)
            elif not why:
                solver.assume(holds_without)
            solver.prefer(holds_without, Priority.ABSENT)

    def note(self, model: Model) -> str:
        old, new = self.sides
        is_lower, is_higher = not model[old.is_at_most(new)], not model[new.is_at_most(old)]
        return (is_lower and self._drift.lower) or (is_higher and self._drift.higher) or ""

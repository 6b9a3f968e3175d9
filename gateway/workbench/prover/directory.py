"""Says whether an unknown id is one of many declared ones."""

from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import groupby

from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    all_of,
    any_of,
    implies,
)
from gateway.workbench.prover.solver import Model, Solver
from gateway.workbench.prover.texts import one_of, same

_FEW = 8  # Up to so many ids are compared as strings.


class Directory:
    """The declared entities of one type, as one unknown id may be any of them.

    A company's users are too many to compare as strings. So they are numbered, with those that have
    the same parents side by side, and a team is a few ranges of numbers. The fact that ties a
    number to its name is stated only once a solution needs it.
    """

    def __init__(
        self, solver: Solver, kind: str, name: Term, revisions: Sequence[NormalizedRevision]
    ) -> None:
        self._solver, self._kind, self._name, self._revisions = solver, kind, name, revisions

    def is_among(self, ids: Collection[str]) -> Formula:
        if len(ids) <= _FEW:
            return one_of(self._name, sorted(ids))
        numbers = sorted(self._numbers[one] for one in ids)
        runs = (
            [n for _, n in run]
            for _, run in groupby(enumerate(numbers), lambda one: one[1] - one[0])
        )
        return any_of(*(all_of(self._number >= run[0], self._number <= run[-1]) for run in runs))

    @cached_property
    def _ids(self) -> list[str]:
        uids = {uid for one in self._revisions for uid in one.entities if uid.type == self._kind}
        parents = {
            uid: [one.entities.get(uid, {}).get("parents", []) for one in self._revisions]
            for uid in uids
        }
        return [uid.id for uid in sorted(uids, key=lambda uid: (parents[uid], uid))]

    @cached_property
    def _numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self._ids)}

    @cached_property
    def _number(self) -> Term:
        """It is -1 for an id that is not declared."""
        number = self._solver.integer(-1)
        self._solver.add(number >= -1, number < len(self._ids))
        self._solver.lazy_checks.append(self._check)
        return number

    def _check(self, model: Model) -> Formula | None:
        name, number = model[self._name], model[self._number]
        if self._numbers.get(name, -1) == number:
            return None
        for one in {name, *self._ids[number : number + 1]}:
            is_named, has_number = same(self._name, one), self._number == self._numbers.get(one, -1)
            self._solver.add(
                is_named == has_number if one in self._numbers else implies(is_named, has_number)
            )
        return number < 0 or self._number == number

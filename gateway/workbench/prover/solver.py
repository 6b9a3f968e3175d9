"""Holds the variables and constraints of one question, and asks z3."""

import time
from collections.abc import Callable, Sequence
from enum import IntEnum
from typing import Any

import z3

from gateway.workbench.prover.formulas import (
    Formula,
    GaveUp,
    Term,
    all_of,
    any_of,
    implies,
    is_constant,
)
from gateway.workbench.prover.texts import Excerpt, Text, Texts, matches, one_of, same

PLAIN = "[a-zA-Z0-9/._-]+"

_CHECK_SECONDS = 10
_MAX_GUESSES = 4  # At the texts that a deferred formula depends on.


class Priority(IntEnum):
    """Of a preference. When some conflict, the lowest gives way."""

    DEFAULT = 0  # A variable has its default value.
    ABSENT = 1  # The call has no more than it needs.
    READABLE = 2
    REALISTIC = 3


class Model:
    """One solution. Indexing it gives the value of a term or a formula."""

    def __init__(self, model: Any, texts: dict[Text, str]) -> None:
        self._model, self._texts = model, texts

    def __getitem__(self, term: Term) -> Any:
        if is_constant(term):
            return term
        if isinstance(term, Text):
            return self._texts[term]
        if isinstance(term, Excerpt):
            return term.of(self._texts[term.whole])
        value = self._model.eval(term, model_completion=True)
        return value.as_long() if z3.is_int_value(value) else z3.is_true(value)


class Solver:
    """Variables, and the facts, assumptions and preferences about them."""

    def __init__(self, deadline: float) -> None:
        """`deadline` is by `time.monotonic`."""
        self._deadline = deadline
        self._solver = z3.SimpleSolver()
        self._texts = Texts(self.add)
        self._is_assuming = z3.FreshBool()
        self._preferences: list[tuple[Priority, Any]] = []
        # For facts that are too many to state. If a solution breaks one, the check adds it, and
        # returns a formula with which the next solution is likely to break no other.
        self.lazy_checks: list[Callable[[Model], Formula | None]] = []

    def boolean(self, default: bool | None = False) -> Formula:
        return self._with_default(z3.FreshBool(), default)

    def integer(self, default: int | None = 0) -> Term:
        return self._with_default(z3.FreshInt(), default)

    def string(self, default: str, readable: str = PLAIN) -> Term:
        """`readable` is a regex for what it should look like, if it cannot have its default."""
        text = self._with_default(self._texts.variable(), default)
        self.prefer(any_of(same(text, default), matches(text, readable)), Priority.READABLE)
        return text

    def choice(self, *options: str) -> Term:
        """The first is the default."""
        text = self._with_default(self._texts.variable(), options[0])
        self.add(one_of(text, options))
        return text

    def add(self, *facts: Formula) -> None:
        self._solver.add([one for one in facts if one is not True])

    def assume(self, *formulas: Formula) -> None:
        self.add(implies(self._is_assuming, all_of(*formulas)))

    def prefer(self, formula: Formula, priority: Priority) -> None:
        self._preferences.append((priority, self._switch(formula)))

    def is_possible(self, formula: Formula) -> bool:
        """By the facts alone. Raises GaveUp."""
        return formula is not False and self._check([self._switch(formula)]) is not None

    def example(self, formula: Formula, preferred: Sequence[Formula] = ()) -> Model | None:
        """A solution that meets the assumptions, and most preferences. Raises GaveUp."""
        required = [self._switch(formula), self._is_assuming]
        if formula is False or self._check(required) is None:
            return None
        wanted = [one for _, one in sorted(self._preferences, key=lambda pair: pair[0])]
        wanted += map(self._switch, preferred)
        given_up, guesses = [], 0
        while True:
            if (model := self._check(required + wanted)) is None:
                conflict = {one.get_id() for one in self._solver.unsat_core()}
                if not (
                    weakest := [at for at, one in enumerate(wanted) if one.get_id() in conflict]
                ):
                    return None
                given_up.append(wanted.pop(weakest[0]))
            elif given_up:  # Giving up a later one may have made room for an earlier one.
                while given_up:
                    if self._check([*required, *wanted, again := given_up.pop()]) is not None:
                        wanted.insert(0, again)
            elif guesses < _MAX_GUESSES and (kept := self._texts.write_deferred(model.__getitem__)):
                wanted += map(self._switch, kept)
                guesses += 1
            else:
                return model

    def check_time(self) -> float:
        """The seconds that are left. Raises GaveUp."""
        if (left := self._deadline - time.monotonic()) <= 0:
            raise GaveUp
        return left

    def _with_default(self, variable: Term, default: Term | None) -> Term:
        if default is not None:
            self.prefer(same(variable, default), Priority.DEFAULT)
        return variable

    def _switch(self, formula: Formula) -> Any:
        """A variable that turns the formula on for one check."""
        switch = z3.FreshBool()
        self.add(implies(switch, formula))
        return switch

    def _check(self, switches: list[Any]) -> Model | None:
        hints: list[Any] = []
        while True:
            self._solver.set(timeout=int(min(self.check_time(), _CHECK_SECONDS) * 1000) + 1)
            if (answer := self._solver.check(*switches, *hints)) == z3.unknown:
                raise GaveUp
            if answer == z3.unsat:
                if not hints:
                    return None
                hints = []
            elif (texts := self._texts.values_in(solution := self._solver.model())) is not None:
                model = Model(solution, texts)
                found = [one for check in self.lazy_checks if (one := check(model)) is not None]
                if not found:
                    return model
                hints += map(self._switch, found)

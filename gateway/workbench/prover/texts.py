"""Unknown texts.

z3's own theory of strings gives up on questions as plain as whether a path is in one folder and not
in another. So here z3 knows only which texts are equal, and has a free variable for each test
against a pattern. Automata then look for texts that fit a solution. Where there are none, z3 is
told which of its choices conflict, and tries again.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import z3

from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    all_of,
    any_of,
    implies,
    is_constant,
    negate,
)
from gateway.workbench.prover.regexes import escaped, is_match, joined, shortest_text

_SORT = z3.DeclareSort("Text")
_NUMBER = z3.Function("number", _SORT, z3.IntSort())  # Keeps constants apart.


@dataclass(eq=False)
class Text:
    """An unknown text, and whether it matches each regex that has been asked about."""

    texts: "Texts"
    term: Any = field(default_factory=lambda: z3.FreshConst(_SORT))
    tests: dict[str, Formula] = field(default_factory=dict)
    equals: dict[str, Formula] = field(default_factory=dict)  # By each constant that it has met.
    tied: set[tuple[str, str]] = field(default_factory=set)  # Constants and tests that z3 knows of.


@dataclass(eq=False)
class Excerpt:
    """The end of an unknown text, after the last `mark`. A test on it is one on the whole."""

    whole: Text
    mark: str
    before: str = ".*"  # What comes before the mark. If the whole has no such mark, this is empty.
    stops: str = ""  # Other characters that it cannot hold.

    def like(self, pieces: Sequence[str]) -> Formula:
        stops, start = self.mark + self.stops, self.before + escaped(self.mark)
        if any(one in piece for one in stops for piece in pieces):
            return False
        wildcard = f"[^{escaped(stops)}]*"
        is_empty = not any(pieces) and negate(matches(self.whole, start + wildcard))
        return any_of(matches(self.whole, start + joined(pieces, wildcard)), is_empty)

    def of(self, whole: str) -> str:
        part = whole.rpartition(self.mark)[2]
        return (
            part
            if is_match(whole, self.before + escaped(self.mark + part))
            and not set(part) & set(self.stops)
            else ""
        )


def same(one: Term, other: Term) -> Formula:
    if isinstance(other, Excerpt) or (isinstance(one, str) and not isinstance(other, str)):
        one, other = other, one
    if one is other:
        return True
    if isinstance(one, Excerpt):
        return given(other, lambda text: one.like([text]))
    if not isinstance(one, Text):
        return one == other
    if isinstance(other, Text):
        return one.term == other.term
    if other not in one.equals:
        one.equals[other] = one.term == one.texts.constant(other)
    return one.equals[other]


def one_of(term: Term, constants: Iterable[Term]) -> Formula:
    return any_of(*(same(term, one) for one in constants))


def like(text: Term, pieces: Sequence[str]) -> Formula:
    """Whether the text is these pieces, with anything between them."""
    if isinstance(text, Excerpt):
        return text.like(pieces)
    return same(text, pieces[0]) if len(pieces) == 1 else matches(text, joined(pieces))


def matches(text: str | Text, regex: str) -> Formula:
    if isinstance(text, str):
        return is_match(text, regex)
    if regex not in text.tests:
        text.tests[regex] = z3.FreshBool()
    return text.tests[regex]


def given(text: Term, formula_for: Callable[[str], Formula]) -> Formula:
    """A formula that can be written only for a known text. A proof takes it as unconstrained."""
    if is_constant(text):
        return formula_for(text)
    texts = (text.whole if isinstance(text, Excerpt) else text).texts
    texts.deferred.append(_Deferred(text, formula_for, z3.FreshBool()))
    return texts.deferred[-1].variable


@dataclass
class _Deferred:
    text: Term
    formula_for: Callable[[str], Formula]
    variable: Formula
    written: dict[str, Formula] = field(default_factory=dict)  # By the text.


class Texts:
    """The texts of one solver."""

    def __init__(self, add: Callable[[Formula], None]) -> None:
        """`add` states a fact."""
        self._add = add
        self._variables: list[Text] = []
        self._constants: dict[str, Any] = {}
        self.deferred: list[_Deferred] = []

    def variable(self) -> Text:
        self._variables.append(Text(self))
        return self._variables[-1]

    def constant(self, text: str) -> Any:
        if text not in self._constants:
            self._constants[text] = z3.FreshConst(_SORT)
            self._add(_NUMBER(self._constants[text]) == len(self._constants))
        return self._constants[text]

    def values_in(self, model: Any) -> dict[Text, str] | None:
        """Texts that fit z3's solution. If there are none, it adds facts that rule that out."""
        known = {model.eval(term, True).get_id(): text for text, term in self._constants.items()}
        groups = defaultdict(list)
        for one in self._variables:
            value = model[one.term]
            groups[one if value is None else value.get_id()].append(one)
        values: dict[Text, str] = {}
        taken, is_consistent = set(self._constants), True
        for key, group in groups.items():
            results = [
                (one, regex, z3.is_true(value))
                for one in group
                for regex, test in one.tests.items()
                if (value := model[test]) is not None
            ]
            text = (
                self._check(known[key], results)
                if key in known
                else self._find(group, results, taken)
            )
            if text is None:
                is_consistent = False
            else:
                taken.add(text)
                values |= dict.fromkeys(group, text)
        return values if is_consistent else None

    def _check(self, text: str, results: list[tuple[Text, str, bool]]) -> str | None:
        """If z3 has a test of a constant wrong, it is told the results for the others too."""
        wrong = [(one, regex) for one, regex, result in results if is_match(text, regex) != result]
        for one, regex in wrong:
            for other in dict.fromkeys([text, *one.equals]):
                if (other, regex) not in one.tied:
                    one.tied.add((other, regex))
                    self._add(implies(same(one, other), one.tests[regex] == is_match(other, regex)))
        return None if wrong else text

    def _find(
        self, group: list[Text], results: list[tuple[Text, str, bool]], taken: set[str]
    ) -> str | None:
        """One text for variables that are equal to each other, and to no constant."""
        first: dict[str, tuple[Text, bool]] = {}
        for one, regex, result in results:
            other, its_result = first.setdefault(regex, (one, result))
            if result != its_result:
                self._add(implies(same(one, other), one.tests[regex] == other.tests[regex]))
                return None
        tests = {regex: result for regex, (_, result) in first.items()}
        avoided: dict[str, str] = {}  # Texts that are taken, by a regex for each.
        while isinstance(found := shortest_text(tests | dict.fromkeys(avoided, False)), str):
            if found not in taken:
                return found
            avoided[f"(?:{escaped(found)})"] = found
        conflict = [(regex, *first[regex]) for regex in found if regex not in avoided]
        subject = conflict[0][1] if conflict else group[0]
        chosen = (
            all_of(same(one, subject), one.tests[regex] == result)
            for regex, one, result in conflict
        )
        self._add(
            implies(
                all_of(*chosen), one_of(subject, (avoided[one] for one in found if one in avoided))
            )
        )
        return None

    def write_deferred(self, value_of: Callable[[Term], Any]) -> list[Formula]:
        """Writes the formulas for a solution's texts. Returns, for each, that its text stays."""
        kept = []
        for one in list(self.deferred):
            if (text := value_of(one.text)) not in one.written:
                one.written[text] = one.formula_for(text)
                kept.append(same(one.text, text))
                self._add(implies(kept[-1], one.variable == one.written[text]))
        return kept

"""Cedar's values, when even their type may be unknown."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from gateway.policy.context.arguments import LONG_LIMIT
from gateway.workbench.prover.formulas import (
    Formula,
    Term,
    all_of,
    any_of,
    implies,
    is_constant,
    negate,
)
from gateway.workbench.prover.solver import PLAIN, Model, Priority, Solver
from gateway.workbench.prover.texts import same

DECIMAL_SCALE = 10_000
OPAQUE = "opaque"  # A set or a record inside a set. Nothing is known of it.
_SCALARS = ("Bool", "Long", "String", "decimal")
_COMPOSITE = ("Set", "Record", OPAQUE)


class Case(NamedTuple):
    """What a value is, if `guard` holds.

    `value` is a term for a Bool, Long or String, and an integer term for a decimal, datetime or
    duration. An ipaddr is its first and last address, an Entity is a `Reference`, a Set is a
    `KnownSet` or an `UnknownSet`, and a Record is a function that gives the value of a key.
    """

    guard: Formula
    type: str
    value: Any


# At most one guard holds. If none does, the value is absent, or its expression raised an error.
Value = list[Case]


class Reference(NamedTuple):
    """An entity's type and id."""

    type: str
    id: Term


def plain(kind: str, value: Any, guard: Formula = True) -> Value:
    return [] if guard is False else [Case(guard, kind, value)]


def guarded(guard: Formula, value: Value) -> Value:
    return [
        one for case in value for one in plain(case.type, case.value, all_of(guard, case.guard))
    ]


def either(condition: Formula, then: Value, otherwise: Value) -> Value:
    return guarded(condition, then) + guarded(negate(condition), otherwise)


def exists(value: Value) -> Formula:
    return any_of(*(case.guard for case in value))


def is_a(kind: str, value: Value) -> Formula:
    return exists(of_type(kind, value))


def of_type(kind: str, value: Value) -> Value:
    return [case for case in value if case.type == kind]


def in_range(number: Term) -> Formula:
    return all_of(number >= -LONG_LIMIT, number < LONG_LIMIT)


def record(values: dict[str, Value], guard: Formula = True) -> Value:
    return plain("Record", lambda key: values.get(key, []), guard)


def equal(solver: Solver, one: Value, other: Value) -> Formula:
    pairs = ((a, b) for a in one for b in other)
    return any_of(
        *(
            all_of(a.guard, b.guard, is_equal)
            for a, b in pairs
            if (is_equal := _equal(solver, a, b)) is not False
        )
    )


def _equal(solver: Solver, one: Case, other: Case) -> Formula:
    kinds = {one.type, other.type}
    if len(kinds) > 1:
        return OPAQUE in kinds and kinds <= {*_COMPOSITE} and solver.boolean(None)
    a, b = one.value, other.value
    if kinds == {"Set"}:
        return all_of(a.is_within(b), b.is_within(a))
    if kinds == {"Entity"}:
        return a.type == b.type and same(a.id, b.id)
    if kinds == {
        "ipaddr"
    }:  # Two that differ can stand for one range, as 10.0.0.1/8 and 10.0.0.0/8.
        is_same_range = all_of(*map(same, a, b))
        return all_of(is_same_range, any_of(same(*a), solver.boolean(None)))
    return solver.boolean(None) if kinds <= {*_COMPOSITE} else same(a, b)


class KnownSet:
    """A set whose possible elements are listed."""

    def __init__(self, solver: Solver, elements: Sequence[Value]) -> None:
        self._solver = solver
        self._elements = elements

    def contains(self, value: Value) -> Formula:
        return any_of(*(equal(self._solver, element, value) for element in self._elements))

    def has_any(self, test: Callable[[Value], Formula]) -> Formula:
        return any_of(*(all_of(exists(one), test(one)) for one in self._elements))

    def is_within(self, other: "AnySet") -> Formula:
        return all_of(*(implies(exists(one), other.contains(one)) for one in self._elements))


class UnknownSet:
    """A set of any size. Only the values that rules ask about are modelled.

    "Some element passes a test" gets a witness: a new value, which is such an element if any is.
    """

    def __init__(
        self,
        solver: Solver,
        new_element: Callable[[], Value],
        describe: Callable[[Term, Formula], None] | None = None,
    ) -> None:
        """`describe` is told of each string that is asked about, and whether that is an element."""
        self._solver = solver
        self._new_element = new_element
        self._describe = describe
        self._members: dict[object, tuple[Value, Formula]] = {}
        self._varying: list[tuple[Value, Formula]] = []
        self._searches: list[tuple[Callable[[Value], Formula], Formula]] = []

    @classmethod
    def of_strings(
        cls,
        solver: Solver,
        default: str,
        describe: Callable[[Term, Formula], None] | None = None,
        readable: str = PLAIN,
    ) -> "UnknownSet":
        def new_element() -> Value:
            return plain("String", solver.string(default, readable))

        return cls(solver, new_element, describe)

    def contains(self, value: Value) -> Formula:
        return any_of(*(all_of(case.guard, self._holds(case)) for case in value))

    def has(self, text: Term) -> Formula:
        return self.contains(plain("String", text))

    def has_any(self, test: Callable[[Value], Formula]) -> Formula:
        witness = self._new_element()
        is_found = all_of(self.contains(witness), test(witness))
        self._searches.append((test, is_found))
        for value, is_member in list(self._members.values()):
            self._solver.add(implies(all_of(is_member, test(value)), is_found))
        return is_found

    def is_within(self, other: "AnySet") -> Formula:
        return negate(self.has_any(lambda element: negate(other.contains(element))))

    def elements(self, model: Model) -> list[Any]:
        """As JSON."""
        cases = (value[0] for value, is_member in self._members.values() if model[is_member])
        found = {
            repr(one): one
            for one in (scalar_in(model, case) for case in cases if case.type != OPAQUE)
        }
        return list(found.values())

    def _holds(self, case: Case) -> Formula:
        if case.type not in (*_SCALARS, OPAQUE):
            return case.type in _COMPOSITE and self._solver.boolean(None)
        is_fixed = is_constant(case.value)
        key = case.type, is_fixed, case.value if is_fixed else id(case.value)
        if key not in self._members:
            value, is_member = plain(case.type, case.value), self._solver.boolean()
            for other, is_other in self._varying if is_fixed else self._members.values():
                self._solver.add(implies(equal(self._solver, value, other), is_member == is_other))
            self._members[key] = value, is_member
            self._varying += [] if is_fixed else [(value, is_member)]
            for test, is_found in list(self._searches):
                self._solver.add(implies(all_of(is_member, test(value)), is_found))
            if self._describe and case.type == "String":
                self._describe(case.value, is_member)
            elif self._describe:
                self._solver.add(negate(is_member))
        return self._members[key][1]


AnySet = KnownSet | UnknownSet


def scalar_in(model: Model, case: Case) -> Any:
    """A Bool, Long, String or decimal as JSON."""
    value = model[case.value]
    if case.type != "decimal":
        return value
    return value / DECIMAL_SCALE if value % DECIMAL_SCALE else value // DECIMAL_SCALE


class UnknownJson:
    """An argument, or a part of one: absent, or JSON of any type."""

    def __init__(
        self,
        solver: Solver,
        types: Iterable[str] = ("Set", "Record"),
        *,
        number_type: str = "Long",
        copy_of: "UnknownJson | None" = None,
    ) -> None:
        """`types` are those that it can have besides a string, a number and a boolean.

        With `copy_of`, it is that value with its numbers as decimals.
        """
        self._solver, self._copy_of = solver, copy_of
        self._number_type = "decimal" if copy_of else number_type
        self.keys: dict[str, UnknownJson] = {}
        self._position, self._number = solver.integer(0), solver.integer(None if copy_of else 1)
        self._text, self._flag = solver.string("text"), solver.boolean()
        solver.add(in_range(self._number))
        values = {"String": self._text, self._number_type: self._number, "Bool": self._flag}
        composite = {
            "Set": UnknownSet(solver, self._element),
            "Record": self._value_of,
            OPAQUE: self._position,
        }
        values |= {name: composite[name] for name in types}
        self.value = [Case(self._position == at, *pair) for at, pair in enumerate(values.items())]
        solver.prefer(negate(exists(self.value)), Priority.ABSENT)
        solver.prefer(all_of(self._number >= 0, self._number < 1 << 40), Priority.READABLE)
        if copy_of:
            gap = self._number - copy_of._number * DECIMAL_SCALE
            solver.assume(
                self._position == copy_of._position, gap > -DECIMAL_SCALE, gap < DECIMAL_SCALE
            )
            solver.assume(same(self._text, copy_of._text), self._flag == copy_of._flag)
            solver.prefer(gap == 0, Priority.READABLE)

    def key(self, name: str) -> "UnknownJson":
        if name not in self.keys:
            self.keys[name] = UnknownJson(
                self._solver, copy_of=self._copy_of and self._copy_of.key(name)
            )
        return self.keys[name]

    def to_json(self, model: Model) -> Any:
        """None if it is absent."""
        case = next((one for one in self.value if model[one.guard]), None)
        if case is None or case.type not in _COMPOSITE:
            return case and scalar_in(model, case)
        if case.type == "Set":
            return case.value.elements(model)
        found = {name: one.to_json(model) for name, one in self.keys.items()}
        return {name: one for name, one in found.items() if one is not None}

    def _value_of(self, name: str) -> Value:
        return self.key(name).value

    def _element(self) -> Value:
        value = UnknownJson(self._solver, [OPAQUE], number_type=self._number_type).value
        self._solver.assume(negate(is_a(OPAQUE, value)))
        return value


def at_path(value: Value, path: Iterable[str]) -> Value:
    for key in path:
        records = of_type("Record", value)
        value = [one for case in records for one in guarded(case.guard, case.value(key))]
    return value

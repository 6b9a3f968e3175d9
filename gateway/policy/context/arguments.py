"""Converts the arguments that rules read into Cedar values, and ignores the rest.

Some values are ambiguous: a fraction may round down or up, and a null may mean absent or the
schema's default. A *reading* of the arguments makes one choice for each ambiguity. Every reading
is evaluated, and the strictest outcome wins.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any, Literal

from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.keys import ARGS, ARGUMENT_KEYS, DECIMAL_ARGS
from gateway.policy.context.schemas import SchemaTooComplex, Shape, json_type
from gateway.protocol import Json, encode
from gateway.text import MASK, quotable

MAX_AMBIGUITIES = 4
MAX_VALUES = 50_000
MAX_KEYS = 250_000
MAX_DEPTH = 32

_MAX_COST = 32 << 20
_COST_PER_ITEM = 100
_MAX_QUOTED_KEY = 64
_LONG_LIMIT = 1 << 63
_DECIMAL_STEP = Decimal("0.0001")
_ESCAPES = ("__entity", "__extn", "__expr")
_ABSENT = object()
_NOT_ACCESSED = AccessedPaths()

Path = tuple[str | int, ...]
Ambiguity = tuple[Literal["fractions", "nulls"], Path]


class Unusable(Exception):
    """An argument that a rule reads cannot be converted. The message never holds its value."""

    def __init__(self, path: Path, problem: str, rule: str) -> None:
        steps = (
            f"[{step}]" if isinstance(step, int) else f".{quotable(step, _MAX_QUOTED_KEY)}"
            for step in path
        )
        name = "".join(steps).removeprefix(".")
        super().__init__(f'argument "{name}" {problem}' if name else f"the call {problem}")
        self.rule = rule


def contexts(accessed: AccessedPaths, arguments: Json, input_schema: Any) -> Iterator[Json]:
    """Each reading of the arguments, as Cedar context. Raises Unusable."""
    first = _Reading(frozenset())
    yield first.context(accessed, arguments, input_schema)
    if not first.ambiguities:
        return
    ambiguities = list(first.ambiguities)
    readings = 2 ** len(ambiguities)  # Each reading converts all the arguments again.
    if first.values * readings > MAX_VALUES or first.cost * readings > _MAX_COST:
        problem = (
            "is a fraction or null in a call too large to judge twice; "
            "send a whole number, or a smaller call"
        )
        raise first.unusable(ambiguities[0][1], problem)
    for count in range(1, len(ambiguities) + 1):
        for chosen in itertools.combinations(ambiguities, count):
            reading = _Reading(frozenset(chosen), first.shape)
            yield reading.context(accessed, arguments, input_schema)


def _shape_of(accessed: AccessedPaths, input_schema: Any) -> Shape:
    """Cached, since a policy slice sees the same tool's schema on every call."""
    shape = accessed.shape
    if shape is None or not shape.is_reusable_for(input_schema):
        shape = accessed.shape = Shape(input_schema)
    return shape


class _Reading:
    """One conversion of the arguments, taking the second choice at each ambiguity in `second`."""

    def __init__(self, second: frozenset[Ambiguity], shape: Shape | None = None) -> None:
        self.shape = shape
        self.ambiguities: dict[Ambiguity, None] = {}
        self._second = second
        self.values = 0
        self.keys = 0  # Counted apart from values, since a null or absent key has none.
        self.cost = 0  # In characters.
        self._as_decimal = False
        self._rule = ""

    def context(self, accessed: AccessedPaths, arguments: Json, input_schema: Any) -> Json:
        context: Json = {ARGS: {}}
        for name in ARGUMENT_KEYS:
            if root := accessed.keys.get(name):
                self._as_decimal, self._rule = name == DECIMAL_ARGS, root.rule
                try:
                    self.shape = self.shape or _shape_of(accessed, input_schema)
                    context[name] = self._record(arguments, root, self.shape, (), False)
                except SchemaTooComplex:
                    raise self.unusable((), "has an input schema too complex to read") from None
        return context

    def _value(
        self, value: Any, accessed: AccessedPaths, shape: Shape, path: Path, whole: bool
    ) -> Any:
        self._rule = accessed.rule or self._rule
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.unusable(path[:1], f"holds more than {MAX_VALUES:,} values")
        if len(path) > MAX_DEPTH:
            raise self.unusable(path[:1], f"nests more than {MAX_DEPTH} levels deep")
        self._check_type(value, accessed, shape, path)
        whole = whole or accessed.whole
        if isinstance(value, dict):
            return self._record(value, accessed, shape, path, whole)
        if not whole:
            return True  # Rules only test its presence, or read keys that it cannot have.
        if isinstance(value, list):
            self.cost += _COST_PER_ITEM * len(value)
            element, item_shape = accessed.element or _NOT_ACCESSED, shape.item()
            return [
                self._value(item, element, item_shape, (*path, position), True)
                for position, item in enumerate(value)
                if item is not None
            ]
        self.cost += len(value) if isinstance(value, str) else 0
        return self._number(value, path) if json_type(value) == "number" else value

    def _record(
        self, given: Json, accessed: AccessedPaths, shape: Shape, path: Path, whole: bool
    ) -> Json:
        whole = whole or accessed.whole
        declared = shape.keys if whole else []
        self.keys += len(given) + len(declared) if whole else 0
        self.cost += sum(len(key) + _COST_PER_ITEM for key in itertools.chain(given, declared))
        if self.keys > MAX_KEYS:
            raise self.unusable(path[:1], f"has more than {MAX_KEYS:,} keys, given or declared")
        self._check_letter_case(given, [*accessed.keys, *declared], shape, path)
        record = {}
        for key in dict.fromkeys([*accessed.keys, *given, *declared] if whole else accessed.keys):
            if key in _ESCAPES and key in given:
                raise self.unusable(path, f'holds the key "{key}", which Cedar reserves')
            key_shape, key_path = shape.key(key), (*path, key)
            value = self._given_or_default(given.get(key, _ABSENT), key_shape, key_path)
            if value is not None and key not in _ESCAPES:
                key_accessed = accessed.keys.get(key, _NOT_ACCESSED)
                record[key] = self._value(value, key_accessed, key_shape, key_path, whole)
                # The server would use the real value, which the rules have not seen.
                if given.get(key) is None and MASK.encode() in encode(record[key]):
                    problem = "has a default that holds a masked secret; give it a value"
                    raise self.unusable(key_path, problem)
        return record

    def _given_or_default(self, value: Any, shape: Shape, path: Path) -> Any:
        if value is _ABSENT:
            return shape.default
        # A server may take null for "none", or for "use the default". The default is read first,
        # so that ambiguities inside it are found too.
        if value is None and shape.default is not None:
            return None if self._takes_second(("nulls", path)) else shape.default
        return value

    def _number(self, value: int | float, path: Path) -> Any:
        limit = _LONG_LIMIT // 10_000 if self._as_decimal else _LONG_LIMIT
        if not -limit <= value < limit:
            raise self.unusable(path, "is a number outside the range that Cedar supports")
        if not self._as_decimal:
            low, high = math.floor(value), math.ceil(value)
            return high if low != high and self._takes_second(("fractions", path)) else low
        exact = Decimal(repr(value))
        rounded = exact.quantize(_DECIMAL_STEP, ROUND_FLOOR)
        if rounded != exact and self._takes_second(("fractions", path)):
            rounded = exact.quantize(_DECIMAL_STEP, ROUND_CEILING)
        return {"__extn": {"fn": "decimal", "arg": str(rounded)}}

    def _takes_second(self, ambiguity: Ambiguity) -> bool:
        kind, path = ambiguity
        self.ambiguities[ambiguity] = None
        if sum(other == kind for other, _ in self.ambiguities) > MAX_AMBIGUITIES:
            problem = f"is one of too many {kind}: the limit is {MAX_AMBIGUITIES} in a call"
            raise self.unusable(path, problem)
        return ambiguity in self._second

    def _check_type(self, value: Any, accessed: AccessedPaths, shape: Shape, path: Path) -> None:
        # Servers coerce "true" and "900", so a value of another type would bypass the rule.
        if shape.types is not None:
            expected = set() if shape.admits(value) else shape.types - {"null"} or {"null"}
        else:
            expected = (
                set() if json_type(value) in accessed.compared_with else accessed.compared_with
            )
        if expected:
            wanted = " or ".join(sorted(expected))
            raise self.unusable(path, f"must be of type {wanted}, not {json_type(value)}")

    def _check_letter_case(
        self, given: Json, accessed_keys: list[str], shape: Shape, path: Path
    ) -> None:
        # Go servers match keys in any letter case, so they would act on a key that no rule saw.
        spellings: dict[str, set[str]] = defaultdict(set)
        for key in accessed_keys:
            spellings[key.casefold()].add(key)
        for key in given:
            others = (alike := spellings.get(key.casefold())) and alike - {key}
            if others and not shape.declares(key):
                problem = f'differs only in letter case from "{min(others)}"'
                raise self.unusable((*path, key), problem)

    def unusable(self, path: Path, problem: str) -> Unusable:
        return Unusable(path, problem, self._rule)

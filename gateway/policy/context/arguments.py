"""Converts the arguments that rules read into Cedar values, and ignores the rest."""

import itertools
import math
from collections.abc import Iterator
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.keys import ARGS, ARGUMENT_KEYS, DECIMAL_ARGS
from gateway.policy.context.readings import Path, Reading, each_reading, shape_of
from gateway.policy.context.schemas import Shape, json_type
from gateway.protocol import Json, encode
from gateway.text import MASK

MAX_KEYS = 250_000
LONG_LIMIT = 1 << 63

_COST_PER_ITEM = 100
_DECIMAL_STEP = Decimal("0.0001")
_ESCAPES = ("__entity", "__extn", "__expr")
_NOT_ACCESSED = AccessedPaths()


def contexts(accessed: AccessedPaths, arguments: Json, input_schema: Any) -> Iterator[Json]:
    """Each reading of the plain arguments, as Cedar context. Raises Unusable."""
    yield from each_reading(lambda reading: context_of(reading, accessed, arguments, input_schema))


def context_of(
    reading: Reading, accessed: AccessedPaths, arguments: Json, input_schema: Any
) -> Json:
    context: Json = {ARGS: {}}
    for name in ARGUMENT_KEYS:
        if root := accessed.keys.get(name):
            reading.rule = root.rule
            converter = _Converter(reading, as_decimal=name == DECIMAL_ARGS)
            context[name] = converter.record(arguments, root, shape_of(accessed, input_schema), ())
    return context


def whole_numbers(value: float, reading: Reading, path: Path) -> list[int]:
    """The number as a Long or, for a fraction, both of its neighbours."""
    _check_range(value, LONG_LIMIT, reading, path)
    return list(dict.fromkeys((math.floor(value), math.ceil(value))))


def as_decimal(number: Decimal, rounding: str) -> Json:
    return {"__extn": {"fn": "decimal", "arg": str(number.quantize(_DECIMAL_STEP, rounding))}}


def check_compared_type(
    value: Any, accessed: AccessedPaths, shape: Shape, reading: Reading, path: Path
) -> None:
    """Where the schema gives no type, a value must have that of what it is compared with."""
    expected = accessed.compared_with
    if shape.types is None and expected and json_type(value) not in expected:
        raise reading.wrong_type(value, expected, path)


class _Converter:
    """Converts the arguments in one reading, with numbers as Longs or as decimals."""

    def __init__(self, reading: Reading, *, as_decimal: bool) -> None:
        self._reading = reading
        self._as_decimal = as_decimal

    def record(
        self, given: Json, accessed: AccessedPaths, shape: Shape, path: Path, whole: bool = False
    ) -> Json:
        reading, whole = self._reading, whole or accessed.whole
        declared = shape.keys if whole else []
        reading.keys += len(given) + len(declared) if whole else 0
        reading.cost += sum(len(key) + _COST_PER_ITEM for key in itertools.chain(given, declared))
        if reading.keys > MAX_KEYS:
            raise reading.unusable(path[:1], f"has more than {MAX_KEYS:,} keys, given or declared")
        reading.check_letter_case(given, [*accessed.keys, *declared], shape, path)
        keys = dict.fromkeys([*accessed.keys, *given, *declared]) if whole else accessed.keys
        for key in _ESCAPES:
            if key in given and key in keys:
                raise reading.unusable(path, f'holds the key "{key}", which Cedar reserves')
        record = {}
        for key, value, is_default in reading.members(given, keys, accessed, shape, path):
            inner, key_path = accessed.keys.get(key, _NOT_ACCESSED), (*path, key)
            converted = self._value(value, inner, shape.key(key), key_path, whole)
            if converted is not None and key not in _ESCAPES:
                record[key] = converted
                if is_default and MASK.encode() in encode(converted):
                    raise reading.masked_default(key_path)
        return record

    def _value(
        self, value: Any, accessed: AccessedPaths, shape: Shape, path: Path, whole: bool
    ) -> Any:
        """None for what the server takes as null."""
        reading, whole = self._reading, whole or accessed.whole
        reading.rule = accessed.rule or reading.rule
        check_compared_type(value, accessed, shape, reading, path)
        value = reading.typed(value, accessed.used_as(shape), shape, path)
        if isinstance(value, dict):
            return self.record(value, accessed, shape, path, whole)
        if value is None or not whole:  # Rules only test its presence, or read keys that it lacks.
            return None if value is None else True
        if isinstance(value, list):
            reading.cost += _COST_PER_ITEM * len(value)
            element, item_shape = accessed.element or _NOT_ACCESSED, shape.item()
            items = (
                self._value(item, element, item_shape, (*path, position), True)
                for position, item in enumerate(value)
                if item is not None
            )
            return [item for item in items if item is not None]
        reading.cost += len(value) if isinstance(value, str) else 0
        return self._number(value, path) if json_type(value) == "number" else value

    def _number(self, value: float, path: Path) -> Any:
        reading = self._reading
        if not self._as_decimal:
            return reading.choose("fractions", path, whole_numbers(value, reading, path))
        _check_range(value, LONG_LIMIT // 10_000, reading, path)
        down, up = (as_decimal(Decimal(repr(value)), way) for way in (ROUND_FLOOR, ROUND_CEILING))
        return reading.choose("fractions", path, [down] if down == up else [down, up])


def _check_range(value: float, limit: int, reading: Reading, path: Path) -> None:
    if not -limit <= value < limit:
        raise reading.unusable(path, "is a number outside the range that Cedar supports")

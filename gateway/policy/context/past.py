"""Converts the figures of trackers into `context.past`."""

from collections.abc import Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from typing import Any

from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.arguments import LONG_LIMIT, as_decimal
from gateway.policy.context.build import MAX_CONTEXTS, Context
from gateway.policy.context.keys import DECIMAL_SUM, PAST
from gateway.policy.context.readings import MAX_AMBIGUITIES, MAX_COST, Unusable
from gateway.policy.trackers.tally import FIGURES, Figures
from gateway.protocol import Json, encode

Past = Mapping[str, Figures]  # By the tracker's name.


def with_past(contexts: list[Context], accessed: AccessedPaths, past: Past) -> list[Context]:
    """Each context, once for each reading of the figures. Raises Unusable."""
    readings = readings_of(accessed, past)
    if len(readings) > 1:
        size = sum(len(encode(one.values)) for one in contexts)
        if len(readings) * len(contexts) > MAX_CONTEXTS or len(readings) * size > MAX_COST:
            problem = "is too large to judge twice, as a sum with a fraction needs; send less"
            raise Unusable((), problem, accessed.rule)
    return [
        Context(one.values | {PAST: reading}, one.items, one.notes)
        for one in contexts
        for reading in readings
    ]


def readings_of(accessed: AccessedPaths, past: Past) -> list[Json]:
    """Only the figures that are read. A sum with a fraction is rounded down, and up.

    A tracker that `past` lacks is left out, so a rule that reads it raises an error.
    """
    readings: list[Json] = [{}]
    for name, read in accessed.keys.items():
        if name in past:
            records = _records(name, read, past[name])
            readings = [reading | {name: record} for reading in readings for record in records]
        if len(readings) > 2**MAX_AMBIGUITIES:
            problem = f"is judged on more than {MAX_AMBIGUITIES} sums that are fractions"
            raise Unusable((), problem, accessed.rule)
    return readings


def _records(name: str, read: AccessedPaths, figures: Figures) -> list[Json]:
    record = {key: getattr(figures, key) for key in read.keys if key in FIGURES}
    if "sum" not in record and DECIMAL_SUM not in read.keys:
        return [record]
    if figures.sum >= (LONG_LIMIT // 10_000 if DECIMAL_SUM in read.keys else LONG_LIMIT - 1):
        problem = f'is judged on the sum of "{name}", which is past the range that Cedar supports'
        raise Unusable((), problem, read.rule)
    down = record | _sums(read, figures.sum, ROUND_FLOOR)
    if figures.sum == int(figures.sum):
        return [down]
    up = record | _sums(read, figures.sum, ROUND_CEILING)
    return [down] if down == up else [down, up]


def _sums(read: AccessedPaths, total: Decimal, rounding: str) -> dict[str, Any]:
    whole = {"sum": int(total.to_integral_value(rounding))} if "sum" in read.keys else {}
    return whole | ({DECIMAL_SUM: as_decimal(total, rounding)} if DECIMAL_SUM in read.keys else {})

"""Builds each `context` that a call is judged in: one for each reading and choice of items."""

from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from gateway.policy.context import arguments
from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.items import Item, ItemReader, Parsed
from gateway.policy.context.keys import ARGS
from gateway.policy.context.known_strings import KnownStrings
from gateway.policy.context.readings import MAX_COST, Reading, each_reading, shape_of
from gateway.policy.kinds.path import RealPath
from gateway.protocol import Json, encode

MAX_CONTEXTS = 50_000  # Over all readings, and with the places that links lead to.


class Context(Struct):
    """A value for Cedar's `context`, and what it was made from."""

    values: Json
    items: Sequence[Item] = ()
    notes: Sequence[str] = ()  # How its reading departs from what the agent sent.


def contexts(
    accessed: AccessedPaths,
    reader: ItemReader,
    given: Json,
    input_schema: Any,
    real_path: RealPath | None,
    known: KnownStrings | None = None,
) -> list[Context]:
    """With `known`, strings are reduced to what the rules can tell apart. Raises Unusable."""
    found: list[Context] = []
    parsed: Parsed = {}
    size = 0

    def read(reading: Reading) -> None:
        nonlocal size
        plain = arguments.context_of(reading, accessed, given, input_schema)
        if known and plain[ARGS]:
            plain[ARGS] = known.reduced_arguments(plain[ARGS])
        if not reader.declared:
            found.append(Context(plain, (), list(reading.notes)))
            return
        by_kind = reader.items(reading, given, shape_of(accessed, input_schema), real_path, parsed)
        notes = list(reading.notes)
        for values, items in reader.combinations(reading, by_kind, known):
            found.append(Context(plain | values, items, notes))
            size += len(encode(found[-1].values))
            if size > MAX_COST or len(found) > MAX_CONTEXTS:
                raise reading.unusable((), "has too many items of this size; send fewer at once")

    each_reading(read)
    return found

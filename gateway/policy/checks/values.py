"""What is known of a value before there is a request, and how two such values compare."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from gateway.policy.checks.operators import Types, types_of
from gateway.policy.expressions import pieces_of
from gateway.policy.vocabulary import Uid, can_be_in

ENTITY: Types = frozenset({"Entity"})
RECORD: Types = frozenset({"Record"})
BOOL: Types = frozenset({"Bool"})


class Value(NamedTuple):
    """An abstract value: its possible types, and whatever else is known without a request."""

    types: Types
    constant: Any = None
    kind: str | None = None  # An entity's type.
    ancestors: set[Uid] | None = None
    items: "list[Value] | None" = None


def constant(value: Any) -> Value:
    if isinstance(value, Uid):
        return Value(ENTITY, value, value.type)
    return Value(types_of(value), value)


def set_of(items: list[Value]) -> Value:
    kinds = {kind for item in items for kind in item.types}
    name = f"Set<{min(kinds)}>" if kinds in ({"String"}, {"Long"}) else "Set"
    return Value(frozenset({name}), items=items)


def differ_in_type(one: Value, other: Value) -> bool:
    return {kind.partition("<")[0] for kind in one.types}.isdisjoint(
        kind.partition("<")[0] for kind in other.types
    )


def equal(one: Value, other: Value) -> bool | None:
    """Whether two values are equal. Here and below, None means that it depends on the request."""
    if differ_in_type(one, other) or (one.kind and other.kind and one.kind != other.kind):
        return False
    if one.constant is None or other.constant is None:
        return None
    return bool(one.constant == other.constant)


def within(one: Value, other: Value) -> bool | None:
    if other.items is not None:
        return any_of(within(one, item) for item in other.items)
    if one.kind and other.kind and not can_be_in(one.kind, other.kind):
        return False
    if one.ancestors is not None and other.constant is not None:
        return other.constant in one.ancestors
    return True if equal(one, other) else None


def any_of(results: Iterable[bool | None]) -> bool | None:
    seen = set(results)
    return True if True in seen else None if None in seen else False


def is_like(text: str, pattern: list[Any]) -> bool:
    first, *rest = pieces_of(pattern)
    if not rest:
        return text == first
    position = len(first)
    for piece in rest[:-1]:
        if (found := text.find(piece, position)) < 0:
            return False
        position = found + len(piece)
    return text.startswith(first) and text[position:].endswith(rest[-1])

"""The kinds that entities/arguments.yaml can declare, with a module that parses each.

A parser turns one argument into records for Cedar's `context`. It raises Unreadable for whatever a
server could read in another way. Parsers import their libraries at first use.
"""

from collections.abc import Mapping
from typing import NamedTuple

_STRINGS = "Set<String>"


class Unreadable(Exception):
    """A value cannot be read with certainty. The message gives the cause, never the value."""


class Kind(NamedTuple):
    """What rules see of one kind, and how much of it a call may hold."""

    fields: Mapping[str, str]  # The Cedar type of each. Empty if the item is not a record.
    max_length: int  # Of one value, in characters.
    max_total: int  # Of all the values in a call.
    part: str = ""  # What one value can hold several of.
    optional: tuple[str, ...] = ()  # The fields that an item may lack.
    growing_set: str = ""  # The field that repeats each start, or each end, of the value.


def _fields(*strings: str, **others: str) -> dict[str, str]:
    return dict.fromkeys(("argument", *strings), "String") | others


KINDS = {
    "path": Kind(
        _fields("text", "name", "extension", parts=_STRINGS, within=_STRINGS),
        4096,
        2 << 20,
        growing_set="within",
    ),
    "url": Kind(
        _fields(
            "scheme", "host", "path", port="Long", hasQuery="Bool", domains=_STRINGS, ip="ipaddr"
        ),
        16 << 10,
        2 << 20,
        optional=("ip",),
        growing_set="domains",
    ),
    "email": Kind(
        _fields("address", "domain", domains=_STRINGS),
        64 << 10,
        512 << 10,
        "address",
        growing_set="domains",
    ),
    "command": Kind(
        _fields("program", prefixes=_STRINGS, words=_STRINGS, flags=_STRINGS),
        16 << 10,
        64 << 10,
        "command",
        growing_set="prefixes",
    ),
    "sql": Kind(
        _fields("kind", readOnly="Bool", tables=_STRINGS, functions=_STRINGS),
        64 << 10,
        64 << 10,
        "statement",
    ),
    "item": Kind({}, 1 << 20, 2 << 20),
}

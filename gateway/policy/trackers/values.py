"""Reads the values that a call gives a tracker: those of the arguments that its `@value` names."""

import hashlib
from collections.abc import Set
from decimal import Decimal
from typing import Any

from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.arguments import LONG_LIMIT
from gateway.policy.context.readings import Path, Reading, Unusable, each_reading, shape_of
from gateway.policy.context.schemas import SchemaTooComplex, Shape, json_type
from gateway.policy.trackers.tally import EXACT, Values
from gateway.protocol import Json, encode
from gateway.text import MASK

_CONTAINERS = frozenset({"array", "object"})
_NOT_ACCESSED = AccessedPaths()

_Found = list[tuple[Path, Any]]  # The value is None where an item of a list lacks it.


class ValueReader:
    """Reads one tracker's values."""

    def __init__(self, names: tuple[str, ...], rule: str, figures_read: Set[str]) -> None:
        self.is_compared = not figures_read.isdisjoint(("distinct", "seen"))
        self._needs_number = "sum" in figures_read
        # Values that are only compared are ids, and their sum would give a numeric one away.
        self.is_summed = self._needs_number or not self.is_compared
        self._paths = [tuple(name.split(".")) for name in names]
        self._only_name = names[0] if len(names) == 1 and "." not in names[0] else None
        self._rule = rule
        self._schema = AccessedPaths()  # It caches the shape.

    def read(self, arguments: Json, input_schema: Any, *, is_counted: bool) -> Values:
        """Raises Unusable. Only a call that is counted must have a value for the sum."""
        found = self._plain(arguments, input_schema) or self._search(arguments, input_schema)
        total, digests = Decimal(0), set()
        for path, value in found or [(self._expected(input_schema), None)]:
            if not (problem := _why_not_added(value)):
                total = EXACT.add(total, Decimal(repr(value)))
            elif self._needs_number and is_counted:
                raise Unusable(path, f"{problem}, and a tracker adds it up", self._rule)
            if value is not None:
                digests.add(_digest(value))
        return Values(total if self.is_summed else Decimal(0), frozenset(digests))

    def _plain(self, arguments: Json, input_schema: Any) -> _Found | None:
        """What `_search` finds in the usual call, which has one reading, at a third of the cost."""
        name = self._only_name
        if name is None or type(value := arguments.get(name)) not in (str, int, float):
            return None
        try:
            shape = shape_of(self._schema, input_schema)
            if all(map(shape.declares, arguments)) and shape.variant(arguments).takes(name):
                own = shape.key(name)
                if own.types and len(own.types) == 1 and own.admits(value):
                    return [((name,), value)]
        except SchemaTooComplex:
            pass
        return None

    def _search(self, arguments: Json, input_schema: Any) -> _Found:
        def read(reading: Reading) -> tuple[Reading, _Found]:
            reading.rule, shape = self._rule, shape_of(self._schema, input_schema)
            each = (_find(reading, arguments, shape, names, ()) for names in self._paths)
            given = (found for found in each if any(value is not None for _, value in found))
            return reading, [one for found in given for one in found]

        (reading, found), *others = each_reading(read)
        if any(other != found for _, other in others):
            doubt = "can be read in more than one way; give it, as the tool's schema has it"
            raise reading.unusable(next(iter(reading.ambiguities)).path, doubt)
        return found

    def _expected(self, input_schema: Any) -> Path:
        """The name that this tool has for the value."""
        shape = shape_of(self._schema, input_schema)
        return next((path for path in self._paths if shape.declares(path[0])), self._paths[0])


def _find(reading: Reading, value: Any, shape: Shape, names: tuple[str, ...], path: Path) -> _Found:
    if path and value is not None:
        value = reading.typed(value, _CONTAINERS, shape, path)
    if isinstance(value, list):
        items = ((item, (*path, position)) for position, item in enumerate(value))
        return [one for item, at in items for one in _find(reading, item, shape.item(), names, at)]
    if value is None or (not names and not isinstance(value, dict)):
        return [((*path, *names), value)]
    if not names or not isinstance(value, dict):
        raise reading.wrong_type(value, ["object"] if names else ["number", "string"], path)
    if not shape.may_take(names[0]):  # One that the server ignores could pass for a look-up.
        return []
    reading.check_letter_case(value, names[:1], shape, path)
    members = list(reading.members(value, names[:1], _NOT_ACCESSED, shape, path))
    key, inner, is_default = members[0] if members else (names[0], None, False)
    if is_default and MASK.encode() in encode(inner):
        raise reading.masked_default((*path, key))
    return _find(reading, inner, shape.key(key), names[1:], (*path, key))


def _why_not_added(value: Any) -> str | None:
    if value is None:
        return "is missing"
    if json_type(value) != "number":
        return "is not a number"
    return "is negative" if value < 0 else "is too large" if value >= LONG_LIMIT else None


def _digest(value: str | float | bool) -> str:
    """7, 7.0 and "7" are one value, since tools differ in how they take an id."""
    is_whole = isinstance(value, float) and value.is_integer()
    text = value if isinstance(value, str) else encode(int(value) if is_whole else value).decode()
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()

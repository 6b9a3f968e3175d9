"""Finds the items of a call: the paths, URLs and so on in the arguments that are declared."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from gateway.policy.compile.declarations import DeclaredArgument
from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.arguments import check_compared_type, whole_numbers
from gateway.policy.context.known_strings import KnownStrings
from gateway.policy.context.readings import Path, Reading, name_of
from gateway.policy.context.schemas import Shape, json_type
from gateway.policy.kinds import KINDS, Unreadable, command, email, url
from gateway.policy.kinds.path import RealPath
from gateway.policy.kinds.path import parse as parse_path
from gateway.protocol import Json, encode
from gateway.text import MASK

MAX_COMBINATIONS = 10_000
MAX_SET_TEXT = 8 << 20  # Sets such as `within` grow with the square of a value's length.
_CONTAINERS = frozenset({"array", "object"})


@dataclass(slots=True)
class Item:
    """One path, URL, address, command, statement or plain value, as the rules see it."""

    kind: str
    value: Any
    path: Path  # Where it is in the arguments.
    number: int = 0  # Counted from 1, if that argument holds several.
    note: str = ""  # Why it is not as written, such as a link.

    @property
    def place(self) -> str:
        """Where it is, without its value."""
        number = f"{KINDS[self.kind].part} {self.number}" if self.number else ""
        return ", ".join(filter(None, (f'argument "{name_of(self.path)}"', number, self.note)))


_Value = tuple[DeclaredArgument, Path, Any]
Parsed = dict[_Value, list[Item]]


class ItemReader:
    """Reads the declared arguments of one tool, of the kinds that rules access."""

    def __init__(
        self,
        declared: Iterable[DeclaredArgument],
        accessed: AccessedPaths,
        *,
        keeps_repeats: bool = False,
    ) -> None:
        self._keeps_repeats = keeps_repeats
        self.declared = [one for one in declared if accessed.whole or one.kind in accessed.keys]
        self._accessed = {
            one.kind: accessed.keys.get(one.kind) or AccessedPaths() for one in self.declared
        }
        # Cedar's time grows with the context, so it gets only the fields that rules read.
        self._fields = {
            kind: None if accessed.whole or one.whole or not KINDS[kind].fields else list(one.keys)
            for kind, one in self._accessed.items()
        }
        self._tree = AccessedPaths()
        self._declared_at: dict[int, list[DeclaredArgument]] = defaultdict(list)
        for one in self.declared:
            node = self._tree.at(tuple(one.name.split(".")), self._accessed[one.kind].rule)
            self._declared_at[id(node)].append(one)

    def items(
        self,
        reading: Reading,
        arguments: Json,
        shape: Shape,
        real_path: RealPath | None,
        parsed: Parsed,
    ) -> dict[str, list[Item]]:
        """The items of one reading, by kind. `parsed` carries work over to the next reading."""
        values: list[_Value] = []
        self._find(reading, arguments, self._tree, shape, (), values)
        self._check_size(reading, values)
        found: dict[str, list[Item]] = {}
        set_text = 0
        for key in values:
            if key not in parsed or key[0].kind == "item":  # As keys, True and 1 are equal.
                parsed[key] = self._parse(reading, *key, real_path)
                set_text += sum(map(_set_text, parsed[key]))
                if set_text > MAX_SET_TEXT:
                    problem = "has too many items of this size; send fewer at once"
                    raise reading.unusable((), problem)
            if parsed[key]:
                found.setdefault(key[0].kind, []).extend(parsed[key])
        return found

    def combinations(
        self, reading: Reading, found: dict[str, list[Item]], known: KnownStrings | None
    ) -> Iterator[tuple[Json, tuple[Item, ...]]]:
        """Each choice of one item of each kind, as keys of Cedar's context."""
        counts = [len({(one.path, one.number) for one in items}) for items in found.values()]
        if math.prod(counts) > MAX_COMBINATIONS:
            problem = f"has more than {MAX_COMBINATIONS:,} items, or combinations of items"
            raise reading.unusable((), problem)
        for chosen in itertools.product(*[self._distinct(one, known) for one in found.values()]):
            yield {item.kind: value for item, value in chosen}, tuple(item for item, _ in chosen)

    def _distinct(self, items: list[Item], known: KnownStrings | None) -> list[tuple[Item, Any]]:
        """The first of the items that no rule can tell apart, each with what Cedar gets of it."""
        distinct: dict[object, tuple[Item, Any]] = {}
        for position, item in enumerate(items):
            value = item.value
            if (fields := self._fields[item.kind]) is not None:
                value = {name: value[name] for name in fields if name in value}
            value = known.reduced(item.kind, value) if known else value
            distinct.setdefault(position if self._keeps_repeats else encode(value), (item, value))
        return list(distinct.values())

    def _find(
        self,
        reading: Reading,
        given: Json,
        node: AccessedPaths,
        shape: Shape,
        path: Path,
        values: list[_Value],
    ) -> None:
        reading.rule = node.rule or self._accessed[self.declared[0].kind].rule
        reading.check_letter_case(given, node.keys, shape, path)
        members = reading.members(given, node.keys, node, shape, path, is_strict=True)
        for key, value, is_default in members:
            start = len(values)
            self._open(reading, value, node.keys[key], shape.key(key), (*path, key), values)
            if is_default and any(MASK in str(one) for _, _, one in values[start:]):
                raise reading.masked_default((*path, key))

    def _open(
        self,
        reading: Reading,
        value: Any,
        node: AccessedPaths,
        shape: Shape,
        path: Path,
        values: list[_Value],
    ) -> None:
        reading.rule, declared = node.rule, self._declared_at.get(id(node), ())
        plain = self._accessed["item"] if any(one.kind == "item" for one in declared) else None
        used_as = _CONTAINERS | plain.used_as(shape) if plain else _CONTAINERS
        value = reading.typed(value, used_as, shape, path)
        if isinstance(value, list):
            is_words = bool(value) and not all(isinstance(word, list) for word in value)
            if is_words and any(one.is_argv for one in declared):
                if not all(isinstance(word, str) for word in value):
                    raise reading.unusable(path, "must be a list of strings")
                values += [(one, path, tuple(value)) for one in declared if one.is_argv]
            for position, item in enumerate(value):
                if item is not None:
                    self._open(reading, item, node, shape.item(), (*path, position), values)
        elif isinstance(value, dict) and node.keys:
            self._find(reading, value, node, shape, path, values)
        elif value is not None:
            _check_single_value(reading, value, declared, path)
            if plain:
                check_compared_type(value, plain, shape, reading, path)
            values += [(one, path, value) for one in declared if not one.is_argv]

    def _check_size(self, reading: Reading, values: Sequence[_Value]) -> None:
        """Before any parser runs, so that a refusal is quick."""
        totals, counts = dict.fromkeys(self._accessed, 0), dict.fromkeys(self._accessed, 0)
        for declared, path, value in values:
            name, kind = declared.kind, KINDS[declared.kind]
            length = len(" ".join(value) if declared.is_argv else str(value))
            totals[name] += length
            counts[name] += 1
            if length > kind.max_length:
                problem = f"is longer than {kind.max_length:,} characters"
            elif totals[name] > kind.max_total:
                problem = f"is past the limit of {kind.max_total:,} characters of {name} in a call"
            elif counts[name] > MAX_COMBINATIONS:
                problem = f"is past the limit of {MAX_COMBINATIONS:,} items in a call"
            else:
                reading.cost += length
                continue
            reading.rule = self._accessed[name].rule
            raise reading.unusable(path, problem)

    def _parse(
        self,
        reading: Reading,
        declared: DeclaredArgument,
        path: Path,
        value: Any,
        real_path: RealPath | None,
    ) -> list[Item]:
        kind, named = declared.kind, {"argument": declared.name}
        reading.rule = self._accessed[kind].rule
        if kind == "item":
            is_number = json_type(value) == "number"
            values = whole_numbers(value, reading, path) if is_number else [value]
            return [Item(kind, one, path) for one in values]
        try:
            if kind == "path":
                return [
                    Item(kind, named | record, path, note=note)
                    for base in declared.bases or [None]
                    for record, note in parse_path(value, base, real_path)
                ]
            return [
                Item(kind, named | record, path, number if len(records) > 1 else 0)
                for records in _records(declared, value)
                for number, record in enumerate(records, 1)
            ]
        except Unreadable as problem:
            raise reading.unusable(path, str(problem)) from None


def _check_single_value(
    reading: Reading, value: Any, declared: Sequence[DeclaredArgument], path: Path
) -> None:
    if isinstance(value, dict) or not declared:
        raise reading.wrong_type(value, ["string" if declared else "object"], path)
    for one in declared:
        if one.is_argv and not isinstance(path[-1], int):
            raise reading.wrong_type(value, ["array"], path)
        if one.kind != "item" and not isinstance(value, str):
            raise reading.wrong_type(value, ["string"], path)


def _set_text(item: Item) -> int:
    name = KINDS[item.kind].growing_set
    return sum(map(len, item.value[name])) if name else 0


def _records(declared: DeclaredArgument, value: Any) -> list[list[Json]]:
    """The records in a value, for each way of parsing it."""
    if declared.kind == "url":
        return [[url.parse(value)]]
    if declared.kind == "email":
        return [email.parse(value)]
    if declared.kind == "command":
        return [[command.record(value)] if declared.is_argv else command.parse(value)]
    from gateway.policy.kinds import sql  # sqlglot is slow to import.

    return [sql.parse(value, dialect) for dialect in declared.dialects]

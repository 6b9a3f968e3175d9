"""Lists the ways in which a server could read a call's arguments.

Some values are ambiguous: a fraction may round down or up, a key that the schema lacks may be
ignored, and one that is left out may have several defaults. A *reading* makes one choice for each
ambiguity. Every reading is evaluated, and the strictest outcome wins.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple, TypeVar

from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.schemas import SchemaTooComplex, Shape, Variant, json_type
from gateway.protocol import MALFORMED, Json, decode, encode
from gateway.text import quotable

T = TypeVar("T")

MAX_AMBIGUITIES = 4  # Of fractions, and of nulls.
MAX_READINGS = 1024
MAX_VALUES = 50_000
MAX_DEPTH = 32
MAX_COST = 32 << 20

_MAX_QUOTED_KEY = 64
_IMPLIED: Json = {}  # An object that the server may make of its defaults. Compared by identity.
_BOOLEANS = {
    **dict.fromkeys(("true", "t", "yes", "y", "on", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "off", "0"), False),
}

Path = tuple[str | int, ...]
AmbiguityKind = Literal["fractions", "nulls", "defaults", "undeclared", "coercions"]


class Ambiguity(NamedTuple):
    """A place where a server has a choice."""

    kind: AmbiguityKind
    path: Path
    options: int = 2


class Unusable(Exception):
    """An argument that a rule reads cannot be converted. The message never holds its value."""

    def __init__(self, path: Path, problem: str, rule: str, whole: str = "the call") -> None:
        super().__init__(f'argument "{name_of(path)}" {problem}' if path else f"{whole} {problem}")
        self.rule = rule


def name_of(path: Path) -> str:
    """An argument's place, such as `files[2].path`."""
    steps = (
        f"[{step}]" if isinstance(step, int) else f".{quotable(step, _MAX_QUOTED_KEY)}"
        for step in path
    )
    return "".join(steps).removeprefix(".")


def each_reading(read: Callable[["Reading"], T]) -> list[T]:
    """What `read` gives for each reading. One choice can uncover others. Raises Unusable."""
    pending: list[dict[Ambiguity, int]] = [{}]
    results, values, cost = [], 0, 0
    for chosen in pending:
        reading = Reading(chosen)
        try:
            results.append(read(reading))
        except SchemaTooComplex:
            raise reading.unusable((), "has an input schema too complex to read") from None
        if not reading.ambiguities:
            continue
        new = [one for one in reading.ambiguities if one not in chosen]
        # Each reading converts all the arguments again, so refuse before that work is done.
        ahead = math.prod(one.options for one in new)
        if (
            len(pending) + ahead - 1 > MAX_READINGS
            or values + reading.values * ahead > MAX_VALUES
            or cost + reading.cost * ahead > MAX_COST
        ):
            raise reading.too_large()
        values, cost = values + reading.values, cost + reading.cost
        for position, ambiguity in enumerate(new):
            earlier = chosen | dict.fromkeys(new[:position], 0)
            pending += [earlier | {ambiguity: choice} for choice in range(1, ambiguity.options)]
    return results


class Reading:
    """One way to read the arguments. It takes the first option wherever `chosen` has none."""

    def __init__(self, chosen: dict[Ambiguity, int]) -> None:
        self._chosen = chosen
        self.ambiguities: dict[Ambiguity, None] = {}
        self.notes: dict[str, None] = {}  # How it departs from what the agent sent.
        self.rule = ""  # The rule that reads the current value.
        self.values = 0
        self.keys = 0  # Counted apart from values, since a null or absent key has none.
        self.cost = 0  # In characters.

    def choose(self, kind: AmbiguityKind, path: Path, options: Sequence[T]) -> T:
        if len(options) == 1:
            return options[0]
        is_limited = kind in ("fractions", "nulls")
        if not is_limited:  # These follow from the schema, so a list's items all go one way.
            path = tuple(step for step in path if isinstance(step, str))
        self.ambiguities[ambiguity := Ambiguity(kind, path, len(options))] = None
        if is_limited and Counter(one.kind for one in self.ambiguities)[kind] > MAX_AMBIGUITIES:
            problem = f"is one of too many {kind}: the limit is {MAX_AMBIGUITIES} in a call"
            raise self.unusable(path, problem)
        return options[self._chosen.get(ambiguity, 0)]

    def members(
        self,
        given: Json,
        keys: Collection[str],
        accessed: AccessedPaths,
        shape: Shape,
        path: Path,
        *,
        is_strict: bool = False,
    ) -> Iterable[tuple[str, Any, bool]]:
        """Each of these keys that the server may see, its value, and whether that is a default.

        With `is_strict`, a schema with an empty list of properties takes no key at all.
        """
        variant = shape.variant(None if given is _IMPLIED else given)
        may_ignore = variant.has_properties if is_strict else variant.lists_keys
        for key in keys:
            value = given.get(key)
            if value is not None:
                is_declared = not may_ignore or variant.takes(key)
                if is_declared or self._is_heeded((*path, key) if key in accessed.keys else ()):
                    yield key, value, False
                    continue
            is_null = value is None and key in given
            default = self._default(key, is_null, accessed, shape, variant, path)
            if default is not None:
                yield key, default, True

    def typed(self, value: Any, used_as: Collection[str], shape: Shape, path: Path) -> Any:
        """The value, or what a server may coerce it to among the types that it is `used_as`."""
        self.values += 1
        if self.values > MAX_VALUES:
            raise self.unusable(path[:1], f"holds more than {MAX_VALUES:,} values")
        if len(path) > MAX_DEPTH:
            raise self.unusable(path[:1], f"nests more than {MAX_DEPTH} levels deep")
        if shape.types is not None:
            if not shape.admits(value):
                raise self.wrong_type(value, shape.types - {"null"} or {"null"}, path)
            if len(shape.types) == 1:
                return value
            used_as = {*used_as, *(shape.types & {"null"})}
        others = [one for one in _coercions(value, used_as) if shape.admits(one)]
        if (chosen := self.choose("coercions", path, [value, *others])) is not value:
            self.notes[f'with "{name_of(path)}" taken as {json_type(chosen)}'] = None
        return chosen

    def wrong_type(self, value: Any, expected: Iterable[str], path: Path) -> Unusable:
        """Servers coerce "true" and "900", so a value of another type would bypass the rule."""
        wanted = " or ".join(sorted(expected))
        return self.unusable(path, f"must be of type {wanted}, not {json_type(value)}")

    def masked_default(self, path: Path) -> Unusable:
        """The server would use the real value, which the rules have not seen."""
        return self.unusable(path, "has a default that holds a masked secret; give it a value")

    def too_large(self) -> Unusable:
        kind, path, _ = next(iter(self.ambiguities))
        if kind in ("fractions", "nulls"):
            problem = "is a fraction or null in a call too large to judge twice; "
            return self.unusable(path, problem + "send a whole number, or a smaller call")
        problem = "can be read in too many ways; give each argument, as the tool's schema has it"
        return self.unusable((), problem)

    def unusable(self, path: Path, problem: str) -> Unusable:
        return Unusable(path, problem, self.rule)

    def _is_heeded(self, path: Path) -> bool:
        """An empty path stands for all the keys that no rule names."""
        if not (is_heeded := self.choose("undeclared", path, (True, False))):
            what = f'"{name_of(path)}", which' if path else "the keys that"
            self.notes[f"without {what} the tool's schema does not declare"] = None
        return is_heeded

    def _default(
        self,
        key: str,
        is_null: bool,
        accessed: AccessedPaths,
        shape: Shape,
        variant: Variant,
        path: Path,
    ) -> Any:
        options = variant.defaults(key)  # The last is None if the key may stay absent.
        if is_null and options[-1] is not None:  # Null may mean "none", or "use the default".
            options = [*options, None]
        inner = accessed.keys.get(key)
        # A schema does not show a default that is computed, as by pydantic's `default_factory`.
        if options[-1] is None and inner and _has_default(inner, shape.key(key)):
            options = [*options, _IMPLIED]
        value = self.choose("nulls" if is_null else "defaults", (*path, key), options)
        if len(options) > 1 and value is not None and (value is _IMPLIED or not is_null):
            self.notes[f'with a default for "{name_of((*path, key))}"'] = None
        return value

    def check_letter_case(
        self, given: Json, accessed_keys: Iterable[str], shape: Shape, path: Path
    ) -> None:
        """Go servers match keys in any letter case, so they would act on one that no rule saw."""
        if all(map(shape.declares, given)):
            return
        spellings: dict[str, set[str]] = defaultdict(set)
        for key in accessed_keys:
            spellings[key.casefold()].add(key)
        for key in given:
            others = (alike := spellings.get(key.casefold())) and alike - {key}
            if others and not shape.declares(key):
                problem = f'differs only in letter case from "{min(others)}"'
                raise self.unusable((*path, key), problem)


def shape_of(accessed: AccessedPaths, input_schema: Any) -> Shape:
    """Cached, since a policy slice sees the same tool's schema on every call."""
    shape = accessed.shape
    if shape is None or not shape.is_reusable_for(input_schema):
        shape = accessed.shape = Shape(input_schema)
    return shape


def _has_default(accessed: AccessedPaths, shape: Shape) -> bool:
    inner = ((one, shape.key(key)) for key, one in accessed.keys.items() if shape.declares(key))
    return any(child.defaults or _has_default(one, child) for one, child in inner)


def _coercions(value: Any, types: Collection[str]) -> list[Any]:
    """What lenient servers make of a string, number or boolean, when they want another type."""
    if not types or isinstance(value, dict | list):
        return []
    text = value.strip() if isinstance(value, str) else encode(value).decode().removesuffix(".0")
    found: list[Any] = [] if isinstance(value, str) else [text]
    if "boolean" in types and text.lower() in _BOOLEANS:
        found.append(_BOOLEANS[text.lower()])
    if "number" in types:
        found += [int(value)] if isinstance(value, bool) else _numbers(text)
    # The Python SDK parses a string that holds JSON.
    if {"[": "array", "{": "object", "n": "null"}.get(text[:1]) in types:
        with suppress(*MALFORMED):
            found.append(decode(text))
    other_types = set(types) - {json_type(value)}
    return [one for one in found if json_type(one) in other_types]


def _numbers(text: str) -> list[int | float]:
    for parse in (int, float, lambda digits: int(digits, 0)):
        with suppress(ValueError):
            return [parse(text)]
    return []

"""Asks Cedar's validator which types an operator takes.

The validator cannot be given a whole rule. It has no open records for `context.args`, names no
position, and refuses much that evaluates well, such as `ip(context.args.host)` and `[1, "a"]`.
So it is asked about one operator at a time, which also lets many rules share one answer.
"""

import json
from functools import cache
from itertools import product
from typing import Any

import cedarpy

from gateway.policy.context.accessed import DECIMAL_METHODS

Types = frozenset[str]  # The types that a value may have.

_PROBES = {
    **{name: name for name in ("Bool", "Long", "String", "Set<String>", "Set<Long>")},
    **{name: name for name in ("decimal", "datetime", "duration", "ipaddr")},
    "Set": "Set<Thing>",
    "Record": "{}",
    "Entity": "Thing",
}
ANY: Types = frozenset(_PROBES) - {"Set<String>", "Set<Long>"}
CONSTRUCTORS = {
    "decimal": "decimal",
    "datetime": "datetime",
    "duration": "duration",
    "ip": "ipaddr",
}
_INFIX = ("<", "<=", ">", ">=", "+", "-", "*", "in")
_FORMS = {"neg": "-{}", "like": '{} like "*"', "is": "{} is Thing", "a condition": "!{}"}
_RESULTS = {
    **CONSTRUCTORS,
    **dict.fromkeys(("+", "-", "*", "neg"), "Long"),
    **dict.fromkeys(("toDays", "toHours", "toMinutes", "toSeconds", "toMilliseconds"), "Long"),
    **dict.fromkeys(("offset", "toDate"), "datetime"),
    **dict.fromkeys(("durationSince", "toTime"), "duration"),
}
_JSON = {bool: "Bool", int: "Long", str: "String", list: "Set"}


def types_of(value: Any) -> Types:
    """The possible types of a value in Cedar's JSON form."""
    if isinstance(value, dict):
        return frozenset({"Entity"}) if "__entity" in value else ANY
    return frozenset({_JSON[type(value)]})


def result_of(operator: str) -> Types:
    return frozenset({_RESULTS.get(operator, "Bool")})


@cache
def accepted(operator: str, operands: tuple[Types, ...]) -> tuple[Types, ...] | None:
    """Of each operand's types, those that the operator can take. None if it takes none."""
    valid = [kinds for kinds in product(*operands) if not _is_type_error(operator, kinds)]
    return tuple(map(frozenset, zip(*valid, strict=True))) if valid else None


def refusal(operator: str, operands: tuple[Types, ...]) -> str:
    """Why `accepted` is None, with a repair."""
    kinds = {kind for types in operands for kind in types}
    advice = "use an operator of that type, or another value"
    if operator.startswith("contains") and "String" in operands[0]:
        advice = 'to search a string, write `like "*text*"`'
    elif operator == "in" and "Entity" not in operands[0]:
        advice = "`in` is for entities; write `[...].contains(value)`"
    elif operator == "a condition":
        advice = "compare it with a value"
    elif operator in DECIMAL_METHODS:
        advice = 'write both sides as decimals, such as decimal("1.5")'
    elif "datetime" in kinds:
        advice = 'write a time as datetime("2030-01-31")'
    elif "duration" in kinds:
        advice = 'write a length of time as duration("9h")'
    name = operator if operator == "a condition" else f"`{operator}`"
    return f"{name} cannot take {' and '.join(map(describe, operands))}; {advice}"


def describe(types: Types) -> str:
    return " or ".join(sorted(types)) if len(types) <= 2 else "this value"


@cache
def is_malformed(constructor: str, text: str) -> bool:
    literal = json.dumps(text)
    if not (text.isascii() and text.isprintable()):  # Cedar's escapes are not JSON's.
        return True
    return bool(_errors(f"[{constructor}({literal})].isEmpty()"))


@cache
def _is_type_error(operator: str, kinds: tuple[str, ...]) -> bool:
    first, *rest = (f'context["{kind}"]' for kind in kinds)
    if operator in CONSTRUCTORS:
        return kinds != ("String",)
    if operator in _FORMS:
        text = _FORMS[operator].format(first)
    elif operator in _INFIX:
        text = f"{first} {operator} {rest[0]}"
    else:
        text = f"{first}.{operator}({', '.join(rest)})"
    # The validator's other errors come from strict mode, and do not occur in an evaluation.
    errors = _errors(f"[{text}].isEmpty()")
    return any("unexpected type" in error or "wrong number" in error for error in errors)


def _errors(condition: str) -> list[str]:
    policy = f"permit (principal, action, resource) when {{ {condition} }};"
    return [error.error for error in cedarpy.validate_policies(policy, _schema()).errors]


@cache
def _schema() -> cedarpy.Schema:
    context = ", ".join(f'"{name}": {kind}' for name, kind in _PROBES.items())
    applies = f"principal: Thing, resource: Thing, context: {{ {context} }}"
    return cedarpy.Schema.from_str(f"entity Thing; action probe appliesTo {{ {applies} }};")


def example(constructor: str) -> str:
    texts = {"decimal": "1.5", "datetime": "2030-01-31T09:00:00Z", "duration": "1h30m"}
    return f'write it like "{texts.get(constructor, "10.0.0.0/8")}"'

"""Merges an Edit form with what someone else has saved since it was opened."""

import json
from contextlib import suppress
from typing import NamedTuple

import msgspec

from gateway.console.routing import Form
from gateway.console.server_form import ROW_FIELDS, filled_from, rows_of, with_line_feeds
from gateway.registry.server import Server

# A form's values by field, and then by the row's name. A field that has no rows has the name "".
_Values = dict[str, dict[str, str]]
_NOT_EDITED = ("identity", "revision")


class Merged(NamedTuple):
    """The form for the current revision, their changes as a diff, and what both have changed."""

    form: Form
    diff: list[str]
    clashes: list[str]


def original_of(server: Server) -> str:
    """For the form to carry, since a server's earlier revisions are not stored."""
    return json.dumps(_values(filled_from(server)))


def merge(typed: Form, server: Server) -> Merged:
    """What was typed is kept. Every other field takes the server's current value."""
    current, original = filled_from(server), _Values()
    with suppress(msgspec.DecodeError):
        original = msgspec.json.decode(typed.get("original", ""), type=_Values)
    theirs = _values(current)
    fields = {name: typed.getlist(name) for name in typed}
    fields |= {name: current.getlist(name) for name in _NOT_EDITED}
    fields["original"] = [original_of(server)]
    diff, clashes = [], []
    for field, now in theirs.items():
        before, mine = original.get(field, {}), _rows(typed, field)
        merged = _merged_rows(before, mine, now)
        if field in ROW_FIELDS:
            fields[f"{field}_name"] = [name for name, _ in merged]
            fields[f"{field}_value"] = [value for _, value in merged]
        else:
            fields[field] = [value for _, value in merged]
        for name in before | now:
            old, new = before.get(name), now.get(name)
            if old == new:
                continue
            label = f"{field.replace('_', ' ')} {name}".strip()
            diff += _diff_lines(f"- {label}", old, name) + _diff_lines(f"+ {label}", new, name)
            if dict(mine).get(name) not in (old, new):
                clashes.append(label)
    form = Form([(name, value) for name, values in fields.items() for value in values])
    return Merged(form, diff, clashes)


def _diff_lines(start: str, value: str | None, row_name: str) -> list[str]:
    """An empty field shows nothing. A sealed row has no value, and shows only its name."""
    if value is None or not (value or row_name):
        return []
    return [f"{start}: {line}".removesuffix(": ") for line in value.split("\n")]


def _values(form: Form) -> _Values:
    of_rows = {f"{field}_{part}" for field in ROW_FIELDS for part in ("name", "value")}
    single = (name for name in form if name not in (*_NOT_EDITED, *of_rows))
    return {field: dict(_rows(form, field)) for field in (*single, *ROW_FIELDS)}


def _rows(form: Form, field: str) -> list[tuple[str, str]]:
    if field in ROW_FIELDS:
        return [(name, with_line_feeds(value)) for name, value in rows_of(form, field)]
    return [("", with_line_feeds(form.get(field, "")).strip())]


def _merged_rows(
    original: dict[str, str], mine: list[tuple[str, str]], theirs: dict[str, str]
) -> list[tuple[str, str]]:
    rows = []
    for name, value in mine:
        if original.get(name) != value:
            rows.append((name, value))
        elif name in theirs:
            rows.append((name, theirs[name]))
    known = original.keys() | dict(mine).keys()
    return rows + [(name, value) for name, value in theirs.items() if name not in known]

"""SQL expressions over the stored log that each database spells in its own way."""

import string
from typing import Any

from sqlalchemy import ColumnElement, Dialect, Integer, Text, TypeDecorator, case, func
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from gateway.audit.records import ABOUT_A_CALL, stored_json
from gateway.protocol import MALFORMED, decode
from gateway.store.tables import audit_records
from gateway.text import printable

_PADDING = string.whitespace + "\ufeff"
_MAX_RESOURCE_CHARACTERS = 4096
# The same JSON text in other escapes, so that the first quote left is the one that ends it.
_WITHOUT_QUOTES = ((r"\\", r"\u005c"), (r"\"", r"\u0022"))
_AUDIT_MODE = '"audit"'


class _EscapedText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: str | bytes | None, dialect: Dialect) -> str | None:
        try:
            text = value.decode() if isinstance(value, bytes) else value
        except UnicodeDecodeError as error:
            # Any stand-in for a bad byte could be what the line held, but no record starts so.
            text = "not UTF-8: " + error.object.decode(errors="backslashreplace")
        return text


class _LineText(_EscapedText):
    cache_ok = True

    def process_result_value(self, value: str | bytes | None, dialect: Dialect) -> str | None:
        text = super().process_result_value(value, dialect)
        # A verifier of exports splits at line ends and ignores padding, which would hide these.
        if text and ("\n" in text or "\r" in text or text != text.strip(_PADDING)):
            return f"not a bare line: {printable(text)}"
        return text


class AnyText(FunctionElement[str]):
    """A column as text, whatever it holds. SQLite stores bytes that its driver cannot decode."""

    type = _EscapedText()
    inherit_cache = True


class _Line(AnyText):
    type = _LineText()
    inherit_cache = True


class _Position(FunctionElement[int]):
    """Where the second argument first occurs in the first, or 0."""

    type = Integer()
    inherit_cache = True


@compiles(AnyText)
def _any_text(element: AnyText, compiler: SQLCompiler, **options: Any) -> str:
    column = compiler.process(element.clauses, **options)
    if compiler.dialect.name != "sqlite":
        return column
    # Searches skip a blob, so it must not pass for the text that it replaced.
    return f"CAST(CASE typeof({column}) WHEN 'blob' THEN quote({column}) ELSE {column} END AS BLOB)"


@compiles(_Position)
def _position(element: _Position, compiler: SQLCompiler, **options: Any) -> str:
    name = "instr" if compiler.dialect.name == "sqlite" else "strpos"
    return f"{name}({compiler.process(element.clauses, **options)})"


LINE = _Line(audit_records.c.line).label("line")


# The column `tool` is empty for a prompt or a resource, so only its line holds its name.
NAMED_IN_LINE = audit_records.c.tool.is_(None) & audit_records.c.action_type.in_(ABOUT_A_CALL)


def in_audit_mode() -> ColumnElement[bool]:
    return func.coalesce(_after('"enforcement_mode":', len(_AUDIT_MODE)), "") == _AUDIT_MODE


def is_named_in_line(name: str) -> ColumnElement[bool]:
    """Whether the record's `resource_id` is this, after the name of its server."""
    escaped = stored_json(name)[1:-1]
    for escape, plain in _WITHOUT_QUOTES:
        escaped = escaped.replace(escape, plain)
    return _resource_id() == func.coalesce(audit_records.c.server + ":", "") + escaped


def resource_in_line() -> ColumnElement[str]:
    """The `resource_id` of a call that names no tool, or else null. Pass it to `unescaped`."""
    return AnyText(case((NAMED_IN_LINE, _resource_id())))


def unescaped(resource_id: str) -> str:
    try:
        return str(decode(f'"{resource_id}"'))
    except MALFORMED:  # It is cut off, or the line is damaged.
        return resource_id


def _resource_id() -> ColumnElement[str]:
    """Still with JSON's escapes. The databases' own JSON functions fail at a damaged line."""
    rest = _after('"resource_id":"', _MAX_RESOURCE_CHARACTERS)
    for escape, plain in _WITHOUT_QUOTES:
        rest = func.replace(rest, escape, plain, type_=Text)
    return func.substr(rest, 1, _Position(rest + '"', '"') - 1, type_=Text)


def _after(key: str, length: int) -> ColumnElement[str]:
    """Only the key's first occurrence counts, since an agent's arguments follow it in the line."""
    line = audit_records.c.line
    return func.substr(line, func.nullif(_Position(line, key), 0) + len(key), length, type_=Text)

"""SQL expressions over the stored log that each database spells in its own way."""

from typing import Any

from sqlalchemy import ColumnElement, Dialect, Integer, Text, TypeDecorator, func
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.compiler import SQLCompiler
from sqlalchemy.sql.functions import FunctionElement

from gateway.store.tables import audit_records

_ENFORCEMENT_KEY = '"enforcement_mode":'
_AUDIT_MODE = '"audit"'


class _EscapedText(TypeDecorator[str]):
    impl = Text
    cache_ok = True

    def process_result_value(self, value: str | bytes | None, dialect: Dialect) -> str | None:
        # JSON has no `\xff` escape, so a line with a bad byte stays unreadable.
        return value.decode(errors="backslashreplace") if isinstance(value, bytes) else value


class AnyText(FunctionElement[str]):
    """A column as text, whatever it holds. SQLite stores bytes that its driver cannot decode."""

    type = _EscapedText()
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


LINE = AnyText(audit_records.c.line).label("line")


def in_audit_mode() -> ColumnElement[bool]:
    """Only the key's first occurrence counts, since an agent's arguments follow it in the line."""
    line = audit_records.c.line
    start = _Position(line, _ENFORCEMENT_KEY) + len(_ENFORCEMENT_KEY)
    return func.substr(line, start, len(_AUDIT_MODE)) == _AUDIT_MODE

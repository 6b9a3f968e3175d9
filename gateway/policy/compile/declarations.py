"""Reads entities/arguments.yaml, which says which arguments of a tool are paths, URLs and so on."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import NamedTuple

from msgspec import Struct

from gateway.errors import did_you_mean
from gateway.policy.compile.yaml_files import Node
from gateway.policy.kinds import KINDS, Unreadable, path
from gateway.policy.vocabulary import tool_label

MAX_NAME_STEPS = 16
# SQL with no `dialect` must pass the rules in each of these.
DEFAULT_DIALECTS = ("postgres", "mysql", "sqlite")

_ARGV = "argv"
_LISTS = (*KINDS, _ARGV)


class Declaration(Struct, frozen=True):
    """One entry of the file: the tools that it is for, and their arguments by kind."""

    pattern: str
    file: str
    line: int
    arguments: dict[str, tuple[str, ...]]  # By the file's keys, so `argv` is apart from `command`.
    base: str | None = None
    dialect: str | None = None

    def covers_server(self, server: str) -> bool:
        return _is_match(server, self.pattern.partition("/")[0])

    def covers_tool(self, tool: str) -> bool:
        return _is_match(tool, self.pattern.partition("/")[2] or "*")

    def covers(self, server: str, tool: str) -> bool:
        return self.covers_server(server) and self.covers_tool(tool)


class DeclaredArgument(NamedTuple):
    """One argument of one tool, with all that is needed to parse it."""

    name: str
    written_as: str  # The file's key for its kind.
    kind: str  # The key of Cedar's context that it gives.
    bases: tuple[str, ...] = ()
    dialects: tuple[str, ...] = ()

    @property
    def is_argv(self) -> bool:
        return self.written_as == _ARGV


def kind_of(key: str) -> str:
    return "command" if key == _ARGV else key


def can_declare(argument: str) -> bool:
    """Whether the file's syntax can name this argument."""
    return all(re.fullmatch(r"[^,\s\[\]*]+", step) for step in argument.split("."))


def declared_for(
    declarations: Iterable[Declaration], server: str, tool: str
) -> tuple[DeclaredArgument, ...]:
    """Entries add up. One with no `base` or `dialect` of its own takes those of the others."""
    entries = [one for one in declarations if one.covers(server, tool)]
    bases = tuple(sorted({one.base for one in entries if one.base}))
    dialects = tuple(sorted({one.dialect for one in entries if one.dialect})) or DEFAULT_DIALECTS
    found = {
        DeclaredArgument(
            name,
            key,
            kind_of(key),
            ((entry.base,) if entry.base else bases) if key == "path" else (),
            ((entry.dialect,) if entry.dialect else dialects) if key == "sql" else (),
        ): None
        for entry in entries
        for key, names in entry.arguments.items()
        for name in names
    }
    return tuple(found)


def parse_declarations(file: str, text: str) -> list[Declaration]:
    entries = Node.parse(file, text).mapping()
    return [_entry(tool_label(pattern), node) for pattern, node in entries.items()]


def _entry(pattern: str, node: Node) -> Declaration:
    if pattern != "*" and not re.fullmatch(r"[\w.*-]+/\S(.*\S)?", pattern):
        raise node.reject('write SERVER/TOOL, such as "files/read_file" or "files/*"')
    if not (keys := node.mapping((*_LISTS, "base", "dialect"))):
        raise node.reject(
            "declares nothing; give it a kind and its arguments, as in `path: [path]`"
        )
    return Declaration(
        pattern,
        node.file,
        node.line,
        {key: _names(names) for key, names in keys.items() if key in _LISTS},
        _base(keys["base"]) if "base" in keys else None,
        _dialect(keys["dialect"]) if "dialect" in keys else None,
    )


def _names(node: Node) -> tuple[str, ...]:
    if not (items := node.items() if node.is_list else [node]):
        raise node.reject("names no argument")
    for item in items:
        steps = item.text().split(".")
        if re.search(r"[,\s]", item.text()):
            raise item.reject("write several names as a list, such as [source, destination]")
        if not can_declare(item.text()):
            raise item.reject('write names with dots between, as in "files.path"; lists are opened')
        if len(steps) > MAX_NAME_STEPS:
            raise item.reject(f"goes more than {MAX_NAME_STEPS} objects deep")
    return tuple(item.text() for item in items)


def _base(node: Node) -> str:
    if not node.text().startswith("/") or re.search(r"[{}]", node.text()):
        raise node.reject("must be one folder, from the root, such as /srv/work")
    try:
        return str(path.record(path.absolute(node.text()))["text"])
    except Unreadable as problem:
        raise node.reject(str(problem)) from None


def _dialect(node: Node) -> str:
    from gateway.policy.kinds import sql  # sqlglot is slow to import.

    name, known = node.text().lower(), sql.dialects()
    if name not in known:
        advice = did_you_mean(name, known, 0.75) or f"; the dialects are {', '.join(known)}"
        raise node.reject(f'unknown dialect "{node.text()}"{advice}')
    return name


def _is_match(name: str, pattern: str) -> bool:
    return fnmatchcase(name, re.sub(r"[\[?]", r"[\g<0>]", pattern))  # Only * is special.

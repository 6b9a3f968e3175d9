"""Guesses entities/arguments.yaml, and reads recorded arguments with the gateway's parsers."""

import os.path
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from gateway.gate.authorize import MAX_KEY_CHARACTERS, MAX_KEYS
from gateway.gate.symlinks import resolver_for
from gateway.policy.checks.kinds import guessed_kinds, lacks_argument
from gateway.policy.compile.declarations import (
    DEFAULT_DIALECTS,
    Declaration,
    DeclaredArgument,
    can_declare,
    declared_for,
    kind_of,
)
from gateway.policy.context.accessed import AccessedPaths
from gateway.policy.context.items import Item, ItemReader, Parsed
from gateway.policy.context.readings import Reading, Unusable, each_reading, shape_of
from gateway.policy.kinds import Unreadable, path
from gateway.policy.testing.writing import comment, yaml_line
from gateway.protocol import Json, decode, encode
from gateway.registry.placeholders import fill_folder
from gateway.registry.server import Server
from gateway.suggestions import values
from gateway.suggestions.calls import Call
from gateway.suggestions.quoting import shown
from gateway.suggestions.values import MASKS, MAX_LENGTH, STAND_IN, Value, Values

_NARROWED = ("path", "url", "email", "command")

# The parts of a tool's name that entities/arguments.yaml can match only with `*`.
_UNWRITABLE = re.compile(r"^\s|\s$|\n|(?<=.{256}).+")
_HEADER = (
    "Which arguments are paths, URLs and so on. What the policy in force does not declare is "
    "guessed from the tools' schemas. Rules do not see an argument that is missing here, so "
    "compare this with `cedargate mcp inspect NAME`."
)


class ToolArguments:
    """The kinds of one tool's arguments. Give it every call to `learn` from, then `settle` it."""

    def __init__(self, server: Server, tool: Json, in_force: Sequence[Declaration]) -> None:
        self.label = f"{server.name}/{_UNWRITABLE.sub('*', tool['name'])}"
        self.base: str | None = None
        self.has_guessed_base = False
        self.demoted: list[str] = []  # These look like a kind, and are declared as `item`.
        self._server, self._tool = server, tool
        declared = declared_for(in_force, server.name, tool["name"])
        kinds = guessed_kinds(tool) | {one.name: one.written_as for one in declared}
        # An entry such as `files/*` also names the arguments of other tools.
        self._not_in_schema = [one.name for one in declared if lacks_argument(tool, one.name)]
        # By argument, the file's key for its kind.
        self.kinds = {
            name: key
            for name, key in kinds.items()
            if can_declare(name) and name not in self._not_in_schema
        }
        self.undeclarable = [name for name in kinds if not can_declare(name)]
        if len(bases := {base for one in declared for base in one.bases}) == 1:
            self.base = bases.pop()
        dialects = {one.dialects for one in declared if one.dialects} - {DEFAULT_DIALECTS}
        self._dialect = min(dialects)[0] if dialects else None
        self._unusable: set[str] = set()
        self._accessed = AccessedPaths(whole=True)

    def learn(self, details: Json) -> None:
        """Notes which arguments of a call that ran cannot be read, and which need a `base`."""
        self.undeclarable += [
            name
            for name in self._not_in_schema
            if name not in self.undeclarable and _may_have(details, name)
        ]
        if not self._narrowed or (given := _recorded(details)) is None:
            return
        for name in self._narrowed:
            if name in self._unusable or self._can_read(name, given, self.base):
                continue
            base = self._likely_base if self._may_start_at_base(name) else None
            if base and self._can_read(name, given, base):
                self.base, self.has_guessed_base = base, True
            else:
                self._unusable.add(name)

    def settle(self) -> None:
        """Keeps an argument that cannot be read from spoiling the others of its kind."""
        usable = {self.kinds[name] for name in self._narrowed if name not in self._unusable}
        self.demoted = [name for name in sorted(self._unusable) if self.kinds[name] in usable]
        self.kinds |= dict.fromkeys(self.demoted, "item")

    def values_of(self, call: Call) -> Values:
        given, read = _recorded(call.details), Values()
        read.lacking = {kind_of(self.kinds[name]) for name in self._narrowed}
        for name in self._narrowed:
            kind = kind_of(self.kinds[name])
            if given is None and _may_have(call.details, name):
                read.unknown[kind] = "its arguments were not recorded"
                continue
            try:
                readings = self._items(name, given or {}, self.base)
            except Unusable as problem:
                if _is_masked(given or {}, name):
                    read.unknown[kind] = f"argument {shown(name)} was masked"
                else:
                    read.unknown[kind] = f"in a call that ran, {problem}"
                    read.unusable.add(kind)
                continue
            if all(readings):
                read.lacking.discard(kind)
            for item in (item for items in readings for item in items):
                _add(read, name, item, self._value(item, call))
        return read

    def example(self, texts: Mapping[str, str]) -> Json:
        """The arguments of a test case. Each text goes into the first argument of its kind."""
        arguments: Json = {}
        for kind, text in texts.items():
            name = next(name for name, key in self.kinds.items() if kind_of(key) == kind)
            *steps, last = name.split(".")
            owner = arguments
            for step in steps:
                owner = owner.setdefault(step, {})
            owner[last] = text.split(" ") if self.kinds[name] == "argv" else text
        return arguments

    def entry(self) -> str:
        """Its lines in entities/arguments.yaml."""
        keys: dict[str, Any] = defaultdict(list)
        for name, key in self.kinds.items():
            keys[key].append(name)
        keys |= {"base": self.base} if self.base and "path" in keys else {}
        keys |= {"dialect": self._dialect} if self._dialect and "sql" in keys else {}
        notes = [
            f"Review: {shown(name)} held what is no usable path, URL, address or command, such as "
            "a relative path, so it is an `item`."
            for name in self.demoted
        ]
        if self.has_guessed_base:
            notes.append("Review: `base` is a guess. It must be where the server starts a path.")
        return comment("#", notes) + f"{yaml_line(self.label)}: {yaml_line(dict(keys))}\n"

    @property
    def _narrowed(self) -> list[str]:
        return [name for name, key in self.kinds.items() if kind_of(key) in _NARROWED]

    @cached_property
    def _likely_base(self) -> str | None:
        """The first folder in a local server's command line, or else the one that it starts in."""
        definition = self._server.definition
        for folder in (*definition.args, definition.dir or ""):
            if os.path.isdir(folder) and not set(folder) & set("{}"):  # noqa: PTH112
                try:
                    return str(path.record(path.absolute(folder))["text"])
                except Unreadable:
                    continue
        return None

    def _roots(self, call: Call) -> set[str]:
        """The folders that the server was given. To permit one would limit nothing."""
        definition, tags = self._server.definition, call.details["principal"].get("tags", {})
        given = [
            *(word.rpartition("=")[2] for word in definition.args),
            *(definition.confinement.folders if definition.confinement else ()),
            *(str(tags.get(key, root)) for key, root in definition.tag_roots.items()),
            definition.dir or "",
            self.base or "",
        ]
        folders = [fill_folder(one, tags) for one in given]
        forms = os.path.normpath, os.path.realpath
        return {form(one) for one in folders if one.startswith("/") for form in forms}

    def _may_start_at_base(self, name: str) -> bool:
        """Beside an argument such as `repo_path` or `cwd`, a relative path starts there instead."""
        folders = [one for one in self.kinds if values.is_folder_name(one)]
        return self.kinds[name] == "path" and not self.base and (name in folders or not folders)

    def _can_read(self, name: str, given: Json, base: str | None) -> bool:
        if _is_masked(given, name):
            return True  # What is masked says nothing of the argument.
        try:
            self._items(name, given, base)
        except Unusable:
            return False
        return True

    def _items(self, name: str, given: Json, base: str | None) -> list[list[Item]]:
        """The items of one argument, in each reading of the call. Raises Unusable."""
        key, parsed = self.kinds[name], Parsed()
        declared = DeclaredArgument(name, key, kind_of(key), (base,) if base else ())
        reader, real_path = ItemReader([declared], self._accessed), resolver_for(self._server)

        def read(reading: Reading) -> list[Item]:
            shape = shape_of(self._accessed, self._tool.get("inputSchema"))
            return reader.items(reading, given, shape, real_path, parsed).get(declared.kind, [])

        return each_reading(read)

    def _value(self, item: Item, call: Call) -> Value:
        if item.kind == "path" and call.failed:
            return values.of_failed_path(item.value)
        if item.kind == "path":
            is_local = bool(self._server.definition.command)
            is_file = values.is_file(item.value, self._tool["name"], is_local=is_local)
            is_in_root = os.path.dirname(item.value["text"]) in self._roots(call)  # noqa: PTH120
            return values.of_path(item.value, as_folder=is_file and not is_in_root)
        reducers = {"url": values.of_url, "email": values.of_email, "command": values.of_command}
        return reducers[item.kind](item.value)


def declarations_text(tools: Iterable[ToolArguments]) -> str:
    by_label = {one.label: one for one in tools if one.kinds}
    entries = (by_label[label].entry() for label in sorted(by_label))
    return comment("#", [_HEADER]) + "\n" + "".join(entries)


def _add(read: Values, name: str, item: Item, value: Value) -> None:
    if STAND_IN in value.group:
        read.unknown[item.kind] = f"argument {shown(name)} was masked"
    elif len(value.group) > MAX_LENGTH:
        read.unknown[item.kind] = f"argument {shown(name)} was too long to write down"
    elif value.is_alone and value.group.endswith("*"):  # `check` takes a test of it for a slip.
        read.unknown[item.kind] = f"argument {shown(name)} was a pattern"
    else:
        read.found.setdefault(item.kind, {})[value] = None
        read.links += [value.group] if "links" in item.note else []


def _recorded(details: Json) -> Json | None:
    """A call's arguments with a word in place of each mask, or None if they were not recorded."""
    if "arguments" not in details:
        return None
    arguments: Json = decode(MASKS.sub(STAND_IN, encode(details["arguments"]).decode()))
    return arguments


def _is_masked(given: Json, name: str) -> bool:
    return STAND_IN in str(given.get(name.partition(".")[0]))


def _may_have(details: Json, name: str) -> bool:
    """Whether a call may have had this argument, by the keys that its record has."""
    keys = [key.casefold() for key in details.get("argument_keys", ())]
    return len(keys) >= MAX_KEYS or name.partition(".")[0][:MAX_KEY_CHARACTERS].casefold() in keys

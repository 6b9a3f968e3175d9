"""Reads the YAML files of a revision, and remembers the line of each key for messages."""

import re
from collections.abc import Collection
from functools import cached_property
from typing import Any

import yaml

from gateway import clock
from gateway.errors import InvalidInput, did_you_mean
from gateway.policy.compile.findings import Rejected
from gateway.protocol import MALFORMED, decode

MAX_VALUES = 200_000
MAX_DEPTH = 64
# Marks a value that a generated file lacks. Any text in its place could be a real value.
FILL_IN_TAG = "!fill-in"
_JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
# The tags that YAML gives a value which has none of its own.
_UNTAGGED = {
    f"tag:yaml.org,2002:{name}"
    for name in ("str", "int", "float", "bool", "timestamp", "value", "merge", "seq", "map")
}
_JSON_WORDS = {"true": True, "false": False, "null": None}
# What YAML takes for the name of an alias or a tag may be a password that lacks its quotes.
_QUOTED_NAME = re.compile(r"(?:(?<=alias)|(?<=handle)) ['\"].*")
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class Node:
    """One value of a YAML file. Each accessor rejects the wrong shape, naming file and key."""

    def __init__(self, file: str, node: yaml.Node | None, key: str = "") -> None:
        self.file = file
        self.key = key
        self.line = node.start_mark.line + 1 if node else 0
        self._written = node
        self._node = None if node is None or node.tag.endswith(":null") else node

    @classmethod
    def parse(cls, file: str, text: str) -> "Node":
        try:
            documents = [one for one in yaml.compose_all(text, yaml.SafeLoader) if one.value != ""]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 0
            if (pasted := text.find(":\xa0")) >= 0:
                line = text.count("\n", 0, pasted) + 1
                raise Rejected(file, line, "retype the no-break space after `:`") from None
            is_alias = "alias" in f"{error.context} {error.problem}"
            advice = '; put quotes around text that starts with "*"' if is_alias else ""
            problem = _QUOTED_NAME.sub("", str(error.problem))
            raise Rejected(file, line, f"not valid YAML: {problem}{advice}") from None
        except (yaml.YAMLError, RecursionError, ValueError, OverflowError) as error:
            raise Rejected(file, 0, f"not valid YAML: {str(error).splitlines()[0]}") from None
        if documents[1:]:
            problem = "a second YAML document starts here; remove the `---` before it"
            raise Rejected(file, documents[1].start_mark.line + 1, problem)
        if root := next(iter(documents), None):
            _check_expanded(file, root)
        return cls(file, root)

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    def reject(self, problem: str) -> Rejected:
        return Rejected(self.file, self.line, f"{self.key}: {problem}" if self.key else problem)

    def mapping(
        self, known: Collection[str] | None = None, *, hide_keys: bool = False
    ) -> dict[str, "Node"]:
        """The entries. With `known`, keys match in any letter case, and others are rejected.

        With `hide_keys`, errors give an entry's position: a slip can make a secret part of a key.
        """
        if self._node is None:
            return {}
        if not self.is_mapping:
            raise self.reject("must be a mapping of `key: value` lines")
        spellings = {name.lower(): name for name in known or ()}
        entries: dict[str, Node] = {}
        for key_node, value_node in self._node.value:
            key = Node(self.file, key_node, self.key)
            name = key.text()
            shown = "this key" if hide_keys else f'"{name}"'
            if key_node.tag.endswith(":merge"):
                raise key.reject("`<<` merges are not supported; write the keys out")
            if ":" in name and not key_node.style and value_node.value == "":
                raise key.reject(f"{shown} has no value; put a plain space after its colon")
            if known is not None:
                if name.lower() not in spellings:
                    advice = did_you_mean(name, known) or f"; the keys are {', '.join(known)}"
                    raise key.reject(f'unknown key "{name}"{advice}')
                name = spellings[name.lower()]
            if name in entries:
                raise key.reject(f"{shown} is given twice")
            step = f"[{len(entries)}]" if hide_keys else f".{name}"
            entries[name] = Node(self.file, value_node, f"{self.key}{step}".lstrip("."))
            entries[name].line = key.line
        return entries

    def items(self) -> list["Node"]:
        if self._node is None:
            return []
        if not self.is_list:
            raise self.reject("must be a list")
        return [
            Node(self.file, item, f"{self.key}[{position}]")
            for position, item in enumerate(self._node.value)
        ]

    def text(self) -> str:
        return self._scalar().strip()

    def verbatim(self) -> str:
        """As it is written: 1.10 and `yes` are text, and spaces inside quotes are kept."""
        if self._node and self._node.tag not in _UNTAGGED:
            raise self.reject('put quotes around text that starts with "!"')
        return self._scalar()

    def _scalar(self) -> str:
        if self._node is None:
            raise self.reject("has no value")
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.reject("must be a single value")
        return str(self._node.value)

    def texts(self) -> tuple[str, ...]:
        return tuple(item.text() for item in self.items()) if self.is_list else (self.text(),)

    def choice(self, *choices: str) -> Any:
        text = self.text().lower()
        if text not in choices:
            raise self.reject(f'must be {" or ".join(choices)}, not "{self.text()}"')
        return text

    def flag(self) -> bool:
        text = self.text().lower()
        if text not in yaml.SafeLoader.bool_values:
            raise self.reject(f'must be true or false, not "{self.text()}"')
        return bool(yaml.SafeLoader.bool_values[text])

    def seconds(self) -> float:
        """A duration of more than zero."""
        try:
            seconds = clock.parse_duration(self.text()).total_seconds()
        except InvalidInput as error:
            raise self.reject(error.message) from None
        if not seconds:
            raise self.reject("must be more than zero")
        return seconds

    @cached_property
    def json(self) -> Any:
        """The JSON value. A bare word that YAML's versions read differently is rejected."""
        if self._written and self._written.tag == FILL_IN_TAG:
            raise self.reject(f'write a value in place of `{FILL_IN_TAG} ""`, and remove the tag')
        if self.is_mapping:
            return {key: node.json for key, node in self.mapping().items()}
        if self.is_list:
            return [item.json for item in self.items()]
        if not isinstance(self._written, yaml.ScalarNode):
            return None
        text, kind = self._written.value, self._written.tag.rpartition(":")[2]
        if self._written.style or kind == "timestamp":
            return text
        if kind in ("bool", "null") and (text.lower() or "null") in _JSON_WORDS:
            return _JSON_WORDS[text.lower() or "null"]
        if _JSON_NUMBER.fullmatch(text):
            try:
                return decode(text)
            except MALFORMED:
                raise self.reject("this number is too large") from None
        if kind == "str":
            return text
        other = {"bool": "true or false", "null": "null"}.get(kind, "a number as in JSON")
        raise self.reject(f'{text} is ambiguous; write "{text}" for text, or else {other}')


def _check_expanded(file: str, root: yaml.Node) -> None:
    """Bound the expanded size: a few aliases can make billions of values, or a cycle."""
    pending, count = [(root, 0)], 1
    while pending:
        node, depth = pending.pop()
        line = node.start_mark.line + 1
        if isinstance(node, yaml.ScalarNode):
            if not node.value.isascii() and _SURROGATE.search(node.value):
                raise Rejected(file, line, "write the character itself, not a \\uD800 escape")
            continue
        is_list = isinstance(node, yaml.SequenceNode)
        inner = node.value if is_list else [part for pair in node.value for part in pair]
        count += len(inner)
        if depth > MAX_DEPTH:
            raise Rejected(file, line, f"nests more than {MAX_DEPTH} deep, with aliases expanded")
        if count > MAX_VALUES:
            raise Rejected(file, line, f"holds over {MAX_VALUES:,} values, with aliases expanded")
        pending += [(one, depth + 1) for one in inner]

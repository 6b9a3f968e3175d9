"""Reads the YAML files of a revision, and remembers the line of each key for messages."""

from collections.abc import Collection
from typing import Any

import yaml

from gateway.errors import did_you_mean
from gateway.policy.findings import Rejected


class Node:
    """One value of a YAML file. Each accessor rejects the wrong shape, naming file and key."""

    def __init__(self, file: str, node: yaml.Node | None, key: str = "") -> None:
        self.file = file
        self.key = key
        self.line = node.start_mark.line + 1 if node else 0
        self._node = None if node is None or node.tag.endswith(":null") else node

    @classmethod
    def parse(cls, file: str, text: str) -> "Node":
        try:
            return cls(file, yaml.compose(text, yaml.SafeLoader))
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 0
            raise Rejected(file, line, f"not valid YAML: {error.problem}") from None
        except (yaml.YAMLError, RecursionError) as error:
            raise Rejected(file, 0, f"not valid YAML: {str(error).splitlines()[0]}") from None

    @property
    def is_mapping(self) -> bool:
        return isinstance(self._node, yaml.MappingNode)

    @property
    def is_list(self) -> bool:
        return isinstance(self._node, yaml.SequenceNode)

    def reject(self, problem: str) -> Rejected:
        return Rejected(self.file, self.line, f"{self.key}: {problem}" if self.key else problem)

    def mapping(self, known: Collection[str] | None = None) -> dict[str, "Node"]:
        """The entries. With `known`, keys match in any letter case, and others are rejected."""
        if self._node is None:
            return {}
        if not self.is_mapping:
            raise self.reject("must be a mapping of `key: value` lines")
        spellings = {name.lower(): name for name in known or ()}
        entries: dict[str, Node] = {}
        for key_node, value_node in self._node.value:
            key = Node(self.file, key_node, self.key)
            name = key.text()
            if known is not None:
                if name.lower() not in spellings:
                    advice = did_you_mean(name, known) or f"; the keys are {', '.join(known)}"
                    raise key.reject(f'unknown key "{name}"{advice}')
                name = spellings[name.lower()]
            if name in entries:
                raise key.reject(f'"{name}" is given twice')
            entries[name] = Node(self.file, value_node, f"{self.key}.{name}".lstrip("."))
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
        if not isinstance(self._node, yaml.ScalarNode):
            raise self.reject("must be a single value")
        return str(self._node.value).strip()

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

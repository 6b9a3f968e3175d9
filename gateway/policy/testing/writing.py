"""Writes test cases and other YAML, so that what agents and servers chose stays text."""

import re
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

from gateway.policy.compile.yaml_files import FILL_IN_TAG
from gateway.policy.testing.cases import SUBJECTS
from gateway.protocol import Json
from gateway.text import join_tool, printable

_KEYS = {action: key for key, action in SUBJECTS.items()}
_WIDTH = 100
_BARE_IN_YAML = re.compile(r"[A-Za-z_/][\w./ -]*", re.ASCII)


class FillIn:
    """Stands for a value that is not known. A file is rejected until someone has replaced it."""


def subject(action: str, server: str, name: str) -> Json | None:
    """The key that says what a case is about. None if a test file would read it as another."""
    if name != name.strip() or (action == "readResource" and not name):
        return None
    return {_KEYS[action]: join_tool(server or None, name or None)}


def case_lines(case: Json) -> str:
    """An item of `cases`, with a line for each key."""
    return "  - " + "    ".join(f"{key}: {yaml_line(value)}\n" for key, value in case.items())


def comment(marker: str, paragraphs: Iterable[str]) -> str:
    """Lines that begin with `marker`. A paragraph that starts with "- " is an item of a list."""
    lines = []
    for text in paragraphs:
        indent = "  " if text.startswith("- ") else ""
        lines += textwrap.wrap(
            printable(text),
            _WIDTH,
            initial_indent=f"{marker} ",
            subsequent_indent=f"{marker} {indent}",
            break_long_words=False,
            break_on_hyphens=False,
        ) or [marker]
    return "".join(f"{line}\n" for line in lines)


def yaml_line(value: Any) -> str:
    """A string, list or mapping in YAML's flow style."""
    text = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, sort_keys=False, width=sys.maxsize
    )
    return text[1:-2]  # Alone, a string would get an end-of-document mark.


class _Dumper(yaml.SafeDumper):
    """Quotes more than PyYAML does, whose bare `1e3` the gateway would read as a number."""

    def represent_str(self, data: str) -> yaml.ScalarNode:
        style = None if _BARE_IN_YAML.fullmatch(data) else '"'
        return self.represent_scalar("tag:yaml.org,2002:str", data, style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)
_Dumper.add_representer(FillIn, lambda dumper, _: dumper.represent_scalar(FILL_IN_TAG, "", '"'))

"""Writes what agents and servers chose into Cedar and YAML, so that it stays text."""

import re
import sys
import textwrap
from collections.abc import Iterable
from typing import Any

import yaml

from gateway.text import printable, quotable

_WIDTH = 100
_MAX_SHOWN = 200
_MAX_LISTED = 20
_BARE_IN_YAML = re.compile(r"[A-Za-z_/][\w./ -]*", re.ASCII)


def cedar_string(text: str) -> str:
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + "".join(c if c.isprintable() else f"\\u{{{ord(c):x}}}" for c in escaped) + '"'


def cedar_set(texts: Iterable[str]) -> str:
    return f"[{', '.join(map(cedar_string, sorted(texts)))}]"


def is_one_of(field: str, texts: Iterable[str]) -> str:
    """A Cedar test of a string."""
    first, *others = texts
    if others:
        return f"{cedar_set([first, *others])}.contains({field})"
    return f"{field} == {cedar_string(first)}"


def starts_with(field: str, text: str) -> str:
    pattern = cedar_string(text)[:-1].replace("*", "\\*")
    return f'{field} like {pattern}*"'


def shown(text: str) -> str:
    """A name or value in a sentence. The quotes tell it from the gateway's own words."""
    return cedar_string(quotable(text, _MAX_SHOWN))


def listed(texts: Iterable[str]) -> str:
    distinct = list(dict.fromkeys(texts))
    more = f", and {len(distinct) - _MAX_LISTED:,} more" if distinct[_MAX_LISTED:] else ""
    return ", ".join(distinct[:_MAX_LISTED]) + more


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

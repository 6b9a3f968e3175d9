"""Writes what agents and servers chose into Cedar and sentences, so that it stays text."""

from collections.abc import Iterable

from gateway.text import quotable

_MAX_SHOWN = 200
_MAX_LISTED = 20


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

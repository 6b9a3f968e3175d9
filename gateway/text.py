"""Checks and escapes for text that comes from users, agents and servers."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

from gateway.errors import InvalidInput

_NAME = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,63}")
REPOSITORY = re.compile(r"[A-Za-z0-9_.-]{1,100}(/[A-Za-z0-9_.-]{1,100}){1,21}")  # GitLab nests.
LOOPBACK_HOSTS = frozenset({"localhost", "127.0.0.1", "::1"})
MIN_MASKED_LENGTH = 12
_OPERATOR = 2  # The level at which only an operator may approve.
MASK = "[masked]"
_MAX_LABEL = 256
_MAX_REASON = 1000


def check_name(kind: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise InvalidInput(
            f'"{printable(name[:80])}" is not a valid {kind} name: use up to 64 letters, digits, '
            '".", "-" and "_", and do not start with "." or "-"',
            field="name",
        )
    return name


def check_label(kind: str, text: str) -> str:
    """The name of a user or a team, which an identity provider may have chosen."""
    if not (0 < len(label := text.strip()) <= _MAX_LABEL and label.isprintable()):
        problem = f"name the {kind} in 1 to {_MAX_LABEL} characters, with no control characters"
        raise InvalidInput(problem, field=kind)
    return label


def check_reason(text: str, field: str = "reason") -> str:
    if not 0 < len(reason := text.strip()) <= _MAX_REASON:
        problem = f"give a {field} for the record, of at most {_MAX_REASON:,} characters"
        raise InvalidInput(problem, field=field)
    return reason


def split_tool(typed: str) -> tuple[str, str | None]:
    """`SERVER/TOOL` or `SERVER:TOOL`. A server's name has neither sign, but a tool's may."""
    server, *tool = re.split("[/:]", typed, maxsplit=1)
    return server, tool[0] if tool else None


def join_tool(server: str | None, tool: str | None) -> str:
    """`SERVER/TOOL`, or the only part that there is. Prompts and resources are named likewise."""
    return "/".join(part for part in (server, tool) if part is not None)


def is_secure_url(text: str) -> bool:
    """Whether it is https, or else never leaves this host."""
    try:
        url = urlsplit(text)
        is_web = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        return False
    is_plain = text.isprintable() and not {" ", "\\"} & set(text) and "@" not in url.netloc
    return bool(is_web and is_plain) and (url.scheme == "https" or url.hostname in LOOPBACK_HOSTS)


def parse_tags(pairs: Iterable[str]) -> dict[str, str]:
    """A sandbox's tags, each typed as KEY=VALUE."""
    tags: dict[str, str] = {}
    for pair in pairs:
        key, equals, value = map(str.strip, pair.partition("="))
        if not (key and equals):
            raise InvalidInput("write a tag as KEY=VALUE, such as home=/home/ann", field="tags")
        if key in tags:
            raise InvalidInput(f'the tag "{quotable(key, 80)}" is given twice', field="tags")
        tags[key] = value
    return tags


def printable(text: str) -> str:
    """Escape whatever could break a line, move the cursor or reverse the text."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def quotable(text: str, limit: int) -> str:
    """The whole text, or only its length. A cut through a secret would hide it from masking."""
    return text if len(text) <= limit else f"<{len(text):,} characters>"


def mask(text: str, secrets: Iterable[str]) -> str:
    # Longest first, so that a secret which holds another is not left half visible.
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def figures_text(past: Mapping[str, Mapping[str, object]]) -> str:
    """The figures of trackers, as in `payments.sum = 900, web.count = 2`."""
    pairs = ((name, key, value) for name, one in past.items() for key, value in one.items())
    return ", ".join(f"{name}.{key} = {str(value).lower()}" for name, key, value in pairs)


def profile_heading(column: Mapping[str, Any]) -> str:
    return str(column["profile"]) + (" (not enforced)" if column["enforcement"] == "audit" else "")


def cell_text(cell: Mapping[str, Any], max_rules: int | None = 3) -> str:
    """A cell of the access matrix, as in `depends on time (office-hours)`."""
    verdict, rules = cell["verdict"], cell["rules"][:max_rules]
    if verdict == "depends":
        verdict += " on " + " and ".join(cell["depends_on"])
    elif cell["loosest"] == _OPERATOR:
        verdict = "operator's approval"
    more = len(cell["rules"]) - len(rules)
    causes = [*rules, f"{more} more" if more else "", cell["note"]]
    text = f"{verdict} ({', '.join(filter(None, causes))})"
    relaxed = "" if cell.get("enforced", True) else "not enforced"
    return "; ".join(filter(None, (text, cell.get("results"), relaxed)))


def answer_text(answer: Mapping[str, Any]) -> str:
    """What one revision says of an example, as in `deny by cap: too much; with spent.sum = 900`."""
    said = "operator's approval" if answer["level"] == _OPERATOR else str(answer["outcome"])
    said += f" of {', '.join(answer['masks'])}" if answer["masks"] else ""
    said += " (not enforced)" if answer["enforcement"] == "audit" and answer["level"] else ""
    said += f" by {', '.join(answer['rules'][:3])}" if answer["rules"] else ""
    is_telling = answer["reason"] and not answer["reason"].startswith(("forbidden by", "masked by"))
    said += f": {answer['reason']}" if is_telling else ""
    return "; with ".join(filter(None, (said, figures_text(answer["past"]))))


def found_text(found: Mapping[str, int]) -> str:
    """What detectors found, as in `card (2), secret (1)`."""
    return ", ".join(f"{name} ({count:,})" for name, count in found.items())


def count_of(number: int, noun: str) -> str:
    ending = "" if number == 1 else "es" if noun.endswith("x") else "s"
    return f"{number:,} {noun}{ending}"

"""Reduces a path, URL, address, command or URI to the part that a rule needs.

The rest can hold a password or a message, and must not reach the files.
"""

import os.path
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.policy.kinds.path import record
from gateway.protocol import Json
from gateway.text import MASK

MAX_LENGTH = 512
MASKS = re.compile(rf"{re.escape(MASK[:-1])}(: [^\]\"]*)?\]")
# Takes the place of a mask, so that the rest of a value can be parsed.
STAND_IN = "masked0value"

_MAX_FLAGS = 50
_FOLDER_NAME = re.compile(r"(dir|director(y|ies)|folder|repo(sitory)?|cwd)s?(?![a-z])", re.I)
_WITH_SUBCOMMANDS = frozenset(
    """apt apt-get aws az brew bun cargo docker dotnet gcloud gh git go gradle helm kubectl make mvn
    npm npx pip pip3 pnpm podman poetry systemctl terraform uv uvx yarn""".split()  # noqa: SIM905
)
_WITH_LONG_FLAGS = ("find", "go", "java", "terraform")  # They write those with one dash.
_SUBCOMMAND = re.compile(r"[\w@][\w@./:-]{0,40}", re.ASCII)
# Anything longer may be a flag with its value, as in -pPASSWORD.
_FLAG = re.compile(r"--[a-z][a-z0-9-]{0,30}|-[A-Za-z0-9]{1,3}")


class Value(NamedTuple):
    """One item of a call."""

    group: str  # Its folder, origin, mail domain, or the start of its command or URI.
    exact: str = ""  # The whole path, address or URI, by which a rule can leave it out.
    flags: frozenset[str] | None = None  # Of a command, if all of them can be written down.
    is_alone: bool = False  # A path that stands for nothing inside it.


@dataclass
class Values:
    """The items of one call, and what is not known of them. Each mapping is by kind."""

    found: dict[str, dict[Value, None]] = field(default_factory=dict)
    lacking: set[str] = field(default_factory=set)  # The kinds of which it may have no item.
    unknown: dict[str, str] = field(default_factory=dict)  # Why, for a comment.
    unusable: set[str] = field(default_factory=set)  # A rule that reads such a kind denies it.
    links: list[str] = field(default_factory=list)  # The folders that symbolic links lead to.

    def groups(self) -> Iterable[str]:
        return (value.group for values in self.found.values() for value in values)


def is_folder_name(name: str) -> bool:
    """Whether the name of an argument or a tool speaks of a folder."""
    return bool(_FOLDER_NAME.search(name))


def is_file(path: Json, tool: str, *, is_local: bool) -> bool:
    """In doubt it is not, so that it stands for itself, which allows less."""
    # Unlike pathlib's, these give False for a path that cannot be examined.
    if is_local and os.path.exists(path["text"]):  # noqa: PTH110
        return os.path.isfile(path["text"])  # noqa: PTH113
    return bool(path["extension"]) and not is_folder_name(f"{tool} {path['argument']}")


def of_path(path: Json, *, as_folder: bool) -> Value:
    """With `as_folder` it stands for the folder that it is in, unless that is one like /etc."""
    places = record(path["text"])["within"]  # The item's own also has the links that lead here.
    if as_folder and len(places) > 3:
        places.pop()
    fitting = (one for one in reversed(places) if len(one) <= MAX_LENGTH)
    return Value(next(fitting), _exact(path["text"]))


def of_failed_path(path: Json) -> Value:
    """The server may have refused it, as it does "/", so it says nothing of what is in it."""
    return Value(path["text"], _exact(path["text"]), is_alone=True)


def of_url(url: Json) -> Value:
    host = f"[{url['host']}]" if ":" in url["host"] else url["host"]
    return Value(f"{url['scheme']}://{host}:{url['port']}")


def of_email(email: Json) -> Value:
    return Value(email["domain"], _exact(email["address"]))


def of_command(command: Json) -> Value:
    program, (start, *longer) = command["program"].rpartition("/")[2], command["prefixes"]
    second_word = longer[0][len(start) + 1 :] if longer else ""
    is_plain = _SUBCOMMAND.fullmatch(second_word) or _FLAG.fullmatch(second_word)
    if program in _WITH_SUBCOMMANDS and is_plain and STAND_IN not in second_word:
        start = longer[0]
    flags, dash = command["flags"], "-" if program in _WITH_LONG_FLAGS else ""
    are_plain = all(_FLAG.fullmatch(one) or _FLAG.fullmatch(dash + one) for one in flags)
    are_plain = are_plain and len(flags) <= _MAX_FLAGS and STAND_IN not in "".join(flags)
    return Value(start, flags=frozenset(flags) if are_plain else None)


def of_uri(uri: str) -> Value:
    """One with a query, a password or a mask stands for all that start as it does."""
    if cut := re.search(rf"{MASKS.pattern}|(?<=[?#])|(?<=//)(?=[^/]*@)", uri[:MAX_LENGTH]):
        return Value(uri[: cut.start()])
    return Value(uri[:MAX_LENGTH], _exact(uri))


def _exact(text: str) -> str:
    return text if len(text) <= MAX_LENGTH and STAND_IN not in text else ""

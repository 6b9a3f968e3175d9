"""Validates the fields of a server. No message repeats a value, which may be secret."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

import httpx2

from gateway.errors import InvalidInput
from gateway.registry import placeholders
from gateway.text import REPOSITORY

_HEADER_NAME = re.compile(r"[A-Za-z0-9!#$%&'*+.^_`|~-]{1,100}")
_VARIABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
_ORIGIN = re.compile(r"(?:[^/?#]*//)?[^/?#]*")
_TRANSPORT_HEADERS = re.compile(
    r"accept|accept-encoding|connection|content-(?:type|length|encoding)|expect|host|keep-alive"
    r"|last-event-id|proxy-connection|te|trailer|transfer-encoding|upgrade"
    r"|mcp-(?:session-id|protocol-version|method|name|param-.*)"
)


def parse_url(text: str) -> httpx2.URL:
    """The URL with its scheme and host in lower case, and no default port or fragment."""
    try:
        url = httpx2.URL(str(httpx2.URL(text.strip()).copy_with(fragment=None)))
    except (httpx2.InvalidURL, UnicodeError):
        raise InvalidInput("the URL is not valid", field="url") from None
    if url.scheme not in ("http", "https") or not url.raw_host or (url.port or 0) > 65535:
        raise InvalidInput("the URL must be like https://HOST/PATH", field="url")
    if url.userinfo:
        problem = "the URL holds a user name or password, which would be shown and recorded"
        raise InvalidInput(f"{problem}; put credentials in --header", field="url")
    return url


def parse_endpoint(text: str) -> tuple[str, tuple[str, ...]]:
    """Like `parse_url`, for a URL that may hold `${x}`. Also returns those secrets' names."""
    if "${" in _ORIGIN.findall(text)[0].rpartition("@")[2]:
        problem = "a placeholder cannot choose a URL's host or port, since the policy judges them"
        raise InvalidInput(f"{problem}; write them out", field="url")
    [unescaped], secrets = placeholders.parse_address([text.partition("#")[0]], "url")
    url = str(parse_url(unescaped))
    for name in secrets:  # Braces in a path were percent-encoded.
        url = url.replace(f"$%7B{name}%7D", f"${{{name}}}")
    return url, secrets


def find_executable(command: str, args: list[str], folder: str | None) -> str:
    """The absolute path. Symlinks stay unresolved: a virtual environment's Python needs that."""
    if any("\0" in text for text in (command, *args, folder or "")):
        raise InvalidInput("a command line cannot hold a NUL character", field="command")
    is_known = folder and not placeholders.TAG.match(folder)
    if is_known and not os.path.isdir(folder or ""):  # noqa: PTH112 (is_dir raises on a long name)
        raise InvalidInput(f"{folder} is not a folder on the gateway's host", field="dir")
    found = shutil.which(
        str(Path(folder or ".", command).absolute()) if "/" in command else command
    )
    if found is None:
        advice = "; give the program alone, and its arguments separately" if " " in command else ""
        problem = f'"{command}" is not an executable program on the gateway\'s host{advice}'
        raise InvalidInput(problem, field="command")
    return str(Path(found).absolute())


def check_header_name(name: str) -> None:
    if not _HEADER_NAME.fullmatch(name):
        problem = "a header's name is not valid; write the header like 'Name: value'"
        raise InvalidInput(problem, field="headers")
    if is_transport_header(name):
        raise InvalidInput(f"the transport owns the header {name}; remove it", field="headers")


def is_transport_header(name: str) -> bool:
    return bool(_TRANSPORT_HEADERS.fullmatch(name.lower()))


def check_header_value(name: str, value: str) -> str:
    if "\n" in value or "\r" in value:
        raise InvalidInput(f"the value of the header {name} holds a line break", field="headers")
    if not (value.isascii() and value.replace("\t", " ").isprintable()):
        problem = f"the value of the header {name} holds a character that is not printable ASCII"
        raise InvalidInput(problem, field="headers")
    return value.strip()


def is_credential_header(name: str) -> bool:
    """Whether HTTP defines this header to carry a credential, so that it cannot be a plain one."""
    return name.lower() in ("authorization", "proxy-authorization")


def check_variable_name(name: str) -> None:
    if not _VARIABLE_NAME.fullmatch(name):
        problem = "a variable's name is not valid; write the variable like NAME=value"
        raise InvalidInput(problem, field="env")


def check_variable_value(name: str, value: str) -> str:
    if "\0" in value:
        raise InvalidInput(f"the value of the variable {name} holds a NUL character", field="env")
    return value


def check_repositories(names: Iterable[str]) -> tuple[str, ...]:
    """In lower case, since a repository's name has no letter case."""
    checked = tuple(dict.fromkeys(name.strip().lower() for name in names))
    for name in checked:
        if not REPOSITORY.fullmatch(name):
            raise InvalidInput("a repository must be written as owner/name", field="repos")
    return checked

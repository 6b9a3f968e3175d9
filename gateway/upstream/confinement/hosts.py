"""The hosts that a confined server may reach, written as HOST[:PORT]."""

import re
from collections.abc import Collection
from contextlib import suppress
from ipaddress import ip_address
from typing import NamedTuple

import httpx2

from gateway.errors import InvalidInput
from gateway.text import quotable

_WEB_PORTS = (80, 443)
_FORM = re.compile(r"(?P<any>\*\.)?(?P<name>\[[^\]]+\]|[^\s:/@?#*\[\]]+)(?::(?P<port>[0-9]{1,5}))?")
# The last label starts with a letter, since a resolver takes a name such as 127.1 for an address.
_NAME = re.compile(r"(?:[a-z0-9_-]{1,63}\.)*[a-z][a-z0-9_-]{0,62}")
_MAX_NAME = 253


class Host(NamedTuple):
    """A name or an IP address, in its one normal spelling, with a port if one was given."""

    name: str
    port: int | None

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        return f"{name}:{self.port}" if self.port else name

    def is_allowed_by(self, allowed: Collection["Host"]) -> bool:
        return any(
            (self.port == one.port if one.port else self.port in _WEB_PORTS)
            and (self.name.endswith(one.name[1:]) if one.name[0] == "*" else self.name == one.name)
            for one in allowed
        )


def parse_host(text: str, *, is_pattern: bool = True) -> Host:
    """In a pattern, `*.acme.test` stands for every name below acme.test."""
    found = _FORM.fullmatch(text.strip())
    if found and (is_pattern or not found["any"]) and 0 < int(found["port"] or 1) < 65536:
        port = int(found["port"]) if found["port"] else None
        with suppress(ValueError):
            address = ip_address(found["name"].strip("[]"))
            if not found["any"] and "%" not in text:
                return Host(str(address), port)
        with suppress(httpx2.InvalidURL, UnicodeError):
            name = httpx2.URL(host=found["name"].removesuffix(".")).raw_host.decode()
            if _NAME.fullmatch(name) and len(name) <= _MAX_NAME:
                return Host((found["any"] or "") + name, port)
    # What precedes an "@" may be a password.
    shown = quotable(text.rpartition("@")[2], 80)
    raise InvalidInput(
        f'"{shown}" is not a host; write it like api.acme.test, *.acme.test or 10.0.0.5:8443, '
        "with no scheme or path",
        field="allowed_hosts",
    )


def host_of(url: httpx2.URL) -> Host:
    name = url.raw_host.decode()
    port = url.port or (443 if url.scheme == "https" else 80)
    return parse_host(str(Host(name, port)), is_pattern=False)

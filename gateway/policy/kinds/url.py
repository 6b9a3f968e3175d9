"""Reads a URL into `context.url`, by the WHATWG standard. What other parsers dispute is refused."""

import re
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network
from typing import Literal
from urllib.parse import unquote

from gateway.policy.kinds import Unreadable
from gateway.protocol import Json

_PORTS = {"http": 80, "https": 443, "ws": 80, "wss": 443, "ftp": 21, "ssh": 22, "git": 9418}
_START = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://([^/?#]+)([^?#]*)(?:\?([^#]*))?")
_DISPUTED = re.compile(r"[\\\s\ufeff\x00-\x1f\x7f-\x9f]")
_AUTHORITY = re.compile(r"(?:[\w-]+(?:\.[\w-]+)*\.?|\[[0-9A-Fa-f:.]+\])(?::(\d{0,5}))?", re.ASCII)
_ALREADY_NORMAL = re.compile(r"(?!.*/\.)/[\w./~-]*", re.ASCII)
_DOT_SEGMENT = re.compile(r"[/\\]\.\.?(?:[/\\;]|$)")
_PLAIN_DOT_SEGMENT = re.compile(r"/\.\.?(?=/|$)")
# Servers count such segments differently, so a ".." beside one may climb further.
_DISPUTED_SEGMENT = re.compile(r"//|;|%2f|%5c", re.IGNORECASE)
_UNRESERVED = re.compile(r"[A-Za-z0-9._~-]")
_ESCAPE = re.compile(r"%[0-9A-Fa-f]{2}")
_EMPTY_HEX = re.compile(r"\b0x\b", re.IGNORECASE)
_MAX_HOST_LENGTH = 253
# IPv4-mapped, IPv4-compatible and NAT64 addresses end in an IPv4 address.
_WRAPPERS = tuple(map(IPv6Network, ("::ffff:0:0/96", "::/96", "64:ff9b::/96")))


def parse(text: str) -> Json:
    if _DISPUTED.search(text):
        raise Unreadable("holds a backslash, a space or a control character")
    if not (start := _START.match(text)):
        raise Unreadable("is not a URL of the form scheme://host")
    scheme, authority, path, query = start[1].lower(), start[2], start[3], start[4]
    of_authority = _authority_fields(authority)
    return {
        "scheme": scheme,
        "port": _PORTS.get(scheme, 0),
        "path": _normal_path(path),
        "hasQuery": bool(query),
        **of_authority,
    }


@lru_cache(256)
def _authority_fields(authority: str) -> Json:
    """Those of the host, and the port if one is given. Calls share them, so none is changed."""
    if "@" in authority:
        raise Unreadable('has "user@" before its host')
    if not (parts := _AUTHORITY.fullmatch(authority)):
        raise Unreadable("has a host or port that is not plain ASCII letters, digits and dots")
    # As http, since the standard leaves the host of a scheme such as gopher uninterpreted.
    host = _part_of(f"http://{authority}", "hostname").removesuffix(".")
    if len(host) > _MAX_HOST_LENGTH:
        raise Unreadable(f"has a host of more than {_MAX_HOST_LENGTH} characters")
    port = {"port": int(parts[1])} if parts[1] else {}
    if not (host[0] == "[" or host.rpartition(".")[2].isdigit()):
        return port | {"host": host, "domains": domains_of(host)}
    if _EMPTY_HEX.search(authority):
        raise Unreadable("has a host that some take for an address, and others for a name")
    address = _unwrapped(IPv6Address(host[1:-1])) if host[0] == "[" else host
    return port | {"host": address, "domains": [], "ip": {"__extn": {"fn": "ip", "arg": address}}}


def _normal_path(path: str) -> str:
    if _ALREADY_NORMAL.fullmatch(path):
        return path
    climbs_unsurely = "/../" in f"{path}/" and _DISPUTED_SEGMENT.search(path)
    if climbs_unsurely or _DOT_SEGMENT.search(unquote(_PLAIN_DOT_SEGMENT.sub("", path))):
        raise Unreadable('has a "." or ".." in its path that servers would resolve differently')
    return _ESCAPE.sub(_normal_escape, _part_of(f"http://host{path}", "pathname"))


def _part_of(url: str, name: Literal["hostname", "pathname"]) -> str:
    import ada_url

    try:
        return ada_url.parse_url(url, [name])[name]
    except ValueError:
        raise Unreadable("is not a valid URL") from None


def domains_of(host: str) -> list[str]:
    """The host, and each domain above it."""
    labels = host.split(".")
    return [".".join(labels[start:]) for start in range(len(labels))]


def _unwrapped(address: IPv6Address) -> str:
    if int(address) > 1 and any(address in network for network in _WRAPPERS):
        return str(IPv4Address(address.packed[-4:]))
    return str(address.sixtofour or address)


def _normal_escape(escape: re.Match[str]) -> str:
    """A server takes `/%61dmin` for `/admin` (RFC 3986, 6.2.2)."""
    character = unquote(escape[0])
    return character if _UNRESERVED.match(character) else escape[0].upper()

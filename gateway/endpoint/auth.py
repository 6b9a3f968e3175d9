"""Checks `Host` and `Origin`, so that a web page cannot reach the gateway by DNS rebinding."""

import ipaddress
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import urlsplit

_LOOPBACK = frozenset({"localhost", "127.0.0.1", "::1"})
# No page can come from these names: only a container's own resolver knows them.
_CONTAINER_HOSTS = frozenset({"host.docker.internal", "host.containers.internal"})


class AllowedHosts:
    def __init__(self, configured: Iterable[str] = ()) -> None:
        self._named = _LOOPBACK | {_host_of(text.strip()) for text in configured} - {""}
        self._problem = lru_cache(256)(self._find_problem)

    def problem(self, headers: Mapping[str, str]) -> str | None:
        return self._problem(headers.get("host", ""), headers.get("origin"))

    def _find_problem(self, host_header: str, origin: str | None) -> str | None:
        host = _host_of(host_header)
        # Rebinding needs a name, so an address is always safe as a Host.
        if host not in self._named | _CONTAINER_HOSTS and not _is_address(host):
            return "the Host header is not allowed; add the name to CEDARGATE_ALLOWED_HOSTS"
        if origin is not None and _host_of(origin) not in self._named:
            return "the Origin header is not allowed; add its host to CEDARGATE_ALLOWED_HOSTS"
        return None


def _host_of(text: str) -> str:
    try:
        return urlsplit(text if "//" in text else f"//{text}").hostname or ""
    except ValueError:
        return ""


def _is_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True

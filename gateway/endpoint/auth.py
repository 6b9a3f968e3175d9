"""Checks a request's path, `Host` and `Origin`, and finds the sandbox that its token belongs to."""

import ipaddress
from collections.abc import Iterable, Mapping
from functools import lru_cache
from urllib.parse import quote, urlsplit

from starlette.requests import HTTPConnection
from starlette.types import Scope

from gateway.audit.refusals import RefusalAggregator
from gateway.endpoint.jsonrpc import HttpError
from gateway.errors import GatewayError, Unauthenticated
from gateway.identity.bearer_tokens import BearerTokens
from gateway.sandboxes.sandbox import Credential
from gateway.settings import Settings
from gateway.text import LOOPBACK_HOSTS

RESOURCE_METADATA_PATH = "/.well-known/oauth-protected-resource"
# No page can come from these names: only a container's own resolver knows them.
_CONTAINER_HOSTS = frozenset({"host.docker.internal", "host.containers.internal"})


def is_mcp_path(path: str) -> bool:
    """Extra slashes are served in place, since a client may not follow a redirect of its POST."""
    return path.strip("/") == "mcp"


def base_url(settings: Settings, request: HTTPConnection) -> str:
    """Where the client that sent this request reaches the gateway."""
    return (settings.public_url or str(request.base_url)).rstrip("/")


def challenge(settings: Settings, scope: Scope) -> bytes:
    """The `WWW-Authenticate` header. With sign-in on, it tells a client where to begin."""
    text = 'Bearer realm="cedargate"'
    if settings.oidc_profiles:
        url = f"{base_url(settings, HTTPConnection(scope))}{RESOURCE_METADATA_PATH}/mcp"
        text += f', resource_metadata="{quote(url, safe=":/[]%")}"'
    return text.encode()


class AllowedHosts:
    """Checks `Host` and `Origin`, so that a web page cannot get in by DNS rebinding."""

    def __init__(self, configured: Iterable[str] = ()) -> None:
        self._named = LOOPBACK_HOSTS | {_host_of(text.strip()) for text in configured} - {""}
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


class SandboxAuth:
    """Authenticates requests to /mcp. Each failure is recorded."""

    def __init__(
        self, hosts: AllowedHosts, bearer_tokens: BearerTokens, refusals: RefusalAggregator
    ) -> None:
        self._hosts = hosts
        self._bearer_tokens = bearer_tokens
        self._refusals = refusals

    async def authenticate(self, headers: Mapping[str, str], address: str) -> Credential:
        """Raises HttpError."""
        if problem := self._hosts.problem(headers):
            self._refusals.note("request_refusal", "mcp", problem, address)
            raise HttpError(403, problem)
        try:
            return await self._bearer_tokens.authenticate(bearer_token(headers))
        except GatewayError as error:
            kind = "authentication" if error.status == 401 else "request_refusal"
            self._refusals.note(kind, "mcp", error.message, address)
            raise HttpError(error.status, error.message) from None


def bearer_token(headers: Mapping[str, str]) -> str:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        raise Unauthenticated("send the sandbox's token as `Authorization: Bearer TOKEN`")
    return token.strip()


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

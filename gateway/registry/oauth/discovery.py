"""Asks a server, with no credentials, whether and how it wants OAuth."""

import asyncio
import re
from collections.abc import AsyncIterator, Iterable
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import httpx2

from gateway.protocol import MALFORMED, Json, as_object, decode
from gateway.registry.server import Definition
from gateway.upstream.transports import ssrf
from gateway.upstream.transports.http_client import USER_AGENT, origin_of

NO_ANSWER = (httpx2.HTTPError, httpx2.InvalidURL, OSError)
_ANSWER_SECONDS = 10
_MAX_DOCUMENT_BYTES = 256 * 1024
_MAX_REDIRECTS = 5
_RESOURCE_METADATA = re.compile(r'resource_metadata\s*=\s*"?([^"\s,]+)', re.IGNORECASE)


@dataclass(frozen=True)
class Network:
    """Sends OAuth discovery requests. With `public_only`, none reaches a private address."""

    resolver: ssrf.Resolver = ssrf.resolve_host
    public_only: bool = False

    async def is_public(self, url: str) -> bool:
        return await ssrf.is_public(url, resolver=self.resolver)

    async def towards_server(self, definition: Definition) -> "Network":
        """The network for requests to the MCP server. A public one gets the SSRF check."""
        guarded = not definition.skip_ssrf_check and (
            definition.public_only or await self.is_public(definition.destination)
        )
        return Network(self.resolver, guarded)

    async def towards_issuer(self, definition: Definition) -> "Network":
        """The network for the authorization server. SSRF-checked if its metadata is public."""
        given = definition.oauth and definition.oauth.authorization_server
        if not given:
            return await self.towards_server(definition)
        guarded = not definition.skip_ssrf_check and is_url(given) and await self.is_public(given)
        return Network(self.resolver, guarded)

    def client(self) -> httpx2.AsyncClient:
        return ssrf.guarded_client(
            public_only=self.public_only, resolver=self.resolver, headers={"User-Agent": USER_AGENT}
        )

    async def challenge(self, url: str) -> str | None:
        """The WWW-Authenticate header of the endpoint's 401, or None if it gives no 401."""
        headers = {"Accept": "application/json, text/event-stream"}
        ping = {"jsonrpc": "2.0", "id": 0, "method": "ping"}
        for method, body in (("POST", ping), ("GET", None)):  # The older transport takes only GET.
            async with self._open(method, url, headers=headers, json=body) as response:
                if response.status_code == 401:
                    return str(response.headers.get("www-authenticate", ""))
                if response.status_code >= 500 or response.status_code == 429:
                    response.raise_for_status()  # An outage does not show whether it needs OAuth.
                if response.status_code not in (404, 405):
                    break
        return None

    async def resource_metadata(self, url: str, challenge: str | None) -> Json:
        """The protected resource metadata (RFC 9728). Empty if there is none."""
        named = _RESOURCE_METADATA.findall(challenge or "")[:1]
        known = well_known(url, "oauth-protected-resource")
        return await self.first_document([*named, *known], "authorization_servers")

    async def offers_metadata(self, url: str, challenge: str | None) -> bool:
        return bool(
            _RESOURCE_METADATA.search(challenge or "")
            or await self.resource_metadata(url, challenge)
            or await self.first_document(
                well_known(url, "oauth-authorization-server")[1:], "token_endpoint"
            )
        )

    async def first_document(self, urls: Iterable[str], field: str) -> Json:
        """The first JSON object that has this field. Empty if there is none."""
        for url in dict.fromkeys(urls):
            with suppress(*NO_ANSWER, *MALFORMED):
                async with self._open("GET", url) as response:
                    body = b""
                    async for chunk in response.aiter_bytes():
                        if len(body := body + chunk) > _MAX_DOCUMENT_BYTES:
                            break
                if response.is_success and field in (found := as_object(decode(body))):
                    return found
        return {}

    @asynccontextmanager
    async def _open(self, method: str, url: str, **options: Any) -> AsyncIterator[httpx2.Response]:
        async with asyncio.timeout(_ANSWER_SECONDS), self.client() as client:
            request = client.build_request(method, url, timeout=None, **options)
            for _ in range(_MAX_REDIRECTS):
                async with aclosing(await client.send(request, stream=True)) as response:
                    redirect = response.next_request
                    if redirect is None or origin_of(redirect.url) != origin_of(request.url):
                        yield response
                        return
                request = redirect
            raise httpx2.TooManyRedirects("too many redirects")


def is_url(given: str) -> bool:
    return given.lower().startswith(("http://", "https://"))


def well_known(url: str, name: str) -> list[str]:
    """The document's address for the URL's path, and for its origin."""
    parsed = httpx2.URL(url)
    root = f"{parsed.scheme}://{parsed.netloc.decode()}/.well-known/{name}"
    return [root + parsed.path.rstrip("/"), root]

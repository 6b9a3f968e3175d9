"""Fetches documents, with limits on size, time and redirects, and without the server's headers."""

import asyncio
from collections.abc import Mapping
from dataclasses import dataclass

import httpx2

from gateway.errors import InvalidInput, Unreachable
from gateway.registry import checks
from gateway.settings import Settings
from gateway.upstream.transports.http_client import USER_AGENT, is_event_stream, origin_of
from gateway.upstream.transports.ssrf import Resolver, guarded_client, is_public, peer_is_public

_MAX_REDIRECTS = 5


@dataclass(frozen=True)
class Download:
    """The response to a GET, after redirects."""

    url: httpx2.URL
    status: int
    headers: httpx2.Headers
    content: bytes  # Empty for an event stream and for a status other than 200.

    def body(self, what: str) -> bytes:
        if self.status == 404:
            raise InvalidInput(
                f"{self.url.host} has no such {what} (HTTP 404); check its name and version",
                field="url",
            )
        if self.status != 200:
            advice = "; it is fetched without credentials" if self.status in (401, 403) else ""
            raise Unreachable(f"{self.url.host} refused the {what} (HTTP {self.status}){advice}")
        return self.content


class Downloads:
    """Fetches for one source. After a public server has answered, the SSRF check applies."""

    def __init__(
        self, settings: Settings, resolver: Resolver, *, skip_check: bool, public: bool = False
    ) -> None:
        self.max_bytes = settings.max_source_bytes
        self._settings = settings
        self._resolver = resolver
        self._skip_check = skip_check
        self._public = public

    @property
    def public_only(self) -> bool:
        return self._public and not self._skip_check

    async def get(
        self, url: httpx2.URL, headers: Mapping[str, str] = {}, seconds: float | None = None
    ) -> Download:
        seconds = seconds or self._settings.start_timeout
        try:
            async with asyncio.timeout(seconds):
                return await self._follow(url, dict(headers))
        except TimeoutError:
            raise Unreachable(f"{url.host} did not answer within {seconds:g} s") from None
        except httpx2.ConnectError as error:
            raise Unreachable(f"{url.host} could not be reached: {error}") from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError, UnicodeError) as error:
            raise Unreachable(f"{url.host} gave no valid answer ({type(error).__name__})") from None

    async def _follow(self, url: httpx2.URL, headers: dict[str, str]) -> Download:
        headers |= {"User-Agent": USER_AGENT, "Accept-Encoding": "identity"}
        for _ in range(_MAX_REDIRECTS + 1):
            client = guarded_client(
                public_only=self.public_only, resolver=self._resolver, timeout=None
            )
            async with client, client.stream("GET", url, headers=headers) as response:
                self._public = (
                    self._public or peer_is_public(response) or await is_public(url, self._resolver)
                )
                if response.next_request is None:
                    content = await self._read(response)
                    return Download(url, response.status_code, response.headers, content)
                redirect = checks.parse_url(str(response.next_request.url))
            if (url.scheme, redirect.scheme) == ("https", "http"):
                raise Unreachable(f"{url.host} redirects from https to plain http")
            if origin_of(redirect) != origin_of(url):
                headers.pop("Authorization", None)
            url = redirect
        raise Unreachable(f"{url.host} redirects more than {_MAX_REDIRECTS} times")

    async def _read(self, response: httpx2.Response) -> bytes:
        content = bytearray()
        if response.status_code == 200 and not is_event_stream(response):
            async for chunk in response.aiter_bytes():
                content += chunk
                if len(content) > self.max_bytes:
                    what = f"the document from {response.url.host} is too large"
                    raise self._settings.exceeded("max_source_bytes", what)
        return bytes(content)

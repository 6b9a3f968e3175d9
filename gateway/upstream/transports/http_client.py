"""The HTTP client for one remote server: its credentials, redirects, size limits and errors."""

from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager
from http.cookiejar import CookieJar

import httpx2

from gateway import __version__
from gateway.secrets.masking import Masker
from gateway.settings import Settings
from gateway.upstream.failures import BadAnswer, HttpRefusal, NeedsAuth, NotReached, ServerFailure
from gateway.upstream.target import Remote
from gateway.upstream.transports.ssrf import PrivateAddress, guarded_client

USER_AGENT = f"cedargate/{__version__}"
_MAX_REDIRECTS = 5
_CONNECT_SECONDS = 10


def origin_of(url: httpx2.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port


class ServerHttp:
    """Sends authorized requests within one server's origin, for both HTTP transports."""

    def __init__(self, name: str, address: Remote, masker: Masker, settings: Settings) -> None:
        self.name = name
        self.url = httpx2.URL(address.url)
        self._address = address
        self._masker = masker
        self._settings = settings
        self._client = guarded_client(
            public_only=address.public_only,
            http2=address.http2,
            cookies=CookieJar(),
            headers={"User-Agent": USER_AGENT, **address.headers},
            timeout=httpx2.Timeout(None, connect=_CONNECT_SECONDS),
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32),
        )

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        headers: Mapping[str, str],
        content: bytes | None = None,
        url: httpx2.URL | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        try:
            request = self._client.build_request(
                method, url or self.url, headers=headers, content=content
            )
            async with aclosing(await self._send_authorized(request)) as response:
                yield response
        except PrivateAddress as refusal:
            raise NotReached(self.name, refusal.message) from None
        except httpx2.SSEError:
            raise self._too_large() from None
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = str(error) or "the connection timed out"
            raise NotReached(self.name, cause) from None
        except (httpx2.HTTPError, httpx2.InvalidURL, OSError) as error:
            # The text of these errors can quote a header, so report only their type.
            problem = f"broke off the connection ({type(error).__name__})"
            raise ServerFailure(self.name, problem) from None

    async def body(self, response: httpx2.Response) -> bytes:
        chunks, size = [], 0
        async for chunk in response.aiter_bytes():
            size += len(chunk)
            if size > self._settings.max_server_message_bytes:
                raise self._too_large()
            chunks.append(chunk)
        return b"".join(chunks)

    def events(self, response: httpx2.Response) -> httpx2.EventSource:
        return httpx2.EventSource(response, self._settings.max_server_message_bytes)

    async def close(self) -> None:
        await self._client.aclose()

    async def _send_authorized(self, request: httpx2.Request) -> httpx2.Response:
        bearer = self._address.bearer
        token = await bearer.token() if bearer else None
        for is_retry in (False, True):
            if token:
                self._masker.add(token)
                request.headers["Authorization"] = f"Bearer {token}"
            response = await self._send_within_origin(request)
            if response.status_code != 401:
                return response
            await response.aclose()
            challenge = response.headers.get("www-authenticate", "")
            if bearer and token and not is_retry:  # A 401 comes before the request is run.
                token = await bearer.replace(token, challenge)
            else:
                break
        raise NeedsAuth(self.name, challenge)

    async def _send_within_origin(self, request: httpx2.Request) -> httpx2.Response:
        for _ in range(_MAX_REDIRECTS):
            response = await self._client.send(request, stream=True)
            redirect = response.next_request
            if redirect is None:
                return response
            await response.aclose()
            if origin_of(redirect.url) != origin_of(self.url):
                advice = (
                    f", a redirect to {redirect.url.scheme}://{redirect.url.netloc.decode()}; "
                    "nothing is sent to another origin, so register that address instead"
                )
                raise HttpRefusal(self.name, response.status_code, advice)
            if redirect.method != request.method:
                raise HttpRefusal(self.name, response.status_code, "; register the final address")
            request = redirect
        raise BadAnswer(self.name, "redirects too many times")

    def _too_large(self) -> BadAnswer:
        limit = self._settings.exceeded("max_server_message_bytes", "sent too many bytes")
        return BadAnswer(self.name, limit.message)


def is_event_stream(response: httpx2.Response) -> bool:
    media_type = response.headers.get("content-type", "").partition(";")[0]
    return response.is_success and media_type.strip().lower() == "text/event-stream"

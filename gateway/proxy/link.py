"""The one URL that the proxy talks to, and the token that it adds."""

import re
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import httpx2

from gateway.errors import InvalidInput, Unreachable
from gateway.protocol import RequestId, as_object

URL_VARIABLE = "MCP_GATEWAY_URL"
TOKEN_VARIABLE = "MCP_GATEWAY_TOKEN"
_TIMEOUTS = httpx2.Timeout(None, connect=10).as_dict()


class Link:
    """The proxy's HTTP client for one gateway and token. Single use: the proxy closes it."""

    def __init__(self, url: str, token: str, token_file: Path | None = None) -> None:
        """`token_file` is read again for each request, and its token then replaces `token`."""
        self._token = _checked(token, TOKEN_VARIABLE)
        self._url = _parse_url(url)
        self.token_file = token_file
        # A bare transport follows no redirect, keeps no cookie and ignores HTTP_PROXY.
        self._transport = httpx2.AsyncHTTPTransport(
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=32)
        )

    @classmethod
    def from_environment(
        cls, environment: Mapping[str, str], token_file: Path | None = None
    ) -> "Link":
        values = {
            name: environment.get(name, "").strip() for name in (URL_VARIABLE, TOKEN_VARIABLE)
        }
        if token_file:
            values[TOKEN_VARIABLE] = _read_token(token_file)
        if missing := [name for name, value in values.items() if not value]:
            raise InvalidInput(
                f"set {' and '.join(missing)}; `cedargate sandbox create` prints the URL and token"
            )
        return cls(values[URL_VARIABLE], values[TOKEN_VARIABLE], token_file)

    @asynccontextmanager
    async def exchange(
        self,
        method: str,
        headers: Iterable[tuple[bytes, bytes]],
        content: AsyncIterable[bytes] | bytes | None = None,
    ) -> AsyncIterator[httpx2.Response]:
        """Send a request, and yield its response. Leaving early closes the connection."""
        if self.token_file:
            with suppress(InvalidInput):  # A file that is being replaced can be empty or missing.
                self._token = _read_token(self.token_file)
        request = httpx2.Request(
            method,
            self._url,
            headers=[*headers, (b"authorization", f"Bearer {self._token}".encode())],
            content=content,
            extensions={"timeout": _TIMEOUTS},
        )
        gateway = f"the gateway at {self._url.scheme}://{self._url.netloc.decode()}"
        try:
            async with aclosing(await self._transport.handle_async_request(request)) as response:
                response.request = request
                yield response
        except (httpx2.ConnectError, httpx2.ConnectTimeout) as error:
            cause = str(error) or "the connection timed out"
            raise Unreachable(
                f"{gateway} could not be reached ({cause}); check that it runs, and {URL_VARIABLE}"
            ) from None
        except httpx2.HTTPError as error:
            # The text of these errors can quote a header, so only their type is reported.
            raise Unreachable(
                f"{gateway} broke off the connection ({type(error).__name__}); "
                "the request may have run, and was not sent again"
            ) from None

    async def close(self) -> None:
        await self._transport.aclose()


def is_event_stream(response: httpx2.Response) -> bool:
    return response.headers.get("content-type", "").lower().startswith("text/event-stream")


def request_id_of(message: Any) -> RequestId | None:
    """The id, if this is a message that expects an answer."""
    request_id = as_object(message).get("id")
    return request_id if type(request_id) in (int, str) and "method" in message else None


def _read_token(file: Path) -> str:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidInput(f"cannot read the token file {file}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"the token file {file} is not UTF-8; save it as UTF-8") from None
    if not text.strip():
        raise InvalidInput(f"the token file {file} is empty")
    return _checked(text.strip(), f"the token file {file}")


def _checked(token: str, source: str) -> str:
    if not re.fullmatch(r"[!-~]+", token):
        raise InvalidInput(f"{source} must hold the token alone, with no spaces in it")
    return token


def _parse_url(text: str) -> httpx2.URL:
    with suppress(httpx2.InvalidURL, UnicodeError):
        url = httpx2.URL(text)
        is_web = url.scheme in ("http", "https") and url.host and 0 < (url.port or 80) < 65536
        if is_web and not url.userinfo:
            return url
    raise InvalidInput(
        f"{URL_VARIABLE} must be an http or https URL with no user name in it, "
        "such as http://127.0.0.1:8750/mcp"
    )

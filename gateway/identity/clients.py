"""The agents that ask to sign a person in: their registrations, and their requests.

Anyone may register, so a registration stores nothing: the client's id is its metadata, sealed.
"""

import asyncio
import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode, urlsplit

import httpx2
from cachetools import TTLCache
from msgspec import Struct, msgpack
from pydantic import AnyUrl

from gateway.errors import GatewayError
from gateway.keys import Keys
from gateway.protocol import MALFORMED, Json, as_object, decode
from gateway.settings import Settings
from gateway.text import LOOPBACK_HOSTS, is_secure_url, printable
from gateway.upstream.transports.ssrf import Resolver, guarded_client, resolve_host

_PREFIX = "cgi_"
_MAX_ID_CHARACTERS = 1000
_MAX_NAME_CHARACTERS = 80
_MAX_QUERY_CHARACTERS = 2400  # It must fit in a cookie while the person is at the provider.
_MAX_DOCUMENT_BYTES = 16 << 10
_DOCUMENT_SECONDS = 5
_CACHED_DOCUMENTS, _CACHED_SECONDS = 256, 300
_MAX_FETCHES = 8
_CHALLENGE = re.compile(r"[A-Za-z0-9_-]{43}")
_KEPT = (
    *("client_id", "redirect_uri", "response_type", "state", "resource"),
    *("code_challenge", "code_challenge_method"),
)


class BadClient(GatewayError):
    """A client's metadata or request is refused."""


class Client(Struct, frozen=True):
    """An agent, as it describes itself. Only `host` is proved."""

    id: str
    name: str
    redirect_uris: tuple[str, ...]
    auth_method: str = "none"
    host: str | None = None  # That serves its metadata document.


class AuthorizationRequest(Struct, frozen=True):
    """A client's checked request for a code."""

    client: Client
    query: str  # The request itself, less what is ignored.
    redirect_uri: str
    given_redirect_uri: str  # Empty if the client left it out. It must name the same for a token.
    code_challenge: str
    state: str | None

    @property
    def redirect_host(self) -> str:
        return urlsplit(self.redirect_uri).netloc

    @property
    def is_to_loopback(self) -> bool:
        return urlsplit(self.redirect_uri).hostname in LOOPBACK_HOSTS

    def answer(self, issuer: str, **values: str) -> str:
        """The URL that takes the browser back to the client."""
        values |= {"iss": issuer} | ({} if self.state is None else {"state": self.state})
        return f"{self.redirect_uri}{'&' if '?' in self.redirect_uri else '?'}{urlencode(values)}"


class Clients:
    """Registers clients, and finds them by a registration or a client ID metadata document."""

    def __init__(self, keys: Keys, settings: Settings, resolver: Resolver = resolve_host) -> None:
        self._keys = keys
        self._settings = settings
        self._resolver = resolver
        self._documents: TTLCache[str, Client] = TTLCache(_CACHED_DOCUMENTS, _CACHED_SECONDS)
        self._fetches = asyncio.Semaphore(_MAX_FETCHES)

    def register(self, name: str | None, redirect_uris: Iterable[str], auth_method: str) -> Client:
        fields = _name(name), _usable(redirect_uris), auth_method
        client_id = _PREFIX + self._keys.state.seal(msgpack.encode(fields), _PREFIX)
        if len(client_id) > _MAX_ID_CHARACTERS:
            raise BadClient("the redirect URIs are too long; together they may have 600 characters")
        return Client(client_id, *fields)

    def secret_of(self, client: Client) -> str | None:
        if client.auth_method == "none":
            return None
        return self._keys.digest(f"client secret\n{client.id}".encode())

    def known(self, client_id: str) -> Client | None:
        """For the token endpoint. No document is fetched, since a grant names its client."""
        if self._is_document(client_id):
            return Client(client_id, "", ())
        plain = self._keys.state.open(client_id.removeprefix(_PREFIX), _PREFIX)
        if plain is None or not client_id.startswith(_PREFIX):
            return None
        return Client(client_id, *msgpack.decode(plain, type=tuple[str, tuple[str, ...], str]))

    async def read_request(self, query: Mapping[str, str], base_url: str) -> AuthorizationRequest:
        """Raises BadClient, for a page: to redirect with an error would let anyone redirect."""
        kept = urlencode({name: query[name] for name in _KEPT if query.get(name)})
        if len(kept) > _MAX_QUERY_CHARACTERS:
            raise BadClient(f"the request is longer than {_MAX_QUERY_CHARACTERS:,} characters")
        if query.get("response_type") != "code":
            raise BadClient("the agent must ask for response_type=code")
        challenge = query.get("code_challenge", "")
        if query.get("code_challenge_method") != "S256" or not _CHALLENGE.fullmatch(challenge):
            raise BadClient("the agent must use PKCE, with code_challenge_method=S256")
        require_own_resource(query.get("resource"), base_url)
        client = await self._find(query.get("client_id", ""))
        given = query.get("redirect_uri")
        redirect_uri = _redirect_uri(client, given)
        given = redirect_uri if given else ""
        state = query.get("state") or None
        return AuthorizationRequest(client, kept, redirect_uri, given, challenge, state)

    async def _find(self, client_id: str) -> Client:
        if not self._is_document(client_id):
            if (client := self.known(client_id)) is None:
                advice = "clear the agent's saved sign-in for this server, so that it registers"
                raise BadClient(f"the agent is not registered with this gateway; {advice}")
            return client
        if (client := self._documents.get(client_id)) is None:
            client = _described(client_id, await self._fetch(client_id))
            self._documents[client_id] = client
        return client

    def _is_document(self, client_id: str) -> bool:
        if not (self._settings.client_documents and len(client_id) <= _MAX_ID_CHARACTERS):
            return False
        is_https = client_id.startswith("https://") and is_secure_url(client_id)
        return is_https and "#" not in client_id and urlsplit(client_id).path not in ("", "/")

    async def _fetch(self, url: str) -> Json:
        """A stranger chose the URL. It gets no redirect, and the error tells nothing of our net."""
        if self._fetches.locked():
            raise BadClient("too many agents' metadata documents are being fetched; try again")
        content, headers = b"", {"accept": "application/json", "accept-encoding": "identity"}
        try:
            async with (
                self._fetches,
                asyncio.timeout(_DOCUMENT_SECONDS),
                guarded_client(public_only=True, resolver=self._resolver) as http,
                http.stream("GET", url, headers=headers) as response,
            ):
                async for chunk in response.raise_for_status().aiter_raw():
                    if len(content := content + chunk) > _MAX_DOCUMENT_BYTES:
                        raise BadClient("the agent's metadata document is larger than 16 KiB")
            return as_object(decode(content))
        except BadClient:
            raise
        except MALFORMED:
            raise BadClient("the agent's metadata document is not JSON") from None
        except (GatewayError, httpx2.HTTPError, httpx2.InvalidURL, OSError, ValueError):
            raise BadClient(
                "the agent's metadata document could not be fetched from a public address; if the "
                "gateway cannot reach the internet, set CEDARGATE_CLIENT_DOCUMENTS=false"
            ) from None


def require_own_resource(resource: str | None, base_url: str) -> None:
    """A client that talks to another server must not be lured into sending it our token."""
    own = {_normalized(base_url + path) for path in ("", "/mcp", "/mcp/")}
    if resource and _normalized(resource) not in own:
        raise BadClient(f"the agent asks for a token for another resource than {base_url}/mcp")


def _described(url: str, document: Json) -> Client:
    uris, method = document.get("redirect_uris"), document.get("token_endpoint_auth_method", "none")
    if document.get("client_id") != url:
        raise BadClient("the agent's metadata document names another client_id than its own URL")
    if not isinstance(uris, list):
        raise BadClient("the agent's metadata document has no redirect_uris")
    others = document.get("token_endpoint_auth_methods_supported")
    if method != "none" and not (isinstance(others, list) and "none" in others):
        raise BadClient("the agent's metadata document must have token_endpoint_auth_method none")
    host = urlsplit(_normalized(url)).netloc
    return Client(url, _name(document.get("client_name")), _usable(uris), host=host)


def _name(given: object) -> str:
    name = given.strip() if isinstance(given, str) else ""
    return printable(name)[:_MAX_NAME_CHARACTERS] or "An unnamed client"


def _usable(redirect_uris: Iterable[object]) -> tuple[str, ...]:
    """MCP allows only https and loopback. Others are left out, since a client may list both."""
    uris = (_normalized(uri) for uri in redirect_uris if isinstance(uri, str))
    if not (usable := tuple(uri for uri in uris if is_secure_url(uri) and "#" not in uri)):
        raise BadClient("a redirect URI must be https, or http on localhost, with no fragment")
    return usable


def _redirect_uri(client: Client, given: str | None) -> str:
    if not given and len(client.redirect_uris) == 1:
        return client.redirect_uris[0]
    uri = _normalized(given or "")
    if is_secure_url(uri) and _any_port(uri) in map(_any_port, client.redirect_uris):
        return uri
    raise BadClient("the agent's redirect_uri is not one that it has registered")


def _any_port(uri: str) -> str:
    """A program on the person's machine listens on whichever port is free (RFC 8252)."""
    return re.sub(r"^(http://[^/]*?)(:\d+)?/", r"\1/", uri)


def _normalized(url: str) -> str:
    """As a browser reads it, so that the host which is shown is the one that it goes to."""
    try:
        return str(AnyUrl(url))
    except ValueError:
        return ""

"""Verifies the JWTs of one issuer, for operators, people and jobs alike."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING, Any

import httpx2

from gateway.errors import GatewayError, InvalidInput, Unauthenticated, Unavailable
from gateway.protocol import Json, as_object
from gateway.text import is_secure_url
from gateway.upstream.transports.ssrf import guarded_client

if TYPE_CHECKING:
    import jwt

logger = logging.getLogger(__name__)

# Never "none", and never HMAC, which would use the public key as the shared secret.
_ALGORITHMS = [
    *("RS256", "RS384", "RS512", "PS256", "PS384", "PS512"),
    *("ES256", "ES384", "ES512", "EdDSA"),
]
_MAX_TOKEN_CHARACTERS = 32 << 10
_LEEWAY_SECONDS = 30
_FRESH_SECONDS = 300  # Cached keys are fetched again after this.
_RETRY_SECONDS = 5  # An unknown key id triggers a fetch, so throttle fetches.
_WAIT_SECONDS = 1  # How long a request whose key is cached waits for newer keys.
_FETCH_SECONDS = 10
_INVALID = "the JWT is not valid"


class Verifier:
    """An issuer's signing keys, cached. Its errors go into the log, so they quote no token."""

    def __init__(
        self, issuer: str, jwks_url: str | None, usable_seconds: float, jwks: Json | None = None
    ) -> None:
        """Cached keys last `usable_seconds` while the issuer is down. `jwks` is never fetched."""
        self.issuer = issuer
        self._jwks_url = jwks_url
        self._usable_seconds = usable_seconds
        self._is_inline = jwks is not None
        self._metadata: Json = {}
        self._keys = _signing_keys(jwks) if jwks else []
        self._fetched_at = self._tried_at = float("-inf")
        self._fetching: asyncio.Task[None] | None = None

    @property
    def is_failing(self) -> bool:
        """Whether the last attempt to fetch the keys failed."""
        return self._tried_at > self._fetched_at

    async def endpoint(self, name: str) -> str:
        """An endpoint's URL, from the issuer's discovery document."""
        return _endpoint(self._metadata or await self._discover(), name)

    async def claims(self, token: str, audience: str) -> Json:
        """Verify a JWT and return its claims, or raise Unauthenticated."""
        import jwt

        header, _ = unverified(token)
        if header.get("alg") not in _ALGORITHMS:
            raise Unauthenticated("the JWT is unsigned, or is not signed with a public key")
        for key in await self._keys_for(header.get("kid")):
            try:
                return jwt.decode(
                    token,
                    key.key,
                    _ALGORITHMS,
                    audience=audience,
                    issuer=self.issuer,
                    leeway=_LEEWAY_SECONDS,
                    options={"require": ["exp", "iss", "aud", "sub"]},
                )
            except (jwt.InvalidSignatureError, jwt.InvalidKeyError, TypeError):
                continue  # With no key id, any of the keys may be the one.
            except (jwt.PyJWTError, ValueError, OverflowError) as error:
                raise Unauthenticated(_cause(error)) from None
        raise Unauthenticated(f"{_INVALID}: its signature is not the issuer's")

    async def _keys_for(self, key_id: Any) -> "list[jwt.PyJWK]":
        def find() -> "list[jwt.PyJWK]":
            return [key for key in self._keys if key_id in (None, key.key_id)]

        def is_usable() -> bool:
            return self._is_inline or time.monotonic() - self._fetched_at < self._usable_seconds

        if not (find() and is_usable()):
            await self._refresh(None)
        elif time.monotonic() - self._fetched_at > _FRESH_SECONDS:
            await self._refresh(0 if self.is_failing else _WAIT_SECONDS)
        if not is_usable():
            problem = f"the keys of {self.issuer} could not be fetched; see the gateway's log"
            raise Unavailable(problem)
        if not (keys := find()):
            raise Unauthenticated("the JWT is signed with a key that the provider does not publish")
        return keys

    async def _refresh(self, patience: float | None) -> None:
        """Requests share one fetch, which goes on if they stop waiting."""
        is_due = not self._is_inline and time.monotonic() - self._tried_at >= _RETRY_SECONDS
        if is_due and (self._fetching is None or self._fetching.done()):
            self._fetching = asyncio.create_task(self._fetch())
        if self._fetching and not self._fetching.done():
            await asyncio.wait([self._fetching], timeout=patience)

    async def _fetch(self) -> None:
        try:
            url = self._jwks_url or _endpoint(await self._discover(), "jwks_uri")  # It can move.
            self._keys = _signing_keys(await _get(secure_url("the URL of the keys", url)))
            self._fetched_at = self._tried_at = time.monotonic()
        except GatewayError as error:
            logger.error("cannot fetch the keys of %s: %s", self.issuer, error)
            self._tried_at = time.monotonic()

    async def _discover(self) -> Json:
        found = await _get(f"{self.issuer.rstrip('/')}/.well-known/openid-configuration")
        if found.get("issuer") != self.issuer:
            raise Unavailable(f"the provider at {self.issuer} names another issuer as itself")
        self._metadata = found
        return found


def unverified(token: str) -> tuple[Json, Json]:
    """A JWT's header and claims, good only for choosing how to verify it."""
    import jwt

    if len(token) > _MAX_TOKEN_CHARACTERS:
        raise Unauthenticated(f"the JWT is longer than {_MAX_TOKEN_CHARACTERS:,} characters")
    try:
        parts = jwt.decode_complete(token, options={"verify_signature": False})
    except (jwt.PyJWTError, ValueError, RecursionError):
        raise Unauthenticated(_INVALID) from None
    return parts["header"], parts["payload"]


def provider_client() -> httpx2.AsyncClient:
    return guarded_client(public_only=False, timeout=_FETCH_SECONDS)


def secure_url(what: str, text: str) -> str:
    if not is_secure_url(text):
        raise InvalidInput(f"{what} must be an https URL")
    return text


def _endpoint(metadata: Json, name: str) -> str:
    return secure_url(f"the provider's {name}", str(metadata.get(name)))


async def _get(url: str) -> Json:
    try:
        async with asyncio.timeout(_FETCH_SECONDS), provider_client() as client:
            return as_object((await client.get(url)).raise_for_status().json())
    except (httpx2.HTTPError, httpx2.InvalidURL, ValueError, TimeoutError) as error:
        raise Unavailable(
            f"the OIDC provider did not return JSON at {url} ({type(error).__name__})"
        ) from None


def _signing_keys(jwks: Json) -> "list[jwt.PyJWK]":
    import jwt

    if jwks.get("keys") == []:  # No outage: the issuer has withdrawn them all.
        return []
    try:
        keys = jwt.PyJWKSet.from_dict(jwks).keys
    except (jwt.PyJWTError, AttributeError, TypeError, ValueError):
        raise Unavailable("the key set has no usable key") from None
    return [key for key in keys if key.public_key_use in (None, "sig") and key.key_type != "oct"]


def _cause(error: Exception) -> str:
    import jwt

    if isinstance(error, jwt.MissingRequiredClaimError):
        return f'the JWT has no "{error.claim}" claim'
    if isinstance(error, jwt.InvalidAudienceError | jwt.InvalidIssuerError):
        return "the JWT is for another audience, or of another issuer"
    if isinstance(error, jwt.ImmatureSignatureError):
        return "the JWT is not valid yet; check the clocks"
    return "the JWT has expired" if isinstance(error, jwt.ExpiredSignatureError) else _INVALID

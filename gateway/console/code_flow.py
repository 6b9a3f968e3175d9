"""OpenID Connect's authorization code flow, with PKCE.

The ID token is verified by the same code as the admin API's JWTs, in identity/verifier.py.
"""

import base64
import hashlib
import hmac
import secrets
import time
from urllib.parse import quote_plus

import httpx2
import msgspec
from starlette.responses import RedirectResponse, Response

from gateway.console.routing import PageRequest
from gateway.errors import Unauthenticated, Unavailable
from gateway.identity.verifier import provider_client
from gateway.operators.oidc import Oidc
from gateway.protocol import Json, as_object
from gateway.settings import Settings

CALLBACK_PATH = "/sign-in/oidc/callback"
_COOKIE = "cedargate_sign_in"
_FOR_AGENT = "agent."  # Starts the `state` of a sign-in that an agent asked for.
_LIFETIME_SECONDS = 600


class _Attempt(msgspec.Struct):
    """A sign-in in progress. Its cookie ties the callback to the browser that started it."""

    redirect_uri: str
    back: str  # The page to return to, or the query of an agent's request.
    lapses: float  # The expiry, in Unix time.
    state: str
    nonce: str = msgspec.field(default_factory=secrets.token_urlsafe)
    verifier: str = msgspec.field(default_factory=secrets.token_urlsafe)


class CodeFlow:
    """Signs a person in through the OIDC provider, for the console or for an agent."""

    def __init__(self, oidc: Oidc, client_id: str, settings: Settings) -> None:
        self.oidc = oidc
        self._client_id = client_id
        self._settings = settings

    async def begin(
        self, request: PageRequest, redirect_uri: str, agent_query: str | None = None
    ) -> Response:
        """Redirect the browser to the provider. `agent_query` is an authorization request's."""
        back = agent_query or request.query.get("next", "/")[:1000]
        state = (_FOR_AGENT if agent_query else "") + secrets.token_urlsafe()
        attempt = _Attempt(redirect_uri, back, time.time() + _LIFETIME_SECONDS, state)
        challenge = base64.urlsafe_b64encode(hashlib.sha256(attempt.verifier.encode()).digest())
        query = {
            "response_type": "code",
            "client_id": self._client_id,
            "redirect_uri": redirect_uri,
            "scope": self._settings.oidc_scopes,
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge.decode().rstrip("="),
            "code_challenge_method": "S256",
        }
        url = httpx2.URL(await self.oidc.endpoint("authorization_endpoint"))
        response = RedirectResponse(str(url.copy_merge_params(query)), 303)
        sealed = request.keys.state.seal(msgspec.json.encode(attempt), _COOKIE)
        request.set_cookie(response, _cookie_of(state), sealed, _LIFETIME_SECONDS, CALLBACK_PATH)
        return response

    async def finish(self, request: PageRequest) -> tuple[Json, str]:
        """Handle the callback. Returns the ID token's claims, and the attempt's `back`."""
        query = request.query
        sealed = request.cookies.get(_cookie_of(query.get("state", "")), "")
        plain = request.keys.state.open(sealed, _COOKIE)
        attempt = msgspec.json.decode(plain, type=_Attempt) if plain else None
        if (
            attempt is None
            or attempt.lapses < time.time()
            or not hmac.compare_digest(attempt.state.encode(), query.get("state", "").encode())
        ):
            raise Unauthenticated("this sign-in has expired, or began in another browser")
        if "code" not in query:
            raise Unauthenticated("the provider did not sign you in")
        claims = await self.oidc.claims(
            await self._exchange_code(query["code"], attempt), self._client_id
        )
        if claims.get("nonce") != attempt.nonce:
            raise Unauthenticated("the ID token belongs to another sign-in")
        return claims, attempt.back

    async def _exchange_code(self, code: str, attempt: _Attempt) -> str:
        grant = {
            "grant_type": "authorization_code",
            "code": code,
            "client_id": self._client_id,
            "redirect_uri": attempt.redirect_uri,
            "code_verifier": attempt.verifier,
        }
        url, secret = await self.oidc.endpoint("token_endpoint"), self._settings.oidc_client_secret
        try:
            async with provider_client() as client:
                if secret:
                    client.auth = (
                        quote_plus(self._client_id),
                        quote_plus(secret.get_secret_value()),
                    )
                token = as_object((await client.post(url, data=grant)).json()).get("id_token")
        except (httpx2.HTTPError, ValueError):
            raise Unavailable("the provider's token endpoint gave no valid response") from None
        if not isinstance(token, str):
            raise Unauthenticated("the provider refused the code; check the client's id and secret")
        return token


def is_for_agent(request: PageRequest) -> bool:
    """Whether a callback says so. `CodeFlow.finish` then checks its `state`."""
    return request.query.get("state", "").startswith(_FOR_AGENT)


def forget_attempt(request: PageRequest, response: Response) -> None:
    response.delete_cookie(_cookie_of(request.query.get("state", "")), CALLBACK_PATH)


def _cookie_of(state: str) -> str:
    """One for each attempt, since several agents may open their sign-in pages at once."""
    return f"{_COOKIE}_{hashlib.sha256(state.encode()).hexdigest()[:12]}"

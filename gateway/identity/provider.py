"""Joins the SDK's handlers for registration and tokens to the gateway's clients and sign-ins.

It imports the SDK, so load it with `gateway.sdk.load`.
"""

import math
from typing import Any

from mcp.server.auth.handlers.register import RegistrationHandler
from mcp.server.auth.handlers.token import TokenHandler
from mcp.server.auth.middleware.client_auth import AuthenticationError, ClientAuthenticator
from mcp.server.auth.provider import AuthorizationCode, RefreshToken, RegistrationError, TokenError
from mcp.server.auth.settings import ClientRegistrationOptions
from mcp.shared.auth import OAuthClientInformationFull, OAuthToken
from pydantic import AnyUrl
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from gateway.errors import Unauthenticated
from gateway.identity.clients import BadClient, Clients, require_own_resource
from gateway.identity.sign_ins import CODE_PREFIX, REFRESH_PREFIX, SignIns

_NO_REDIRECT_URI = "http://localhost/"  # The SDK wants one, and ignores it if none was given.


class AuthorizationServerProvider:
    """What the SDK's handlers call. There are no scopes, since the policy decides each call."""

    def __init__(self, clients: Clients, sign_ins: SignIns, base_url: str) -> None:
        self._clients = clients
        self._sign_ins = sign_ins
        self._base_url = base_url
        self._scopes: list[str] = []
        self._as_protocol: Any = self  # The rest of the SDK's protocol is for handlers not in use.

    async def register(self, request: Request) -> Response:
        options = ClientRegistrationOptions(enabled=True)
        return await RegistrationHandler(self._as_protocol, options).handle(request)

    async def token(self, request: Request) -> Response:
        form = await request.form()
        self._scopes = str(form.get("scope", "")).split()
        try:
            require_own_resource(str(form.get("resource", "")), self._base_url)
        except BadClient as error:
            return _refusal("invalid_target", error.message, 400)
        handler = TokenHandler(self._as_protocol, ClientAuthenticator(self._as_protocol))
        response: Response = await handler.handle(request)
        return response

    async def revoke(self, request: Request) -> Response:
        try:
            client = await ClientAuthenticator(self._as_protocol).authenticate_request(request)
        except AuthenticationError as error:
            return _refusal("invalid_client", error.message, 401)
        if not (token := (await request.form()).get("token")):
            return _refusal("invalid_request", "give the token to revoke", 400)
        await self._sign_ins.revoke(str(token), client.client_id)
        return Response()

    async def register_client(self, info: OAuthClientInformationFull) -> None:
        """The handler answers with `info`, so its random id and secret are replaced here."""
        uris, method = map(str, info.redirect_uris or ()), info.token_endpoint_auth_method
        try:
            client = self._clients.register(info.client_name, uris, method or "none")
        except BadClient as error:
            raise RegistrationError("invalid_redirect_uri", error.message) from None
        info.client_id, info.client_secret = client.id, self._clients.secret_of(client)
        info.redirect_uris = list(map(AnyUrl, client.redirect_uris))

    async def get_client(self, client_id: str) -> OAuthClientInformationFull | None:
        if (client := self._clients.known(client_id)) is None:
            return None
        return OAuthClientInformationFull(
            client_id=client_id,
            client_secret=self._clients.secret_of(client),
            token_endpoint_auth_method=client.auth_method,
        )

    async def load_authorization_code(
        self, client: OAuthClientInformationFull, code: str
    ) -> AuthorizationCode | None:
        if (grant := self._sign_ins.grant_of(CODE_PREFIX, code, client.client_id)) is None:
            return None
        return AuthorizationCode(
            code=code,
            scopes=[],
            expires_at=grant.expires,
            client_id=client.client_id,
            code_challenge=grant.code_challenge,
            redirect_uri=AnyUrl(grant.redirect_uri or _NO_REDIRECT_URI),
            redirect_uri_provided_explicitly=bool(grant.redirect_uri),
        )

    async def load_refresh_token(
        self, client: OAuthClientInformationFull, token: str
    ) -> RefreshToken | None:
        if (grant := self._sign_ins.grant_of(REFRESH_PREFIX, token, client.client_id)) is None:
            return None
        return RefreshToken(
            token=token,
            client_id=client.client_id,
            scopes=self._scopes,
            expires_at=math.ceil(grant.expires),
        )

    async def exchange_authorization_code(
        self, client: OAuthClientInformationFull, code: AuthorizationCode
    ) -> OAuthToken:
        return await self._exchange(CODE_PREFIX, code.code, client.client_id)

    async def exchange_refresh_token(
        self, client: OAuthClientInformationFull, token: RefreshToken, _: list[str]
    ) -> OAuthToken:
        return await self._exchange(REFRESH_PREFIX, token.token, client.client_id)

    async def _exchange(self, prefix: str, token: str, client_id: str) -> OAuthToken:
        grant = self._sign_ins.grant_of(prefix, token, client_id)
        assert grant, "the handler has just loaded it"
        try:
            tokens = await self._sign_ins.exchange(grant, client_id)
        except Unauthenticated as error:
            raise TokenError("invalid_grant", error.message) from None
        return OAuthToken(
            access_token=tokens.access, expires_in=tokens.expires_in, refresh_token=tokens.refresh
        )


def _refusal(error: str, description: str, status: int) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)

"""Wraps the MCP SDK's `OAuthApp`. It imports the SDK, so import it only after `sdk.load`."""

import asyncio
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress

import httpx2
from mcp.client import oauth
from sqlalchemy import Connection

from gateway.audit.records import Record
from gateway.errors import GatewayError, InvalidInput
from gateway.protocol import as_object, canonical, decode
from gateway.registry.oauth.discovery import Network
from gateway.registry.oauth.failures import NotAuthorized
from gateway.registry.oauth.steps import Steps, challenge_of, secret_destination
from gateway.registry.oauth.store import TOKENS, VaultOAuthStore, token_owner_label
from gateway.registry.server import OAuthOptions
from gateway.upstream.failures import ServerFailure

_SESSION = "cedargate"  # A constant: `take_pending` checks who may finish an authorization.
_REVOKE_SECONDS = 5
_WRONG_CLIENT = ("invalid_client", "unauthorized_client")
# These replace the SDK's messages, which name its Python arguments.
_ADVICE = {
    "insecure_server_url": "OAuth needs HTTPS, or a loopback address, for the server and redirect",
    "resource_mismatch": "its metadata is for another resource; name one with --resource",
    "pkce_not_advertised": "its authorization server does not advertise PKCE with S256",
}


class OAuthClient:
    """Authorizes, refreshes and revokes for one server and one token owner."""

    def __init__(self, store: VaultOAuthStore, to_server: Network, to_issuer: Network) -> None:
        self._store = store
        self._definition = store.server.definition
        self._options = self._definition.oauth or OAuthOptions()
        self._network = to_issuer
        self._steps = Steps(self._options, to_server, to_issuer)

    async def start(
        self, redirect_uri: str, scopes: Sequence[str] | None
    ) -> tuple[oauth.AuthorizationRequest, str]:
        """Begin an authorization. Returns the request, and the issuer that it goes to."""
        self._steps.asked_scopes = scopes
        if not self._options.client_id:  # A path for each issuer, so none gets another's code.
            redirect_uri += "/{issuer_hash}"
        with self._translating_errors():
            issuer = (await (await self._user_auth(None)).discover()).authorization_server.issuer
            auth = await self._user_auth(issuer, redirect_uri)
            return await auth.start_authorization(session_id=_SESSION), issuer

    async def finish(self, issuer: str, callback_url: str) -> None:
        with self._translating_errors():
            auth = await self._user_auth(issuer)
            await auth.finish_authorization(callback_url, session_id=_SESSION)

    async def access_token(self, issuer: str, rejected: str | None, header: str) -> str:
        challenge = challenge_of(self._definition.destination, header) if rejected else None
        with self._translating_errors():
            try:
                auth = await self._user_auth(issuer)
                return await auth.get_access_token(rejected_token=rejected, challenge=challenge)
            except oauth.AuthorizationRequiredError as error:
                if rejected and error.reason == "no_refresh_token":
                    await self._mark_rejected(rejected, error)
                raise

    async def revoke(self, stored: str) -> bool:
        """Ask the authorization server to revoke tokens that are already deleted here."""
        state = oauth.StoredTokens.model_validate_json(stored)
        with suppress(oauth.OAuthError, GatewayError, TimeoutError):
            if state.tokens:
                context = oauth.StepContext(
                    server_url=self._definition.destination,
                    settings=await self._settings(state.tokens.authorization_server.issuer),
                    http_client_factory=self._network.client,
                )
                revoking = self._steps.revoke(context, state.tokens)
                return await asyncio.wait_for(revoking, _REVOKE_SECONDS)
        return False

    async def _mark_rejected(self, rejected: str, error: oauth.OAuthError) -> None:
        """Mark a rejected token that has no refresh token. The SDK marks only failed refreshes."""
        stored = await self._store.read(TOKENS)
        state = as_object(decode(stored.encode())) if stored else {}
        if as_object(state.get("tokens")).get("access_token") == rejected:
            failure = oauth.RefreshFailure(
                kind="authorization_required",
                message=str(error),
                reason=error.reason,
                first_failed_at=time.time(),
            )
            marked = canonical(state | {"failure": failure.model_dump()}).decode()
            await self._store.swap(TOKENS, stored, marked)

    async def _user_auth(
        self, issuer: str | None, redirect_uri: str | None = None
    ) -> oauth.UserAuth:
        url = self._definition.destination
        app = oauth.OAuthApp(
            "Cedargate",
            store=self._store,
            server_settings={url: await self._settings(issuer, redirect_uri)},
            steps=self._steps,
            http_client_factory=self._network.client,
        )
        return app.auth(url, user_id=token_owner_label(self._store.token_owner))

    async def _settings(
        self, issuer: str | None, redirect_uri: str | None = None
    ) -> oauth.ServerSettings:
        options, client = self._options, None
        if issuer and options.client_id:
            secret = await self._client_secret(issuer)
            client = oauth.RegisteredClient(
                issuer=issuer, client_id=options.client_id, client_secret=secret
            )
        return oauth.ServerSettings(
            client=client,
            resource=options.resource,
            redirect_uri=redirect_uri,
            allow_fixed_redirect_uri=client is not None,
            assume_pkce_support=bool(options.authorization_server),
        )

    async def _client_secret(self, issuer: str) -> str | None:
        name, storage = self._definition.secret_name("client_secret"), self._store.storage
        destination = secret_destination(issuer, self._options.authorization_server)

        def bind(connection: Connection) -> list[Record]:
            storage.vault.bind(connection, name, destination)
            return []

        if (secret := storage.vault.stored.current.get(name)) is None:
            return None
        if secret.destination is None:
            await storage.log.change(bind)
        return storage.vault.reveal(name, destination)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Raise the SDK's errors as ours, without a server's `description`: it may hold a token."""
        name = self._definition.name
        try:
            yield
        except oauth.AuthorizationRequiredError as error:
            raise NotAuthorized(name, str(error)) from None
        except oauth.PreRegistrationRequiredError:
            raise InvalidInput(
                f'the authorization server of "{name}" did not register a client; register one '
                f"there, and run: cedargate mcp edit {name} --client-id ID --callback-port PORT"
            ) from None
        except oauth.OAuthError as error:
            cause = _ADVICE.get(error.reason, str(error))
            if error.reason == "network_error" and isinstance(error.__cause__, httpx2.ConnectError):
                cause += f" ({error.__cause__})"
            if self._options.client_id and error.error_code in _WRONG_CLIENT:
                secret = self._definition.secret_name("client_secret")
                cause += f"; check --client-id, and run: cedargate secret set {secret}"
            if isinstance(error, oauth.AuthorizationFailedError):
                raise InvalidInput(f'server "{name}" was not authorized: {cause}') from None
            raise ServerFailure(name, f"could not be authorized: {cause}") from None

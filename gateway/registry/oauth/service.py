"""OAuth for registered servers.

A token owner is the user of a sandbox, who may have tokens of their own. The owner None stands for
the tokens of `mcp auth`, which are the fallback for everyone.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Literal

from sqlalchemy import Connection

from gateway import sdk
from gateway.errors import InvalidInput
from gateway.registry.drafts import Draft
from gateway.registry.oauth.bearer import StoredBearer
from gateway.registry.oauth.discovery import NO_ANSWER, Network
from gateway.registry.oauth.documents import ClientDocuments
from gateway.registry.oauth.options import check_params, check_scopes
from gateway.registry.oauth.store import (
    TOKENS,
    PendingAuthorization,
    Storage,
    VaultOAuthStore,
    store_pending,
    take_pending,
    token_owner_label,
)
from gateway.registry.server import Definition, OAuthOptions, Server
from gateway.secrets.vault import SecretUnusable
from gateway.upstream.target import Bearer

if TYPE_CHECKING:
    from gateway.registry.oauth.client import OAuthClient

AuthState = Literal["authorized", "unauthorized", "needs-refresh"]
CALLBACK_PATH = "/oauth/callback"
_LOOPBACK = "127.0.0.1"
_SDK = "mcp.client.oauth"


class OAuth:
    """Detects whether a server needs OAuth, runs authorizations, and supplies tokens."""

    def __init__(
        self,
        storage: Storage,
        network: Network | None = None,
        documents: ClientDocuments | None = None,
    ) -> None:
        self.documents = documents or ClientDocuments()
        self._storage = storage
        self._network = network or Network()

    async def detect(self, draft: Draft) -> None:
        """Set the draft's `oauth` if its server asks for it, and clear it if not."""
        definition, url = draft.definition, draft.definition.destination
        if any(name.lower() == "authorization" for name in definition.headers):
            draft.change(oauth=None)
            return
        options = definition.oauth or OAuthOptions()
        has_options = options != OAuthOptions()
        if has_options:
            await self._check_options(definition, options)
        if options.client_id or options.authorization_server:
            draft.change(lacks_oauth_metadata=False)
            return  # Trust the operator's flags: some servers send a 401 only at the first call.
        network = await self._network.towards_server(definition)
        try:
            challenge = await network.challenge(url)
        except NO_ANSWER:
            return  # The probe will report the failure.
        draft.change(lacks_oauth_metadata=False)
        if challenge is None:
            needed = has_options and await network.offers_metadata(url, None)
        elif not (needed := await network.offers_metadata(url, challenge)):
            needed = not definition.all_headers  # Its headers may be the credentials it wants.
            if needed:
                draft.change(lacks_oauth_metadata=True)
                draft.notes.append(
                    "the server wants credentials but offers no OAuth metadata; give a key with "
                    "--header, or, if it does use OAuth, give --oauth-authorization-server"
                )
        if has_options and not needed:
            draft.notes.append(
                "the server does not ask for OAuth, so its options were dropped; if it asks only "
                "at a call, give --client-id or --oauth-authorization-server with them"
            )
        draft.change(oauth=options if needed else None)

    def is_authorized(self, server: Server, token_owner: str | None = None) -> bool:
        """Whether the owner or `mcp auth` has usable tokens. Does no I/O."""
        return any(store.usable_tokens() for store in self._stores(server, token_owner))

    def has_own_tokens(self, server: Server, token_owner: str) -> bool:
        with suppress(SecretUnusable):
            return VaultOAuthStore(self._storage, server, token_owner).usable_tokens() is not None
        return False

    def state(self, server: Server) -> AuthState:
        """The state of the tokens of `mcp auth`."""
        if (tokens := VaultOAuthStore(self._storage, server, None).usable_tokens()) is None:
            return "unauthorized"
        return "needs-refresh" if tokens.is_expired else "authorized"

    def lacks_refresh_token(self, server: Server) -> bool:
        """Whether the access token of `mcp auth` expires, and cannot be renewed."""
        state = VaultOAuthStore(self._storage, server, None).usable_tokens()
        return bool(state and state.tokens.expires_at and not state.tokens.refresh_token)

    async def bearer(self, server: Server, token_owner: str | None) -> Bearer | None:
        """A source of the owner's tokens, which falls back to those of `mcp auth`."""
        return StoredBearer(self._stores(server, token_owner), self._client)

    async def begin(
        self,
        server: Server,
        username: str,
        port: int,
        scopes: Sequence[str] | None = None,
        host: str | None = None,
    ) -> str:
        """The URL to open for `mcp auth`. It redirects to this port on the browser's host."""
        check_scopes(scopes)
        redirect_uri = f"http://{host or _callback_host(server)}:{port}/callback"
        return await self._begin(server, None, username, redirect_uri, scopes)

    async def begin_at(self, server: Server, username: str, redirect_uri: str) -> str:
        """Like `begin`, for a console page that receives the redirect itself."""
        return await self._begin(server, None, username, redirect_uri, None)

    async def begin_for(self, server: Server, token_owner: str, gateway_url: str) -> str:
        """The URL to open for a user's own tokens. It redirects to the gateway."""
        if server.definition.shared:
            problem = f'server "{server.name}" is shared, so it takes no per-user tokens'
            raise InvalidInput(f"{problem}; run: cedargate mcp auth {server.name}")
        base = gateway_url.replace(f"http://{_LOOPBACK}:", f"http://{_callback_host(server)}:")
        redirect_uri = base.rstrip("/") + CALLBACK_PATH
        return await self._begin(server, token_owner, token_owner, redirect_uri, None)

    async def finish(
        self, callback_url: str, begun_by: tuple[str, str] | None = None
    ) -> PendingAuthorization:
        """Exchange the code for tokens. `begun_by` is the (server, username) given to `begin`."""
        pending, store = await take_pending(self._storage, callback_url, begun_by)
        await (await self._client(store)).finish(pending.issuer, callback_url)
        return pending

    async def remove(self, server: Server, username: str) -> tuple[bool, bool]:
        """Delete the tokens of `mcp auth`. Returns whether there were any, and were revoked."""
        store = VaultOAuthStore(self._storage, server, None)
        stored = await store.read(TOKENS)
        removed = await store.clear(username)
        return removed, stored is not None and await (await self._client(store)).revoke(stored)

    def forget(self, connection: Connection, server: Server) -> None:
        """Delete every token of a server that is being removed."""
        self._storage.delete(connection, lambda parts: parts[0] == server.id)

    def forget_token_owner(self, connection: Connection, token_owner: str) -> None:
        """Delete an owner's tokens for every server, in a change that its caller records."""
        label = token_owner_label(token_owner)
        self._storage.delete(connection, lambda parts: parts[1] == label)

    async def _begin(
        self,
        server: Server,
        token_owner: str | None,
        username: str,
        redirect_uri: str,
        scopes: Sequence[str] | None,
    ) -> str:
        if server.definition.oauth is None:
            raise InvalidInput(
                f'server "{server.name}" does not use OAuth; if it should, remove any '
                "Authorization header, and give --client-id or --oauth-authorization-server to "
                "`mcp edit`"
            )
        store = VaultOAuthStore(self._storage, server, token_owner)
        request, issuer = await (await self._client(store)).start(redirect_uri, scopes)
        await store_pending(store, request.state, username, issuer)
        return request.url

    def _stores(self, server: Server, token_owner: str | None) -> list[VaultOAuthStore]:
        owners = [None] if token_owner is None or server.definition.shared else [token_owner, None]
        return [VaultOAuthStore(self._storage, server, one) for one in owners]

    async def _client(self, store: VaultOAuthStore) -> "OAuthClient":
        await sdk.load(_SDK)
        from gateway.registry.oauth.client import OAuthClient

        definition = store.server.definition
        to_server = await self._network.towards_server(definition)
        to_issuer = await self._network.towards_issuer(definition)
        return OAuthClient(store, to_server, to_issuer, self.documents)

    async def _check_options(self, definition: Definition, options: OAuthOptions) -> None:
        check_scopes(options.scopes)
        check_params(options.params)
        await sdk.load(_SDK)
        from mcp.client.oauth import ServerSettings

        from gateway.registry.oauth import metadata

        try:
            ServerSettings(resource=options.resource)
        except ValueError:
            problem = "the resource must be a URI with no credentials, fragment or dot segments"
            raise InvalidInput(problem, field="resource") from None
        if options.authorization_server:
            network = await self._network.towards_issuer(definition)
            given = await metadata.given_metadata(network, options.authorization_server)
            await metadata.require_public(network, given)


def _callback_host(server: Server) -> str:
    return (server.definition.oauth or OAuthOptions()).callback_host or _LOOPBACK

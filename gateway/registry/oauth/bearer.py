"""Gives each request to a server its access token."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from gateway.registry.oauth.failures import NotAuthorized
from gateway.registry.oauth.store import VaultOAuthStore

if TYPE_CHECKING:
    from gateway.registry.oauth.client import OAuthClient


class StoredBearer:
    """Supplies the first usable token of its stores, read anew for each request."""

    def __init__(
        self,
        stores: Sequence[VaultOAuthStore],
        client_for: Callable[[VaultOAuthStore], Awaitable["OAuthClient"]],
    ) -> None:
        self._stores = stores
        self._client_for = client_for

    async def token(self) -> str:
        return await self._choose(None, "")

    async def replace(self, rejected: str, challenge: str) -> str:
        return await self._choose(rejected, challenge)

    async def _choose(self, rejected: str | None, challenge: str) -> str:
        refusal = None
        for store in self._stores:
            if (state := store.usable_tokens()) is None:
                continue
            if not state.may_need_refresh and state.tokens.access_token != rejected:
                return state.tokens.access_token
            try:
                client = await self._client_for(store)
                return await client.access_token(state.issuer, rejected, challenge)
            except NotAuthorized as error:
                refusal = error
        raise refusal or NotAuthorized(self._stores[0].server.name)

"""Gives each request to a server its access token."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING

from gateway.registry.oauth.failures import NotAuthorized
from gateway.registry.oauth.store import VaultOAuthStore

if TYPE_CHECKING:
    from gateway.registry.oauth.client import OAuthClient


class StoredBearer:
    """Chooses at each request, so an open connection follows every change of tokens."""

    def __init__(
        self,
        shelves: Sequence[VaultOAuthStore],
        client_for: Callable[[VaultOAuthStore], Awaitable["OAuthClient"]],
    ) -> None:
        self._shelves = shelves
        self._client_for = client_for

    async def token(self) -> str:
        return await self._choose(None, "")

    async def replace(self, rejected: str, challenge: str) -> str:
        return await self._choose(rejected, challenge)

    async def _choose(self, rejected: str | None, challenge: str) -> str:
        refusal = None
        for shelf in self._shelves:
            if (grant := shelf.grant()) is None:
                continue
            if not grant.may_need_refresh and grant.tokens.access_token != rejected:
                return grant.tokens.access_token
            try:
                client = await self._client_for(shelf)
                return await client.access_token(grant.issuer, rejected, challenge)
            except NotAuthorized as error:
                refusal = error
        raise refusal or NotAuthorized(self._shelves[0].server.name)

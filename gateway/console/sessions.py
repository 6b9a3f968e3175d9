"""Who is signed in. A session is a sealed cookie, so it works on any replica."""

import secrets
from datetime import timedelta

import msgspec

from gateway import clock
from gateway.keys import Keys
from gateway.operators.identities import Identities
from gateway.operators.permissions import Operator, Role
from gateway.store.once import OnceOnly

SESSION = "console session"
LINK = "console link"

_TOKEN_SESSION = timedelta(hours=8)
# Nothing tells us when the provider takes a group away, so its word is trusted for less long.
_OIDC_SESSION = timedelta(hours=1)
_LINK = timedelta(minutes=5)


class SessionClaims(msgspec.Struct, frozen=True):
    name: str
    roles: tuple[Role, ...]
    teams: tuple[str, ...]
    token_hash: str | None  # The session ends when this token does.
    expires_at: str
    nonce: str


class ConsoleSessions:
    def __init__(self, identities: Identities, keys: Keys, once: OnceOnly) -> None:
        self._identities = identities
        self._keys = keys
        self._once = once

    def issue(self, operator: Operator, purpose: str) -> str:
        token = self._identities.tokens.all.get(operator.name)
        lifetime = _LINK if purpose == LINK else _TOKEN_SESSION if token else _OIDC_SESSION
        ticket = SessionClaims(
            operator.name,
            operator.roles,
            operator.teams,
            token.token_hash if token else None,
            clock.timestamp(clock.now() + lifetime),
            secrets.token_hex(16),
        )
        return self._keys.state.seal(msgspec.json.encode(ticket), purpose)

    async def open(self, sealed: str, purpose: str) -> tuple[SessionClaims, Operator] | None:
        if (plain := self._keys.state.open(sealed, purpose)) is None:
            return None
        ticket = msgspec.json.decode(plain, type=SessionClaims)
        operator = self._holder(ticket)
        is_over = ticket.expires_at <= clock.timestamp() or await self._once.is_spent(ticket.nonce)
        return None if is_over or operator is None else (ticket, operator)

    async def end(self, ticket: SessionClaims) -> bool:
        """False if it had ended already."""
        return await self._once.spend(ticket.nonce, ticket.expires_at)

    def csrf_token(self, ticket: SessionClaims) -> str:
        return self._keys.digest(f"csrf\n{ticket.nonce}".encode())

    def _holder(self, ticket: SessionClaims) -> Operator | None:
        if ticket.token_hash:
            return self._identities.tokens.holder_of(ticket.token_hash)
        if self._identities.oidc is None or self._identities.tokens.is_taken(ticket.name):
            return None
        return Operator(ticket.name, ticket.roles, ticket.teams)

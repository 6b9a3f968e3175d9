"""Console sessions. A session is an encrypted cookie, so it works on any replica."""

import secrets
from datetime import timedelta

import msgspec

from gateway import clock
from gateway.keys import Keys
from gateway.operators.identities import Identities
from gateway.operators.permissions import Operator, Role
from gateway.store.once import OnceOnly

# The two values of `purpose`. A value that was issued for one does not open as the other.
SESSION = "console session"
LINK = "console link"

TOKEN_LIFETIME = timedelta(hours=8)
# The provider does not tell us when a user leaves a group, so these sessions are shorter.
_OIDC_LIFETIME = timedelta(hours=1)
_LINK_LIFETIME = timedelta(minutes=5)


class SessionClaims(msgspec.Struct, frozen=True):
    """The contents of a session cookie or a one-time sign-in link."""

    name: str
    roles: tuple[Role, ...]
    teams: tuple[str, ...]
    token_hash: str | None  # The session ends when this token expires or is removed.
    expires_at: str
    nonce: str


class ConsoleSessions:
    """Issues, validates and revokes session cookies and one-time sign-in links."""

    def __init__(self, identities: Identities, keys: Keys, once: OnceOnly) -> None:
        self._identities = identities
        self._keys = keys
        self._once = once

    def issue(self, operator: Operator, purpose: str) -> str:
        token = self._identities.tokens.all.get(operator.name)
        session_lifetime = TOKEN_LIFETIME if token else _OIDC_LIFETIME
        lifetime = _LINK_LIFETIME if purpose == LINK else session_lifetime
        claims = SessionClaims(
            operator.name,
            operator.roles,
            operator.teams,
            token.token_hash if token else None,
            clock.timestamp(clock.now() + lifetime),
            secrets.token_hex(16),
        )
        return self._keys.state.seal(msgspec.json.encode(claims), purpose)

    async def open(self, sealed: str, purpose: str) -> tuple[SessionClaims, Operator] | None:
        """The claims and their operator, or None if the value is invalid, expired or revoked."""
        if (plain := self._keys.state.open(sealed, purpose)) is None:
            return None
        claims = msgspec.json.decode(plain, type=SessionClaims)
        operator = self._operator_of(claims)
        if claims.expires_at <= clock.timestamp() or await self._once.is_spent(claims.nonce):
            return None
        return None if operator is None else (claims, operator)

    async def end(self, claims: SessionClaims) -> bool:
        """Revoke a session or use up a link. Returns False if it had already ended."""
        return await self._once.spend(claims.nonce, claims.expires_at)

    def csrf_token(self, claims: SessionClaims) -> str:
        return self._keys.digest(f"csrf\n{claims.nonce}".encode())

    def _operator_of(self, claims: SessionClaims) -> Operator | None:
        if claims.token_hash:
            return self._identities.tokens.operator_for(claims.token_hash)
        if self._identities.oidc is None or self._identities.tokens.is_taken(claims.name):
            return None
        return Operator(claims.name, claims.roles, claims.teams)

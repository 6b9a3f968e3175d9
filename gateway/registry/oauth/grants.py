"""Reads the SDK's `StoredTokens` without the SDK, which is too slow to import for a status."""

import time

import msgspec
from msgspec import Struct

_REFRESH_MARGIN_SECONDS = 30  # The SDK refreshes no earlier than this before expiry.


class _Issuer(Struct, frozen=True):
    issuer: str


class _Tokens(Struct, frozen=True):
    access_token: str
    authorization_server: _Issuer
    refresh_token: str | None = None
    expires_at: float | None = None
    scopes: tuple[str, ...] = ()


class _Failure(Struct, frozen=True):
    kind: str


class Grant(Struct, frozen=True):
    tokens: _Tokens
    failure: _Failure | None = None

    @property
    def issuer(self) -> str:
        return self.tokens.authorization_server.issuer

    @property
    def is_expired(self) -> bool:
        return self._expires_within(0)

    @property
    def may_need_refresh(self) -> bool:
        return self._expires_within(_REFRESH_MARGIN_SECONDS)

    @property
    def is_alive(self) -> bool:
        if self.failure and self.failure.kind == "authorization_required":
            return False
        return bool(self.tokens.refresh_token) or not self.is_expired

    def _expires_within(self, seconds: float) -> bool:
        expires_at = self.tokens.expires_at
        return expires_at is not None and time.time() + seconds >= expires_at


def parse_grant(stored: str | None) -> Grant | None:
    try:
        return msgspec.json.decode(stored, type=Grant) if stored else None
    except msgspec.ValidationError:  # The SDK also stores a state that has no tokens.
        return None

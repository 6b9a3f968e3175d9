"""Reads the SDK's `StoredTokens` without the SDK, which is too slow to import for a status.

One holder's OAuth records for one server, kept in the vault. This is the SDK's `OAuthStore`.

An authorization that has begun. Its `state` finds it, and works once.
"""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING
from urllib.parse import parse_qs

import msgspec
from msgspec import Struct, structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import InvalidInput
from gateway.protocol import canonical
from gateway.registry.server import OAuthOptions, Server
from gateway.secrets.vault import Secret, SecretUnusable, Vault
from gateway.store.database import Database
from gateway.store.documents import Documents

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


if TYPE_CHECKING:
    from mcp.client.oauth import StoreKey

TOKENS = "tokens"
# An agent can begin authorizations without end. Each takes two records, and the oldest give way.
_MAX_PASSING_RECORDS = 32


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def token_owner_label(token_owner: str | None) -> str:
    return "all" if token_owner is None else digest(token_owner)


@dataclass(frozen=True)
class Storage:
    """Records are named `oauth:SERVER_ID:HOLDER:WHAT`, and hold their expiry on a first line."""

    vault: Vault
    servers: Documents[Server]
    database: Database
    log: AuditLog

    def unexpired(self, name: str, secret: Secret | None) -> str | None:
        if secret is None:
            return None
        expires_at, _, value = self.vault.open(name, secret).partition("\n")
        return value if time.time() < float(expires_at) else None

    def delete(self, connection: Connection, matches: Callable[[list[str]], bool]) -> list[str]:
        """`matches` is given a record's server id, holder and kind."""
        stored = self.vault.stored.all(connection).items()
        names = [n for n, one in stored if one.kind == "oauth" and matches(n.split(":")[1:])]
        for name in names:
            self.vault.stored.delete(connection, name)
        return names

    def sweep(self, connection: Connection, prefix: str) -> None:
        """Delete all that has expired, and what is too much under `prefix`."""
        own = []
        for name, seen in self.vault.stored.current.items():
            if seen.kind != "oauth" or name.endswith(f":{TOKENS}"):
                continue
            with suppress(SecretUnusable):
                secret = self.vault.stored.get(connection, name)
                if secret and self.unexpired(name, secret) is None:
                    self.vault.stored.delete(connection, name)
                elif secret and name.startswith(prefix):
                    own.append((secret.updated_at, name))
        for _, name in sorted(own)[:-_MAX_PASSING_RECORDS]:
            self.vault.stored.delete(connection, name)


class VaultOAuthStore:
    def __init__(
        self, storage: Storage, server: Server, token_owner: str | None, granter: str | None = None
    ) -> None:
        """New tokens are recorded as a grant by `granter`. Without one they are a refresh."""
        self.storage = storage
        self.server = server
        self.token_owner = token_owner
        self._granter = granter
        self._prefix = f"oauth:{server.id}:{token_owner_label(token_owner)}:"
        self._destination = _destination(server)
        self._parsed: tuple[Secret | None, Grant | None] = None, None

    def grant(self) -> Grant | None:
        """The tokens as they are in memory, unless they are known to be of no use."""
        name = self._prefix + TOKENS
        secret = self.storage.vault.stored.current.get(name)
        if secret is not self._parsed[0]:
            self._parsed = secret, parse_grant(self._value(name, secret))
        grant = self._parsed[1]
        return grant if grant and grant.is_alive else None

    async def get(self, key: "StoreKey", /) -> str | None:
        return await self.read(_label(key))

    async def compare_and_set(
        self, key: "StoreKey", expected: str | None, value: str | None, ttl: int | None, /
    ) -> bool:
        return await self.swap(_label(key), expected, value, ttl)

    async def read(self, label: str) -> str | None:
        name, stored = self._prefix + label, self.storage.vault.stored
        return self._value(name, await self.storage.database.read(lambda c: stored.get(c, name)))

    async def swap(
        self, label: str, expected: str | None, value: str | None, ttl: int | None = None
    ) -> bool:
        name, vault, swapped = self._prefix + label, self.storage.vault, False

        def change(connection: Connection) -> list[Record]:
            nonlocal swapped
            if self._value(name, vault.stored.get(connection, name)) != expected:
                return []
            swapped = True
            self.storage.sweep(connection, self._prefix)
            server = self.storage.servers.get(connection, self.server.name)
            if value is None or server is None or server.id != self.server.id:
                vault.stored.delete(connection, name)  # A removed server leaves nothing behind.
                return []
            expires_at = time.time() + (float("inf") if ttl is None else ttl)
            vault.put(connection, name, f"{expires_at}\n{value}", "oauth", self._destination)
            if label == TOKENS and self._granter is not None:
                old, new = parse_grant(expected), parse_grant(value)
                if new and (old is None or old.tokens != new.tokens):
                    return self._changed(connection, "granted", self._granter, new.tokens.scopes)
            return []

        # Changes take turns across processes, so the row cannot change between read and write.
        await self.storage.log.change(change)
        return swapped

    async def clear(self, username: str) -> bool:
        """Delete the tokens and unfinished authorizations. Says whether there were tokens."""
        own, had_tokens = [self.server.id, token_owner_label(self.token_owner)], False

        def change(connection: Connection) -> list[Record]:
            nonlocal had_tokens
            deleted = self.storage.delete(connection, lambda parts: parts[:2] == own)
            had_tokens = self._prefix + TOKENS in deleted
            return self._changed(connection, "removed", username) if had_tokens else []

        await self.storage.log.change(change)
        return had_tokens

    def _value(self, name: str, secret: Secret | None) -> str | None:
        if secret is None or secret.destination != self._destination:
            return None
        return self.storage.unexpired(name, secret)

    def _changed(
        self, connection: Connection, change: str, username: str, scopes: Sequence[str] = ()
    ) -> list[Record]:
        name, servers = self.server.name, self.storage.servers
        if self.token_owner is None and (server := servers.get(connection, name)):
            # Open streams and sessions belong to the old tokens, so they are outdated.
            changes = server.credential_changes + 1
            servers.put(connection, name, structs.replace(server, credential_changes=changes))
        shown = [scope[:128] for scope in scopes[:100]]
        details = {"change": change, "server": name, "holder": self.token_owner, "scopes": shown}
        return [records.management("oauth_change", username, name, **details)]


def _label(key: "StoreKey") -> str:
    return TOKENS if key.kind == TOKENS else f"{key.kind}:{digest(str(key))}"


def _destination(server: Server) -> str:
    """Tokens are good for one URL, client, authorization server and resource."""
    options = server.definition.oauth or OAuthOptions()
    chosen = canonical([options.client_id, options.authorization_server, options.resource])
    return f"{server.definition.url} {digest(chosen.decode())}"


_LIFETIME_SECONDS = 30 * 60


class PendingAuthorization(Struct, frozen=True):
    server: str
    holder: str | None  # The token owner, under the name that it is stored by.
    username: str
    issuer: str


async def store_pending(shelf: VaultOAuthStore, state: str, username: str, issuer: str) -> None:
    ticket = msgspec.json.encode(
        PendingAuthorization(shelf.server.name, shelf.token_owner, username, issuer)
    )
    await shelf.swap(f"ticket:{digest(state)}", None, ticket.decode(), _LIFETIME_SECONDS)


async def take_pending(
    storage: Storage, callback_url: str, begun_by: tuple[str, str] | None
) -> tuple[PendingAuthorization, VaultOAuthStore]:
    """`begun_by` is the server and operator of `mcp auth`. None takes only a holder's ticket."""
    state = parse_qs(callback_url.partition("?")[2].partition("#")[0]).get("state", [""])[0]
    label = f"ticket:{digest(state)}"
    for name, secret in storage.vault.stored.current.items():
        if secret.kind != "oauth" or not name.endswith(label):
            continue
        if (text := storage.unexpired(name, secret)) is None:
            break
        ticket = msgspec.json.decode(text, type=PendingAuthorization)
        server = storage.servers.current.get(ticket.server)
        owner = (ticket.server, ticket.username) if ticket.holder is None else None
        if server and server.definition.oauth and owner == begun_by:
            shelf = VaultOAuthStore(storage, server, ticket.holder, granter=ticket.username)
            if await shelf.swap(label, text, None):  # Fails too if the server's URL has changed.
                return ticket, shelf
    raise InvalidInput("this authorization is unknown, expired or already used; begin another")

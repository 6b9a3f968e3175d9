"""One holder's OAuth records for one server, kept in the vault. This is the SDK's `OAuthStore`."""

import hashlib
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.protocol import canonical
from gateway.registry.oauth.grants import Grant, parse_grant
from gateway.registry.server import OAuthOptions, Server
from gateway.secrets.vault import Secret, SecretUnusable, Vault
from gateway.store.database import Database
from gateway.store.documents import Documents

if TYPE_CHECKING:
    from mcp.client.oauth import StoreKey

TOKENS = "tokens"
# An agent can begin authorizations without end. Each takes two records, and the oldest give way.
_MAX_PASSING_RECORDS = 32


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:32]


def holder_label(holder: str | None) -> str:
    return "all" if holder is None else digest(holder)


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


class Shelf:
    def __init__(
        self, storage: Storage, server: Server, holder: str | None, granter: str | None = None
    ) -> None:
        """New tokens are recorded as a grant by `granter`. Without one they are a refresh."""
        self.storage = storage
        self.server = server
        self.holder = holder
        self._granter = granter
        self._prefix = f"oauth:{server.id}:{holder_label(holder)}:"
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
        own, had_tokens = [self.server.id, holder_label(self.holder)], False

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
        if self.holder is None and (server := servers.get(connection, name)):
            # Open streams and sessions belong to the old tokens, so they are outdated.
            changes = server.credential_changes + 1
            servers.put(connection, name, structs.replace(server, credential_changes=changes))
        shown = [scope[:128] for scope in scopes[:100]]
        details = {"change": change, "server": name, "holder": self.holder, "scopes": shown}
        return [records.management("oauth_change", username, name, **details)]


def _label(key: "StoreKey") -> str:
    return TOKENS if key.kind == TOKENS else f"{key.kind}:{digest(str(key))}"


def _destination(server: Server) -> str:
    """Tokens are good for one URL, client, authorization server and resource."""
    options = server.definition.oauth or OAuthOptions()
    chosen = canonical([options.client_id, options.authorization_server, options.resource])
    return f"{server.definition.url} {digest(chosen.decode())}"

"""Sets, lists and removes servers' secrets. It never returns a value."""

import hmac
import re
from collections.abc import Collection, Mapping
from contextlib import suppress

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import InvalidInput, NotFound, did_you_mean
from gateway.registry import placeholders
from gateway.registry.drafts import Draft
from gateway.registry.listings import ListingRefresher
from gateway.registry.server import Definition, Server, require_unchanged, stored_server
from gateway.registry.targets import address_values, fill_values
from gateway.secrets.vault import Kind, Secret, SecretUnusable, Vault
from gateway.store.documents import Documents
from gateway.text import check_name

_SECRET_NAME = re.compile(rf"mcp:([^:]+):{placeholders.NAME}")


def server_of_secret(name: str) -> str:
    if (match := _SECRET_NAME.fullmatch(name)) is None:
        problem = "a secret's name must be like mcp:SERVER:x, which ${x} stands for in SERVER"
        raise InvalidInput(problem, field="name")
    return check_name("server", match[1])


class SecretsNeeded(InvalidInput):
    """An edit gives a server a new destination, and does not give these of its secrets again."""

    def __init__(self, definition: Definition, names: Collection[str]) -> None:
        typed = definition.typed_secrets()
        # The headers or variables that hold typed text, and the short names of the other secrets.
        self.typed = list(dict.fromkeys(typed[name] for name in names if name in typed))
        self.named = [name.rpartition(":")[2] for name in names if name not in typed]
        wanted = ", ".join([*self.typed, *(f"${{{name}}}" for name in self.named)])
        super().__init__(
            "nothing was saved, because stored values do not follow a server to another URL, "
            f"command or folder; give these again: {wanted}"
        )


class Credentials:
    """Operators' changes to secrets, each stored together with its audit record."""

    def __init__(
        self, vault: Vault, servers: Documents[Server], refresher: ListingRefresher, log: AuditLog
    ) -> None:
        self._vault = vault
        self._servers = servers
        self._refresher = refresher
        self._log = log

    @property
    def secrets(self) -> dict[str, Secret]:
        stored = self._vault.stored.current.items()
        return {name: one for name, one in stored if one.kind in ("named", "literal")}

    def presence(self, server: Server) -> dict[str, bool]:
        """Each secret that the server uses, by its short name, and whether it is usable."""
        definition, unusable = server.definition, self.unusable(server.definition)
        present = {name: name not in unusable for name in definition.secret_names()}
        if definition.oauth and definition.oauth.client_id:
            name = definition.secret_name("client_secret")
            present[name] = name in self.secrets
        return {name.rpartition(":")[2]: is_present for name, is_present in present.items()}

    def named_for(self, definition: Definition) -> list[str]:
        """The stored secrets that stay when this server is removed."""
        typed = definition.typed_secrets()
        return [
            name
            for name, secret in self.secrets.items()
            if secret.kind == "named"
            and name not in typed
            and server_of_secret(name) == definition.name
        ]

    def unusable(self, definition: Definition) -> dict[str, SecretUnusable]:
        """By name, each of its secrets that is missing, unreadable or bound elsewhere."""
        stored, found = self._vault.stored.current, {}
        for name in definition.secret_names():
            try:
                self._vault.usable(name, stored.get(name), definition.destination)
            except SecretUnusable as problem:
                found[name] = problem
        return found

    def left_behind(self, before: Definition, draft: Draft) -> list[str]:
        """The secrets that the server can use now, and could not after this edit."""
        usable = {*before.secret_names()} - self.unusable(before).keys() - draft.literals.keys()
        return [name for name in self.unusable(draft.definition) if name in usable]

    def holds_literals(self, draft: Draft) -> bool:
        """Whether each of the draft's typed values is sealed already, for its destination."""
        destination = draft.definition.destination
        with suppress(SecretUnusable):
            return all(
                hmac.compare_digest(self._vault.reveal(name, destination).encode(), text.encode())
                for name, text in draft.literals.items()
            )
        return False

    async def set(self, name: str, value: str, username: str, seen: Server | None = None) -> None:
        """With `seen`, only if the server is still that one, since that is where the value goes."""
        server_name = server_of_secret(name)

        def store(connection: Connection) -> list[Record]:
            if seen:
                stored = stored_server(self._servers, connection, server_name)
                require_unchanged(stored, seen.id, seen.revision)
            server, destination = self._invalidate_connections(connection, server_name), None
            if server and name in server.definition.secret_names():
                _check_values(server.definition, {name: value})
                destination = server.definition.destination
            self._vault.put(connection, name, value, "named", destination)
            return [_change_record("set", name, username)]

        await self._log.change(store)
        await self._refresher.refresh(server_name, username)

    async def remove(self, name: str, username: str) -> None:
        server_name = server_of_secret(name)

        def delete(connection: Connection) -> list[Record]:
            if self._vault.stored.get(connection, name) is None:
                advice = did_you_mean(name, self.secrets) or "; `cedargate secret ls` lists them"
                raise NotFound(f"there is no secret {name}{advice}")
            self._vault.stored.delete(connection, name)
            self._invalidate_connections(connection, server_name)
            return [_change_record("removed", name, username)]

        await self._log.change(delete)

    async def rotate_key(self, username: str, *, discard_unreadable: bool) -> dict[str, int | bool]:
        """The key file holds both keys until everything is resealed, so a crash loses nothing."""
        keyring, key_id = self._vault.keyring, ""
        counts: dict[str, int | bool] = {}

        def reseal(connection: Connection) -> list[Record]:
            nonlocal key_id
            if not discard_unreadable:
                for name, secret in self._vault.stored.all(connection).items():
                    self._vault.open(name, secret)
            key_id = keyring.begin_rotation()
            counts["resealed"], counts["discarded"] = self._vault.reseal_all(
                connection, discard_unreadable=discard_unreadable
            )
            return [records.management("key_rotation", username, "master", key="master", **counts)]

        def drop_old_keys(_: Connection) -> list[Record]:
            counts["old_key_removed"] = keyring.end_rotation(key_id)
            return []

        await self._log.change(reseal)
        await self._log.change(drop_old_keys)  # The write lock excludes other rotations.
        return counts

    def adopt(self, connection: Connection, draft: Draft) -> None:
        """Seal the draft's values, and bind all of its secrets to its destination."""
        definition, typed = draft.definition, draft.definition.typed_secrets()
        _check_values(definition, {name: draft.literals[name] for name in draft.set_by_name})
        self.drop_literals(connection, definition.name, but=definition.secret_names())
        for name, value in draft.literals.items():
            kind: Kind = "literal" if name in typed else "named"
            self._vault.put(connection, name, value, kind, definition.destination)
        for name in definition.secret_names():
            self._vault.bind(connection, name, definition.destination)

    def drop_literals(self, connection: Connection, server: str, but: Collection[str] = ()) -> None:
        """Delete the values of a server's headers and variables, also those that `set` replaced.

        Call this while the server is still stored as it was.
        """
        stored = self._servers.get(connection, server)
        typed = stored.definition.typed_secrets() if stored else {}
        for name, secret in self._vault.stored.all(connection).items():
            is_literal = secret.kind == "literal" and server_of_secret(name) == server
            if (is_literal or name in typed) and name not in but:
                self._vault.stored.delete(connection, name)

    def _invalidate_connections(self, connection: Connection, name: str) -> Server | None:
        """A secret is read when connecting, so a change makes the server's connections stale."""
        if server := self._servers.get(connection, name):
            changes = server.credential_changes + 1
            self._servers.put(connection, name, structs.replace(server, credential_changes=changes))
        return server


def secret_records(draft: Draft, username: str) -> list[Record]:
    """One for each secret that the draft sets by name, as `secret set` would write it."""
    return [_change_record("set", name, username) for name in draft.set_by_name]


def _check_values(definition: Definition, secrets: Mapping[str, str]) -> None:
    """Raise if one would break the header, variable or argument that it stands in."""
    if secrets:
        fill_values(definition, secrets, {})
        address_values(definition, secrets)


def _change_record(change: str, name: str, username: str) -> Record:
    server = server_of_secret(name)
    return records.management("secret_change", username, name, change=change, server=server)

"""Sets, lists and removes servers' secrets. It never returns a value."""

import hmac
import re
from collections.abc import Collection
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
from gateway.registry.server import Definition, Server
from gateway.registry.targets import address_values, fill_values
from gateway.secrets.vault import Secret, SecretUnusable, Vault
from gateway.store.documents import Documents
from gateway.text import check_name

_SECRET_NAME = re.compile(rf"mcp:([^:]+):{placeholders.NAME}")


def server_of_secret(name: str) -> str:
    if (match := _SECRET_NAME.fullmatch(name)) is None:
        problem = "a secret's name must be like mcp:SERVER:x, which ${x} stands for in SERVER"
        raise InvalidInput(problem, field="name")
    return check_name("server", match[1])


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

    def unusable(self, definition: Definition) -> dict[str, SecretUnusable]:
        """By name, each of its secrets that is missing, unreadable or bound elsewhere."""
        stored, found = self._vault.stored.current, {}
        for name in definition.secret_names():
            try:
                self._vault.usable(name, stored.get(name), definition.destination)
            except SecretUnusable as problem:
                found[name] = problem
        return found

    def holds_literals(self, draft: Draft) -> bool:
        """Whether each of the draft's typed values is sealed already, for its destination."""
        destination = draft.definition.destination
        with suppress(SecretUnusable):
            return all(
                hmac.compare_digest(self._vault.reveal(name, destination).encode(), text.encode())
                for name, text in draft.literals.items()
            )
        return False

    async def set(self, name: str, value: str, username: str) -> None:
        server_name = server_of_secret(name)

        def store(connection: Connection) -> list[Record]:
            server, destination = self._invalidate_connections(connection, server_name), None
            if server and name in server.definition.secret_names():
                fill_values(server.definition, {name: value}, {})
                address_values(server.definition, {name: value})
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
        """Seal the draft's typed values, and bind all of its secrets to its destination."""
        definition = draft.definition
        self.drop_literals(connection, definition.name, but=definition.secret_names())
        for name, value in draft.literals.items():
            self._vault.put(connection, name, value, "literal", definition.destination)
        for name in definition.secret_names():
            self._vault.bind(connection, name, definition.destination)

    def drop_literals(self, connection: Connection, server: str, but: Collection[str] = ()) -> None:
        for name, secret in self._vault.stored.all(connection).items():
            if secret.kind == "literal" and name not in but and server_of_secret(name) == server:
                self._vault.stored.delete(connection, name)

    def _invalidate_connections(self, connection: Connection, name: str) -> Server | None:
        """A secret is read when connecting, so a change makes the server's connections stale."""
        if server := self._servers.get(connection, name):
            changes = server.credential_changes + 1
            self._servers.put(connection, name, structs.replace(server, credential_changes=changes))
        return server


def _change_record(change: str, name: str, username: str) -> Record:
    server = server_of_secret(name)
    return records.management("secret_change", username, name, change=change, server=server)

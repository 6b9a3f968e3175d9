"""Stores sealed values. Each opens only under its own name, and for its own destination."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Literal

from msgspec import Struct, structs
from sqlalchemy import Connection

from gateway import clock
from gateway.errors import GatewayError
from gateway.secrets.keyring import Keyring
from gateway.secrets.masking import Masker
from gateway.store.documents import Documents

# named: set by `secret set`. literal: typed into a header or variable, and removed with it.
# oauth: tokens and client registrations, which no operator names. webhook: its URL or its key.
Kind = Literal["named", "literal", "oauth", "webhook"]
_TOKEN_FIELD = re.compile(r'"(?:access_token|refresh_token|client_secret)": ?"([^"]+)"')


class Secret(Struct, frozen=True, kw_only=True):
    """A sealed value as it is stored."""

    sealed: str
    key_id: str
    kind: Kind
    destination: str | None  # Where it may be sent. None until it is first used.
    updated_at: str


class SecretUnusable(GatewayError):
    """A secret is missing, cannot be opened, or is bound to another destination."""

    status = 409

    def __init__(self, problem: str, next_step: str) -> None:
        super().__init__(f"{problem}; run: {next_step}")
        self.problem = problem
        self.next_step = next_step


class Vault:
    """Seals and opens secrets with the master key."""

    def __init__(self, secrets: Documents[Secret], keyring: Keyring) -> None:
        self.stored = secrets
        self.keyring = keyring
        self._masked: Mapping[str, Secret] | None = None
        self._masker = Masker()

    def put(
        self, connection: Connection, name: str, value: str, kind: Kind, destination: str | None
    ) -> None:
        # A process with the wrong key must not seal what the others then cannot open.
        for other, secret in self.stored.current.items():
            if other != name and not self.is_readable(secret):
                raise self._wrong_key(other)
        self.stored.put(connection, name, self._sealed(name, value, kind, destination))

    def reveal(self, name: str, destination: str) -> str:
        return self.open(name, self.usable(name, self.stored.current.get(name), destination))

    def usable(self, name: str, secret: Secret | None, destination: str) -> Secret:
        """The secret, if it is there and may go to this destination. Raises SecretUnusable."""
        fix = f"cedargate secret set {name}"
        if secret is None:
            raise SecretUnusable(f"the secret {name} is not set", fix)
        if not self.is_readable(secret):
            raise self._wrong_key(name)
        if secret.destination not in (None, destination):
            raise SecretUnusable(
                f"the secret {name} is bound to another URL, command, folder or issuer", fix
            )
        return secret

    def bind(self, connection: Connection, name: str, destination: str) -> None:
        """Tie a secret that has not been used yet to this destination."""
        secret = self.stored.get(connection, name)
        if secret and secret.destination is None and self.is_readable(secret):
            bound = self._sealed(name, self.open(name, secret), secret.kind, destination)
            self.stored.put(connection, name, structs.replace(bound, updated_at=secret.updated_at))

    def open(self, name: str, secret: Secret) -> str:
        if (sealer := self.keyring.find(secret.key_id)) is None:
            raise self._wrong_key(name)
        if (plain := sealer.open(secret.sealed, _binding(name, secret.destination))) is None:
            problem = f"the secret {name} was changed in the database"
            raise SecretUnusable(problem, f"cedargate secret set {name}")
        return plain.decode()

    def is_readable(self, secret: Secret) -> bool:
        return self.keyring.find(secret.key_id) is not None

    def masker(self) -> Masker:
        """A masker for every stored secret that can be opened."""
        if self._masked is not self.stored.current:
            values = []
            for name, secret in self.stored.current.items():
                with suppress(SecretUnusable):
                    values += _secret_texts(self.open(name, secret), secret.kind)
            self._masked, self._masker = self.stored.current, Masker(values)
        return self._masker

    def reseal_all(self, connection: Connection, *, discard_unreadable: bool) -> tuple[int, int]:
        """Move every value to the current key. Returns how many were moved, and discarded."""
        stored = self.stored.all(connection)
        lost = [name for name, one in stored.items() if not self.is_readable(one)]
        for name, secret in stored.items():
            if name in lost and discard_unreadable:
                self.stored.delete(connection, name)
                continue
            moved = self._sealed(name, self.open(name, secret), secret.kind, secret.destination)
            self.stored.put(connection, name, structs.replace(moved, updated_at=secret.updated_at))
        return len(stored) - len(lost), len(lost)

    def _sealed(self, name: str, value: str, kind: Kind, destination: str | None) -> Secret:
        key_id, sealer = self.keyring.current()
        return Secret(
            sealed=sealer.seal(value.encode(), _binding(name, destination)),
            key_id=key_id,
            kind=kind,
            destination=destination,
            updated_at=clock.timestamp(),
        )

    def _wrong_key(self, name: str) -> SecretUnusable:
        return SecretUnusable(
            f"the master key is not the one that sealed {name}; restore master.key, or give up "
            "what it sealed",
            "cedargate secret rotate-key --discard-unreadable",
        )


def _binding(name: str, destination: str | None) -> str:
    return f"secret v1\n{name}\n{destination or ''}"


def _secret_texts(value: str, kind: Kind) -> list[str]:
    return _TOKEN_FIELD.findall(value) if kind == "oauth" else [value]

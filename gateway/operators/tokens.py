"""Operators' tokens. Only their hashes are stored."""

import hmac
from collections.abc import Mapping
from pathlib import Path

from msgspec import Struct
from sqlalchemy import Connection

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, NotFound, Unavailable, did_you_mean
from gateway.home import read_or_create
from gateway.keys import new_token, token_hash
from gateway.operators.permissions import Operator, Role
from gateway.revisions.service import SYSTEM_USER
from gateway.sandboxes.spec import expiry, ttl_seconds
from gateway.store.documents import Documents
from gateway.text import check_name

OWNER = "owner"
TOKEN_PREFIX = "cgo"


class OperatorToken(Struct, frozen=True, kw_only=True):
    """The stored form of an operator's token: its name, role and hash."""

    name: str
    role: Role
    token_hash: str
    created_at: str
    created_by: str = SYSTEM_USER
    expires_at: str | None = None

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= clock.timestamp()


class OperatorTokens:
    """Creates, looks up and removes operators' tokens, and records each change."""

    def __init__(self, stored: Documents[OperatorToken], log: AuditLog, owner_file: Path) -> None:
        self._stored = stored
        self._log = log
        self._owner_file = owner_file

    @property
    def all(self) -> Mapping[str, OperatorToken]:
        return self._stored.current

    def operator_for(self, wanted_hash: str) -> Operator | None:
        """The operator whose unexpired token has this hash."""
        for token in self.all.values():
            if hmac.compare_digest(token.token_hash, wanted_hash) and not token.is_expired:
                return Operator(token.name, (token.role,))
        return None

    def is_taken(self, name: str) -> bool:
        """Names must be unique, since they identify operators in the log and as sandbox owners."""
        return name.casefold() in (SYSTEM_USER, *map(str.casefold, self.all))

    async def create(
        self, name: str, role: Role, ttl: str | None, username: str
    ) -> tuple[OperatorToken, str]:
        token = new_token(TOKEN_PREFIX)
        new = OperatorToken(
            name=check_name("token", name),
            role=role,
            token_hash=token_hash(token),
            created_at=clock.timestamp(),
            created_by=username,
            expires_at=expiry(ttl_seconds(ttl)),
        )

        def store(connection: Connection) -> list[Record]:
            if self.is_taken(name) or self._stored.get(connection, name):
                raise Conflict(f'the name "{name}" is taken; choose another', field="name")
            self._stored.put(connection, name, new)
            return [_change_record("created", new, username)]

        await self._log.change(store)
        return new, token

    async def remove(self, name: str, username: str) -> None:
        if name == OWNER:
            advice = "to replace it, delete the file owner-token and restart the gateway"
            raise Conflict(f"the owner's token cannot be removed; {advice}")

        def delete(connection: Connection) -> list[Record]:
            if (stored := self._stored.get(connection, name)) is None:
                advice = did_you_mean(name, self.all) or "; `cedargate token ls` lists them"
                raise NotFound(f'there is no token "{name[:80]}"{advice}')
            self._stored.delete(connection, name)
            return [_change_record("removed", stored, username)]

        await self._log.change(delete)

    async def ensure_owner(self) -> None:
        """Store the token in the owner's file. Deleting that file therefore rotates the token."""
        token = read_owner_token(self._owner_file)
        if self.operator_for(token_hash(token)):
            return  # Write nothing, so that a gateway with a damaged log still starts.
        owner = OperatorToken(
            name=OWNER, role="admin", token_hash=token_hash(token), created_at=clock.timestamp()
        )

        def store(connection: Connection) -> list[Record]:
            stored = self._stored.get(connection, OWNER)
            if stored and stored.token_hash == owner.token_hash:
                return []
            self._stored.put(connection, OWNER, owner)
            return [_change_record("rotated" if stored else "created", owner, SYSTEM_USER)]

        await self._log.change(store)


def read_owner_token(path: Path) -> str:
    """Read the owner's token, creating the file with a new one if it is missing."""
    content = read_or_create(path, lambda: new_token(TOKEN_PREFIX).encode() + b"\n")
    token = content.decode("utf-8-sig", errors="replace").strip()
    if not token.startswith(f"{TOKEN_PREFIX}_"):
        raise Unavailable(f"{path} does not hold a token; delete it to have a new one made")
    return token


def _change_record(change: str, token: OperatorToken, username: str) -> Record:
    details = {"change": change, "role": token.role}
    if token.expires_at:
        details["expires_at"] = token.expires_at
    return records.management("operator_change", username, token.name, **details)

"""Leases, which make a sandbox's token lapse once the program that made the sandbox is gone."""

from datetime import timedelta

from msgspec import structs
from sqlalchemy import Connection

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Unauthenticated
from gateway.keys import new_token, token_hash
from gateway.sandboxes.contents import change_record
from gateway.sandboxes.sandbox import Lease, Sandbox
from gateway.sandboxes.spec import ttl_seconds
from gateway.store.documents import Documents

_UNKNOWN = "the token is not that of a lease, or its sandbox has expired or was removed"


def new_lease(duration: str | None) -> tuple[Lease | None, str | None]:
    """The lease, and the token that renews it."""
    if (seconds := ttl_seconds(duration, "lease")) is None:
        return None, None
    token = new_token("cgl")
    return Lease(token_hash(token), seconds, _end_after(seconds)), token


class Leases:
    """Renews the leases of sandboxes."""

    def __init__(self, sandboxes: Documents[Sandbox], log: AuditLog) -> None:
        self._sandboxes = sandboxes
        self._log = log

    async def renew(self, token: str) -> None:
        """A lapsed lease is resumed, since its holder may have slept or been cut off.

        Only that is recorded. A record of each renewal would bury the others.
        """
        wanted = token_hash(token)
        names = (name for name, one in self._sandboxes.current.items() if _lease(one, wanted))
        if (name := next(names, None)) is None:
            raise Unauthenticated(_UNKNOWN)

        def store(connection: Connection) -> list[Record]:
            stored = self._sandboxes.get(connection, name)
            if stored is None or (lease := _lease(stored, wanted)) is None:
                raise Unauthenticated(_UNKNOWN)
            lease = structs.replace(lease, ends_at=_end_after(lease.seconds))
            self._sandboxes.put(connection, name, structs.replace(stored, lease=lease))
            who = {"username": stored.created_by}
            return [change_record("lease_resumed", stored, who)] if stored.is_expired else []

        await self._log.change(store)


def _lease(sandbox: Sandbox, wanted_hash: str) -> Lease | None:
    """Its lease, if that has this token. No renewal helps a sandbox that is past its own expiry."""
    if sandbox.lease is None or sandbox.lease.token_hash != wanted_hash:
        return None
    return None if sandbox.expires_at and sandbox.expires_at <= clock.timestamp() else sandbox.lease


def _end_after(seconds: float) -> str:
    return clock.timestamp(clock.now() + timedelta(seconds=seconds))

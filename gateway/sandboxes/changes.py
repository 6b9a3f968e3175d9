"""Stores a change to a sandbox together with its record."""

from collections.abc import Callable
from typing import Any

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import NotFound
from gateway.protocol import Json
from gateway.sandboxes.sandbox import Sandbox
from gateway.store.documents import Documents


class Changes:
    def __init__(self, sandboxes: Documents[Sandbox], log: AuditLog) -> None:
        self._sandboxes = sandboxes
        self._log = log

    def stored(self, connection: Connection, sandbox: Sandbox) -> Sandbox:
        """This very sandbox. A later one of the same name may be someone else's."""
        stored = self._sandboxes.get(connection, sandbox.name)
        if stored is None or stored.id != sandbox.id:
            raise NotFound(f'sandbox "{sandbox.name}" was removed meanwhile')
        return stored

    async def update(
        self,
        sandbox: Sandbox,
        what: str,
        change: Callable[[Connection, Sandbox], Json],
        who: Json,
        **details: Any,
    ) -> Sandbox:
        """Store the fields that `change` gives. With none, nothing is stored or recorded."""

        def store(connection: Connection) -> list[Record]:
            nonlocal sandbox
            sandbox = self.stored(connection, sandbox)
            if not (fields := change(connection, sandbox)):
                return []
            sandbox = structs.replace(sandbox, **fields)
            self._sandboxes.put(connection, sandbox.name, sandbox)
            return [change_record(what, sandbox, who, **details)]

        await self._log.change(store)
        return sandbox


def change_record(change: str, sandbox: Sandbox, who: Json, **more: Any) -> Record:
    details = {"change": change, "mode": sandbox.mode, "servers": sandbox.servers, **more}
    if sandbox.expires_at:
        details["expires_at"] = sandbox.expires_at
    entry = records.management("sandbox_change", who["username"], sandbox.name, **details)
    return entry | sandbox.who | who

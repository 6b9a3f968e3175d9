"""Makes a backup while the gateway goes on serving."""

from collections.abc import AsyncIterator
from functools import partial

from sqlalchemy import Connection, Table, select

from gateway import __version__, clock
from gateway.audit import records
from gateway.audit.chain import Chain, Head
from gateway.audit.log import AuditLog
from gateway.backups.format import FORMAT, BackupSealer, key_check, stored_columns
from gateway.errors import Conflict, GatewayError
from gateway.keys import Keys
from gateway.protocol import Json, encode
from gateway.store import tables
from gateway.store.database import Database
from gateway.store.tables import audit_records

_PAGE = 1000
_seq = audit_records.c.seq


class Backups:
    """Streams backups."""

    def __init__(self, database: Database, chain: Chain, log: AuditLog, keys: Keys) -> None:
        self._database = database
        self._chain = chain
        self._log = log
        self._keys = keys

    async def begin(self, username: str) -> AsyncIterator[bytes]:
        """Records the backup before any of it is sent, so the backup holds its own record."""
        entry = records.management("backup", username, "gateway", change="made")
        await self._log.change(lambda _: [entry])  # Unlike `commit`, it works on a full disk.
        await self._log.checkpoint()
        sealer = BackupSealer(self._keys)
        head, state = await self._database.read(partial(self._state, sealer))
        return self._chunks(sealer, head, state)

    async def _chunks(
        self, sealer: BackupSealer, head: Head, state: list[bytes]
    ) -> AsyncIterator[bytes]:
        for chunk in state:
            yield chunk
        try:
            # Records never change, so pages need no shared transaction for a slow reader to hold.
            for first in range(head.pruned_seq + 1, head.seq + 1, _PAGE):
                yield await self._database.read(partial(self._page, sealer, head, first))
            yield encode(sealer.seal()) + b"\n"
        except GatewayError as error:  # The status line has been sent.
            yield encode({"error": error.message}) + b"\n"

    def _state(self, sealer: BackupSealer, connection: Connection) -> tuple[Head, list[bytes]]:
        """Everything but the audit records, read in one transaction."""
        head = self._chain.head(connection, lock=False)
        heading = {
            "cedargate_backup": FORMAT,
            "version": __version__,
            "schema": tables.SCHEMA_REVISION,
            "created_at": clock.timestamp(),
            "last_seq": head.seq,
            "key_check": key_check(self._keys),
        }
        chunks = [sealer.lines([heading])]
        for table in tables.metadata.sorted_tables:
            if table is not audit_records:
                rows = connection.execute(select(*stored_columns(table)))
                chunks.append(sealer.lines([_title(table), *map(tuple, rows)]))
        return head, [*chunks, sealer.lines([_title(audit_records)])]

    def _page(self, sealer: BackupSealer, head: Head, first: int, connection: Connection) -> bytes:
        if self._chain.head(connection, lock=False).pruned_seq >= first:
            raise Conflict("the log was pruned while the backup was made; make it again")
        wanted = _seq.between(first, min(first + _PAGE - 1, head.seq))
        query = select(*stored_columns(audit_records)).where(wanted).order_by(_seq)
        return sealer.lines(map(tuple, connection.execute(query)))


def _title(table: Table) -> Json:
    return {"table": str(table.name), "columns": [str(one.name) for one in stored_columns(table)]}

"""Records the rows that are refused, looks for more of them, and deletes them on request."""

import asyncio
import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from queue import SimpleQueue
from typing import Any

from sqlalchemy import Connection, Row, Table, delete, select

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Unavailable
from gateway.reporting.threads import read_apart
from gateway.revisions.service import SYSTEM_USER
from gateway.store import tables
from gateway.store.authentication import Authenticator, RefusedRow, has_key_of, key_of
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot, next_generation
from gateway.text import count_of, printable, quotable

logger = logging.getLogger(__name__)

_REPORT_SECONDS = 0.2
_CHECK_SECONDS = 60
_MAX_RECORDED_KEYS = 100
_PAGE = 1000
# Calls use the copies of these in memory. All other rows are checked whenever they are used.
_CHECKED_REGULARLY = (*tables.DOCUMENTS, tables.policy_events)


class RowChecks:
    """What operators and the audit log see of refused rows."""

    def __init__(
        self, authenticator: Authenticator, database: Database, snapshot: Snapshot, log: AuditLog
    ) -> None:
        self._authenticator = authenticator
        self._database = database
        self._snapshot = snapshot
        self._log = log
        self._unreported: SimpleQueue[RefusedRow] = SimpleQueue()
        authenticator.on_refusal(self._unreported.put)

    @property
    def known(self) -> list[RefusedRow]:
        """The rows that this process has refused so far."""
        return _shown(self._authenticator.refused.copy().values())

    async def check(self) -> list[RefusedRow]:
        """Check every row."""
        found = await read_apart(self._database, partial(self._find, tables.AUTHENTICATED))
        self.report()
        await self._snapshot.refresh()
        return _shown(found)

    async def repair(self, username: str) -> list[RefusedRow]:
        """Delete every refused row, and forget the missing ones. No row is ever trusted."""
        # This puts each refusal in the log before the repair. And calls wait for the repair, so
        # it reads only these tables.
        affected = {tables.metadata.tables[row.table] for row in await self.check()}
        found: list[RefusedRow] = []

        def remove(connection: Connection) -> list[Record]:
            found.extend(self._find(affected, connection, and_delete=True))
            if not found:
                return []
            with self._authenticator.changing_manifest(connection) as manifest:
                # A freeze that is refused still holds, and only `unfreeze` should lift it.
                for one in (row for row in found if row.table != tables.freezes.name):
                    manifest.discard(tables.metadata.tables[one.table], one.key)
                    self._authenticator.refused.pop((one.table, one.key), None)
            next_generation(connection)
            return _records("deleted", username, found)

        await self._log.change(remove)
        return _shown(found)

    def report(self) -> None:
        """Log and record the rows that were refused since the last time."""
        new = [self._unreported.get() for _ in range(self._unreported.qsize())]
        for entry in refusal_records(new):
            details, table = entry["row_change"], entry["resource_id"]
            keys = ", ".join(details["keys"])
            logger.error(
                "the database was changed outside the gateway: the table %s has %s%s; "
                "run `cedargate database check`",
                table,
                count_of(details["rows"][table], f"{details['reason']} row"),
                keys and f" ({keys})",
            )
            self._log.append_nowait(entry)

    async def keep_reporting(self) -> None:
        """Runs until cancelled."""
        while True:
            self.report()
            await asyncio.sleep(_REPORT_SECONDS)

    async def keep_checking(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            with suppress(Unavailable):  # The snapshot reports that.
                await self._database.read(partial(self._find, _CHECKED_REGULARLY))

    def _find(
        self, among: Collection[Table], connection: Connection, *, and_delete: bool = False
    ) -> list[RefusedRow]:
        authenticator, found = self._authenticator, []
        with authenticator.holding_manifest(connection) as manifest:
            for table in among:
                stored, refused = set(), []
                for page in _pages(connection, table):
                    accepted = set(authenticator.accepted(connection, table, page))
                    stored |= {key_of(table, row._asdict()) for row in page}
                    refused += [row._asdict() for row in page if row not in accepted]
                for row in refused if and_delete else ():
                    connection.execute(delete(table).where(has_key_of(table, row)))
                listed = set(manifest.of(table)) if table in tables.DOCUMENTS else set()
                if table is tables.policy_revisions and manifest.revision:
                    listed = {manifest.revision}
                for key in listed - stored:
                    authenticator.refuse(table, key, "missing")
                keys = {key_of(table, row) for row in refused} | (listed - stored)
                found += authenticator.keep_refused(table, keys)
        return found


def refusal_records(refused: Iterable[RefusedRow]) -> list[Record]:
    return _records("refused", SYSTEM_USER, refused)


def _records(change: str, username: str, rows: Iterable[RefusedRow]) -> list[Record]:
    """One for each table and reason, so that many rows cannot flood the log."""
    groups = defaultdict(list)
    for row in _shown(rows):
        groups[row.table, row.reason].append(row.key)
    return [
        records.management(
            "row_change",
            username,
            table,
            change=change,
            reason=reason,
            keys=keys[:_MAX_RECORDED_KEYS],
            rows={table: len(keys)},
        )
        for (table, reason), keys in groups.items()
    ]


def _shown(rows: Iterable[RefusedRow]) -> list[RefusedRow]:
    """A forged row's key is the forger's own text."""
    shown = (replace(row, key=printable(quotable(row.key, 256))) for row in rows)
    return sorted(shown, key=lambda row: (row.table, row.key))


def _pages(connection: Connection, table: Table) -> Iterator[Sequence[Row[Any]]]:
    with connection.execute(select(table).execution_options(yield_per=_PAGE)) as rows:
        yield from rows.partitions()

"""What the admin API and web pages call to read the log.

What is quick in Python runs in threads that calls do not use, and the rest in child processes.
"""

import threading
from dataclasses import replace

from gateway.audit import queries
from gateway.audit.chain import HeadTampered
from gateway.audit.integrity import LogIntegrity
from gateway.audit.log import AuditLog
from gateway.audit.queries import Filters
from gateway.audit.reading import UNREADABLE, Row
from gateway.protocol import encode
from gateway.reporting import exports, jobs, paging
from gateway.reporting.details import RecordDetails
from gateway.reporting.threads import read_apart
from gateway.store.database import Database

_MAX_RECORDS_IN_THREAD = 500


class Reporting:
    """Searches, exports and reports on the audit log."""

    def __init__(self, database: Database, log: AuditLog, log_integrity: LogIntegrity) -> None:
        self._database = database
        self._log = log
        self._log_integrity = log_integrity
        self._analyses = log_integrity.analyses
        self._converting = threading.Lock()

    async def search(
        self,
        filters: Filters,
        limit: int = 100,
        *,
        before: int | None = None,
        after: int | None = None,
    ) -> paging.RecordPage:
        return await read_apart(
            self._database,
            lambda connection: paging.page(connection, filters, limit, before=before, after=after),
        )

    async def search_json(
        self, filters: Filters, limit: int, *, before: int | None, after: int | None
    ) -> bytes:
        most = _MAX_RECORDS_IN_THREAD
        if limit > most and await read_apart(self._database, queries.newest_seq) > most:
            return await self._analyses.run(
                jobs.search_json, self._database, filters, limit, before, after
            )
        return encode(await self.search(filters, limit, before=before, after=after))

    async def show(self, reference: str) -> RecordDetails:
        shown = await self._analyses.run(jobs.show, self._database, reference)
        verified = await self._log_integrity.last_verification()
        warning = verified and verified.warning_about(shown.seqs())
        return replace(shown, notes=[warning, *shown.notes]) if warning else shown

    async def export(self, filters: Filters, form: exports.Format = "jsonl") -> exports.Export:
        try:
            last, is_signed = await self._log.checkpoint(), True
        except HeadTampered:
            # An unreadable last line stops the signing, and the records before it are still
            # needed. A log that is readable and does not fit its head is forged, and is refused.
            newest = await read_apart(self._database, queries.last_record)
            if not newest or UNREADABLE not in newest:
                raise
            last, is_signed = newest["seq"], False
        export = await read_apart(
            self._database,
            lambda connection: exports.export(
                self._database, connection, filters, form, last, self._convert
            ),
        )
        return export if is_signed else replace(export, is_proof=False)

    async def report(self, filters: Filters) -> str:
        # Reject a bad filter before verifying.
        await read_apart(self._database, filters.conditions)
        verdict = await self._log_integrity.verify()
        return await self._analyses.run(jobs.render_report, self._database, filters, verdict)

    def _convert(self, rows: list[Row], form: exports.Format) -> str:
        """A child for each page, so that a slow download holds none, and has no deadline."""
        with self._converting:
            return self._analyses.run_blocking(exports.converted, rows, form)

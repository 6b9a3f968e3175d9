"""What the admin API and web pages call to read the log."""

from gateway.audit.integrity import LogIntegrity
from gateway.audit.log import AuditLog
from gateway.audit.queries import Filters
from gateway.reporting import details, exports, paging, report
from gateway.store.database import Database


class Reporting:
    """Searches, exports and reports on the audit log."""

    def __init__(self, database: Database, log: AuditLog, log_integrity: LogIntegrity) -> None:
        self._database = database
        self._log = log
        self._log_integrity = log_integrity
        self._analyses = log_integrity.analyses

    async def search(
        self,
        filters: Filters,
        limit: int = 100,
        *,
        before: int | None = None,
        after: int | None = None,
    ) -> paging.RecordPage:
        return await self._database.read(
            lambda connection: paging.page(connection, filters, limit, before=before, after=after)
        )

    async def show(self, reference: str) -> details.RecordDetails:
        return await self._database.read(
            lambda connection: details.record_details(connection, reference)
        )

    async def export(self, filters: Filters, form: exports.Format = "jsonl") -> exports.Export:
        checkpoint = await self._log.checkpoint()
        return await self._database.read(
            lambda connection: exports.export(self._database, connection, filters, form, checkpoint)
        )

    async def report(self, filters: Filters) -> str:
        await self._database.read(filters.conditions)  # Reject a bad filter before verifying.
        verdict = await self._log_integrity.verify()
        return await self._analyses.run(report.make, self._database, filters, verdict)

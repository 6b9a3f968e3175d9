"""The long ways to read the log, as functions that run in a child process."""

from gateway.audit.queries import Filters
from gateway.audit.verify import Verdict
from gateway.protocol import encode
from gateway.reporting import details, paging, report
from gateway.store.database import Database


def search_json(
    database: Database, filters: Filters, limit: int, before: int | None, after: int | None
) -> bytes:
    with database.reading() as connection:
        return encode(paging.page(connection, filters, limit, before=before, after=after))


def show(database: Database, reference: str) -> details.RecordDetails:
    """Finding a rule's text means reading its whole revision."""
    with database.reading() as connection:
        return details.record_details(connection, reference)


def render_report(database: Database, filters: Filters, verdict: Verdict) -> str:
    with database.reading() as connection:
        return report.render(connection, filters, verdict)

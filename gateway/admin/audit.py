"""Routes that search, export and report on the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import HTMLResponse, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import admin_router, needs
from gateway.audit.queries import Filters
from gateway.reporting.exports import Format
from gateway.reporting.paging import RecordPage
from gateway.reporting.service import Reporting
from gateway.reporting.trail import Trail

Seq = Annotated[int, Field(ge=1, le=2**53)]


class RecordFilters(BaseModel):
    # A misspelt filter would otherwise select everything.
    model_config = ConfigDict(extra="forbid")

    sandbox: str | None = None
    user: str | None = None
    server: str | None = None
    tool: str | None = None
    decision: str | None = None
    type: str | None = None
    since: str | None = None
    until: str | None = None
    from_seq: Seq | None = None
    to_seq: Seq | None = None

    def filters(self) -> Filters:
        return Filters(**self.model_dump(include=set(RecordFilters.model_fields)))


class Search(RecordFilters):
    limit: int = Field(100, ge=1, le=10_000)
    before: Seq | None = None
    after: int | None = Field(None, ge=0, le=2**53)


class ExportRequest(RecordFilters):
    format: Format = "jsonl"


class JsonLines(StreamingResponse):
    media_type = "application/x-ndjson"


def routes(reporting: Reporting) -> APIRouter:
    router = admin_router("audit")
    may_read = [needs("audit.read")]

    @router.get("/audit/records", dependencies=may_read)
    async def search_records(search: Annotated[Search, Query()]) -> RecordPage:
        """The newest matches, or those next to a `seq`. Checkpoints only come by `type`."""
        return await reporting.search(
            search.filters(), search.limit, before=search.before, after=search.after
        )

    @router.get("/audit/records/{reference}", dependencies=may_read)
    async def show_record(reference: str) -> Trail:
        """A decision and all that belongs to it, by event id, `seq` or approval id."""
        return await reporting.show(reference)

    @router.get(
        "/audit/export",
        response_class=JsonLines,
        responses={200: {"content": {"text/csv": {"schema": {"type": "string"}}}}},
        dependencies=may_read,
    )
    async def export_records(wanted: Annotated[ExportRequest, Query()]) -> JsonLines:
        """`Cedargate-Proof` says whether it verifies on its own, and `Cedargate-Lines` its size."""
        export = await reporting.export(wanted.filters(), wanted.format)
        headers = {
            "Cedargate-Proof": str(export.is_proof).lower(),
            "Cedargate-Lines": str(export.lines),
        }
        return JsonLines(export.chunks, headers=headers, media_type=export.media_type)

    @router.get("/audit/report", response_class=HTMLResponse, dependencies=may_read)
    async def make_report(selection: Annotated[RecordFilters, Query()]) -> HTMLResponse:
        """One self-contained page about a period. The log is verified for it."""
        return HTMLResponse(await reporting.report(selection.filters()))

    return router

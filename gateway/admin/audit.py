"""Routes that search and export the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ConfigDict, Field
from sqlalchemy import Connection

from gateway.admin.routing import admin_router, needs
from gateway.audit import queries
from gateway.audit.log import AuditLog
from gateway.audit.queries import Filters
from gateway.protocol import Json
from gateway.store.database import Database

_CALLS = ("tool_invocation", "resource_read", "prompt")
_FORWARDED = ("AUDIT_DECISION_ALLOW", "AUDIT_DECISION_APPROVAL_ALLOW")
Seq = Annotated[int, Field(ge=1, le=2**53)]


class Selection(BaseModel):
    # A misspelt filter would otherwise select everything.
    model_config = ConfigDict(extra="forbid")

    sandbox: str | None = None
    user: str | None = None
    server: str | None = None
    tool: str | None = None
    decision: str | None = None
    since: str | None = None
    until: str | None = None
    from_seq: Seq | None = None
    to_seq: Seq | None = None

    def filters(self) -> Filters:
        return Filters(**self.model_dump(include=set(Selection.model_fields)))


class Search(Selection):
    limit: int = Field(100, ge=1, le=10_000)


class Found(BaseModel):
    records: list[Json]
    outcomes: dict[str, str] = Field(
        description='How each allowed call ended, or "unknown", by its `audit_event_id`.'
    )


class JsonLines(StreamingResponse):
    media_type = "application/x-ndjson"


def routes(log: AuditLog, database: Database) -> APIRouter:
    router = admin_router("audit")

    @router.get("/audit/records", dependencies=[needs("audit.read")])
    async def search_records(search: Annotated[Search, Query()]) -> Found:
        """The newest matches, oldest first. Checkpoints are left out."""
        return await database.read(lambda connection: _find(connection, search))

    @router.get("/audit/export", response_class=JsonLines, dependencies=[needs("audit.read")])
    async def export_records(selection: Annotated[Selection, Query()]) -> JsonLines:
        """The stored lines. The header `Cedargate-Proof` says whether they verify on their own."""
        filters = selection.filters()
        is_report = bool(filters.matches())
        checkpoint = await log.checkpoint()
        first, last = await database.read(
            lambda connection: queries.export_range(connection, filters, checkpoint)
        )
        pages = queries.pages(database, filters, first, last)
        proof = "false" if is_report or first > last else "true"
        return JsonLines(
            ("\n".join(page) + "\n" for page in pages), headers={"Cedargate-Proof": proof}
        )

    return router


def _find(connection: Connection, search: Search) -> Found:
    found = queries.search(connection, search.filters(), search.limit, newest=True)
    return Found(records=found, outcomes=queries.outcomes(connection, found))

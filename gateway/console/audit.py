"""Pages for the audit log. Filters stay in the URL, so that a search can be passed on."""

import json
from urllib.parse import urlencode

from starlette.responses import Response, StreamingResponse

from gateway import clock
from gateway.admin.audit import ExportRequest, Search
from gateway.audit.integrity import LogIntegrity
from gateway.audit.signatures import to_pem
from gateway.audit.verify import Verdict
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.reporting.service import Reporting

_FILTERS = ("sandbox", "user", "server", "tool", "decision", "type", "since", "until")
_PAGE_RECORDS = 50


def add_pages(pages: Pages, reporting: Reporting, log_integrity: LogIntegrity) -> None:
    # Verifying reads the whole log, so the last verdict is shown until somebody asks again.
    verified: list[tuple[str, Verdict]] = []

    @pages.get("/audit", "audit.read")
    async def show_all(visit: PageRequest) -> Response:
        filters, page = _given(visit, *_FILTERS), None
        visit.form = Form(filters)
        with visit.attempt():
            for name in filters.keys() & {"since", "until"}:
                with about_field(name):
                    clock.parse_time(filters[name])
            search = Search.model_validate(filters | _given(visit, "before", "after"))
            page = await reporting.search(
                search.filters(), _PAGE_RECORDS, before=search.before, after=search.after
            )
        return visit.page(
            "audit.html",
            page=page,
            query=urlencode(filters),
            is_live=not _given(visit, "before", "after", "until"),
            verified=verified[0] if verified else None,
        )

    @pages.post("/audit/verify", "audit.read")
    async def verify(visit: PageRequest) -> Response:
        verdict = await log_integrity.verify()
        verified[:] = [(clock.timestamp(), verdict)]
        return visit.go("/audit")

    @pages.get("/audit/records/{reference}", "audit.read")
    async def show(visit: PageRequest) -> Response:
        trail = await reporting.show(visit.path("reference"))
        whole = json.dumps(trail.call.record, indent=2, ensure_ascii=False)
        return visit.page("audit_record.html", trail=trail, whole=whole)

    @pages.get("/audit/export", "audit.read")
    async def export(visit: PageRequest) -> Response:
        with visit.attempt():
            wanted = ExportRequest.model_validate(_given(visit, *_FILTERS, "format"))
            export = await reporting.export(wanted.filters(), wanted.format)
            kind = "log" if export.is_proof else "extract"
            ending = {"ocsf": "ocsf.jsonl"}.get(wanted.format, wanted.format)
            headers = _download(f"cedargate-{kind}.{ending}")
            return StreamingResponse(export.chunks, headers=headers, media_type=export.media_type)
        return visit.page("problem.html")

    @pages.get("/audit/report", "audit.read")
    async def report(visit: PageRequest) -> Response:
        text = await reporting.report(Search.model_validate(_given(visit, *_FILTERS)).filters())
        return Response(text, headers=_download("cedargate-report.html"), media_type="text/html")

    @pages.get("/audit/key", "audit.read")
    async def key(visit: PageRequest) -> Response:
        return Response(
            to_pem(await log_integrity.signers()), headers=_download("cedargate-key.pem")
        )


def _given(visit: PageRequest, *names: str) -> dict[str, str]:
    query = visit.request.query_params
    return {name: text for name in names if (text := query.get(name, "").strip())}


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}

"""Pages for the audit log. Filters stay in the URL, so that a search can be shared."""

import json
from collections.abc import Mapping
from dataclasses import replace
from urllib.parse import quote, urlencode

from starlette.responses import Response, StreamingResponse

from gateway import clock
from gateway.admin.audit import ExportRequest, Search
from gateway.admin.long_requests import while_connected
from gateway.audit import wording
from gateway.audit.integrity import LogIntegrity
from gateway.audit.records import CALLS, RESULT, Record, decision_word, details_of
from gateway.audit.signatures import to_pem
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.reporting.details import RecordDetails
from gateway.reporting.service import Reporting

_TIMES = ("since", "until")
_FILTERS = ("sandbox", "user", "server", "tool", "decision", "type", "found", *_TIMES)
_PLACE = ("before", "after")
_PAGE_RECORDS = 50


def add_pages(pages: Pages, reporting: Reporting, log_integrity: LogIntegrity) -> None:
    async def search_page(request: PageRequest, **values: object) -> Response:
        """Without a `page` of records, it shows the form again with the request's error."""
        request.form = Form(_given(request.query, *_FILTERS))
        return request.page(
            "audit.html",
            wording=wording,
            asked=_given(request.query, *_FILTERS, *_PLACE),
            verified=await log_integrity.last_verification(),
            **{"page": None} | values,
        )

    @pages.get("/audit", "audit.read")
    async def show_all(request: PageRequest) -> Response:
        with request.attempt():
            typed, place = _typed_filters(request), _given(request.query, *_PLACE)
            search = Search.model_validate(typed | place)
            filters = replace(search.filters().pinned(), hides_outcomes=True)
            page = await reporting.search(
                filters, _PAGE_RECORDS, before=search.before, after=search.after
            )
            # The links to other pages hold times, since `1h` would move on as they are read.
            pinned = {name: getattr(filters, name) for name in _TIMES if name in typed}
            has_ended = filters.until is not None and filters.until <= clock.timestamp()
            return await search_page(
                request,
                page=page,
                query=urlencode(typed | pinned),
                is_live=not (place or has_ended),
            )
        return await search_page(request)

    @pages.post("/audit/verify", "audit.read")
    async def verify(request: PageRequest) -> Response:
        await while_connected(request.request, log_integrity.verify())
        return request.redirect(_search_path(_given(request.form, *_FILTERS, *_PLACE)))

    @pages.get("/audit/records", "audit.read")
    async def find(request: PageRequest) -> Response:
        reference = request.query.get("record", "").strip().removeprefix("#")
        if not reference:
            return await show_all(request)
        with request.attempt(), about_field("record"):
            await while_connected(request.request, reporting.show(reference))
            return request.redirect(f"/audit/records/{quote(reference.strip())}")
        return await search_page(request)

    @pages.get("/audit/records/{reference}", "audit.read")
    async def show(request: PageRequest) -> Response:
        reference = request.path("reference")
        shown = await while_connected(request.request, reporting.show(reference))
        entry = _named(shown, reference)
        return request.page(
            "audit_record.html",
            wording=wording,
            shown=shown,
            entry=entry,
            is_explainable=_is_stopped_call(entry),
            raw_json=json.dumps(entry, indent=2, ensure_ascii=False),
        )

    @pages.get("/audit/export", "audit.read")
    async def export(request: PageRequest) -> Response:
        with request.attempt():
            typed = _typed_filters(request)
            wanted = ExportRequest.model_validate(typed | _given(request.query, "format"))
            export = await reporting.export(wanted.filters(), wanted.format)
            if export.is_empty:
                notice = "No record matches these filters, so there is nothing to download."
                return request.redirect(_search_path(typed), notice, "info")
            kind = "log" if export.is_proof else "extract"
            extension = {"ocsf": "ocsf.jsonl"}.get(wanted.format, wanted.format)
            headers = _download(f"cedargate-{kind}.{extension}")
            return StreamingResponse(export.chunks, headers=headers, media_type=export.media_type)
        return await search_page(request)

    @pages.get("/audit/report", "audit.read")
    async def report(request: PageRequest) -> Response:
        with request.attempt():
            filters = Search.model_validate(_typed_filters(request)).filters()
            text = await while_connected(request.request, reporting.report(filters))
            headers = _download("cedargate-report.html")
            return Response(text, headers=headers, media_type="text/html")
        return await search_page(request)

    @pages.get("/audit/key", "audit.read")
    async def key(request: PageRequest) -> Response:
        return Response(
            to_pem(await log_integrity.signers()), headers=_download("cedargate-key.pem")
        )


def _typed_filters(request: PageRequest) -> dict[str, str]:
    """The filters in the URL. A bad time is refused here, where its field is known."""
    for name, text in _given(request.query, *_TIMES).items():
        with about_field(name):
            clock.parse_time(text)
    return _given(request.query, *_FILTERS)


def _given(values: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: text for name in names if (text := values.get(name, "").strip())}


def _search_path(query: Mapping[str, str]) -> str:
    return f"/audit?{urlencode(query)}" if query else "/audit"


def _named(shown: RecordDetails, reference: str) -> Record:
    """The very record that was asked for, which may only belong to the decision in `shown`."""
    related = filter(None, (shown.call.outcome, *shown.approval, *shown.changes))
    wanted = reference.strip().lower()
    named = (one for one in related if wanted in (str(one["seq"]), one["audit_event_id"]))
    return next(named, shown.call.record)


def _is_stopped_call(entry: Record) -> bool:
    """Whether the policy denied, held or masked a call, or would have but for audit mode."""
    was_decided = entry["action_type"] in (*CALLS, RESULT) and "principal" in details_of(entry)
    return was_decided and decision_word(entry) not in ("allow", "approval_allow")


def _download(name: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{name}"'}

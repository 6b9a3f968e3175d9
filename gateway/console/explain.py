"""Pages that explain a call or a recorded decision, and write a test case for a record."""

import json

from starlette.responses import Response

from gateway import clock, protocol
from gateway.admin.long_requests import while_connected
from gateway.admin.workbench import past_moment
from gateway.console.policy_files import file_order
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.errors import InvalidInput
from gateway.protocol import Json
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes
from gateway.workbench.history.record_explanation import RecordExplanation
from gateway.workbench.service import Explanation, Workbench


def add_pages(
    pages: Pages, revisions: Revisions, workbench: Workbench, sandboxes: Sandboxes
) -> None:
    def page(
        request: PageRequest, explanation: Explanation | None, recorded: RecordExplanation | None
    ) -> Response:
        names = list(sandboxes.all)
        return request.page(
            "explain.html", sandboxes=names, explanation=explanation, recorded=recorded
        )

    @pages.get("/policy/explain", "policies.read")
    async def show(request: PageRequest) -> Response:
        request.form, found = Form(request.query.multi_items()), None
        if reference := request.text("record"):
            request.operator.require("audit.read")
            with request.attempt():
                work = workbench.explain_record(reference, as_then=bool(request.text("then")))
                found = await while_connected(request.request, work)
                request.form = _form_for(found)
        return page(request, found.explanation if found else None, found)

    # The form uses POST, since arguments in a URL would reach browser history and proxy logs.
    @pages.post("/policy/explain", "policies.read")
    async def submit(request: PageRequest) -> Response:
        explanation = None
        with request.attempt():
            explanation = await _explained(request, workbench, sandboxes)
        return page(request, explanation, None)

    @pages.get("/policy/test-case", "audit.read")
    async def show_case(request: PageRequest) -> Response:
        request.operator.require("policies.read")
        request.form, case, files = Form(request.query.multi_items()), None, {}
        active, stored = await revisions.files_of(revisions.policy.revision)
        if reference := request.text("record"):
            with request.attempt(), about_field("record"):
                case = await while_connected(request.request, workbench.case_for_record(reference))
        if case and request.operator.may("policies.manage") and not revisions.followed:
            files = {path: stored[path] for path in sorted(stored, key=file_order)}
            files[case.path] = case.text
        return await request.large_page("test_case.html", case=case, files=files, active=active)


def _form_for(found: RecordExplanation) -> Form:
    """The recorded call, so that it can be varied."""
    call = found.record
    if not call.tool:
        return Form()
    arguments = json.dumps(call.arguments, indent=2, ensure_ascii=False) if call.arguments else ""
    at = found.explanation.at if found.explanation else call.timestamp
    return Form(sandbox=call.sandbox, tool=call.tool, arguments=arguments, at=at or "")


async def _explained(
    request: PageRequest, workbench: Workbench, sandboxes: Sandboxes
) -> Explanation:
    with about_field("time"):
        time = clock.parse_time(request.text("time")) if request.text("time") else None
    with about_field("at"):
        at = past_moment(request.text("at") or None, request.operator, time)
    with about_field("sandbox"):
        sandbox = request.text("sandbox") if at else sandboxes.get(request.text("sandbox")).name
    call = sandbox, request.text("tool"), _arguments(request.text("arguments"))
    result, may_see = request.text("result") or None, request.operator.may("audit.read")
    if at:
        work = workbench.explain_at(*call, at, result=result)
    else:
        work = workbench.explain(*call, time, may_see_figures=may_see, result=result)
    with about_field("tool"):
        return await while_connected(request.request, work)


def _arguments(text: str) -> Json:
    try:
        arguments = protocol.decode(text or "{}")
    except protocol.MALFORMED as error:
        raise InvalidInput(f"the arguments are not JSON ({error})", field="arguments") from None
    if not isinstance(arguments, dict):
        raise InvalidInput(
            'the arguments must be an object, like {"path": "/a"}', field="arguments"
        )
    return arguments

"""Pages that show the policy's access matrix and issuers, and explain a decision."""

from starlette.responses import Response

from gateway import clock, protocol
from gateway.admin.issuers import issuer_views
from gateway.admin.long_requests import while_connected
from gateway.admin.workbench import CsvFile, past_moment
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.errors import InvalidInput
from gateway.protocol import Json
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes
from gateway.workbench.service import Explanation, Workbench

_SHOWN_TOOLS = 500


def add_pages(
    pages: Pages, revisions: Revisions, workbench: Workbench, sandboxes: Sandboxes
) -> None:
    @pages.get("/policy/matrix", "policies.read")
    async def show_matrix(request: PageRequest) -> Response:
        request.form = Form(request.query.multi_items())
        matrix, total, part = None, 0, request.text("tool")
        with request.attempt(), about_field("at"):
            at = past_moment(request.text("at") or None, request.operator)
            if request.text("format") == "csv":
                return CsvFile(
                    await while_connected(request.request, workbench.matrix_csv(part, at))
                )
            work = workbench.matrix_rows(part, _SHOWN_TOOLS, at)
            matrix, total = await while_connected(request.request, work)
        return await request.large_page("matrix.html", matrix=matrix, total=total)

    @pages.get("/policy/issuers", "policies.read")
    async def show_issuers(request: PageRequest) -> Response:
        return request.page("issuers.html", entries=issuer_views(revisions, sandboxes))

    # The form uses POST, since arguments in a URL would reach browser history and proxy logs.
    @pages.get("/policy/explain", "policies.read")
    @pages.post("/policy/explain", "policies.read")
    async def explain(request: PageRequest) -> Response:
        explanation = None
        if request.request.method == "GET":
            request.form = Form(request.query.multi_items())
        else:
            with request.attempt():
                explanation = await _explained(request, workbench, sandboxes)
        return request.page("explain.html", sandboxes=list(sandboxes.all), explanation=explanation)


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


def file_order(path: str) -> tuple[bool, bool, str]:
    """A sort key that puts rule files first, since readers want those most."""
    return not path.endswith(".cedar"), path.startswith("policies/tests/"), path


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

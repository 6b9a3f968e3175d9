"""Pages for the access matrix and the issuers. It also adds those of the history, and explain."""

from starlette.responses import Response

from gateway.admin.issuers import issuer_views
from gateway.admin.long_requests import while_connected
from gateway.admin.workbench import CsvFile, past_moment
from gateway.console import explain, policy_history
from gateway.console.policy_files import file_order as file_order
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes
from gateway.workbench.service import Workbench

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

    policy_history.add_pages(pages, revisions, workbench)
    explain.add_pages(pages, revisions, workbench, sandboxes)

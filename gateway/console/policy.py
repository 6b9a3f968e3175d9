"""Pages that show the policy: the revision in force, its history, the matrix, and one call."""

from starlette.responses import Response

from gateway import clock, protocol
from gateway.console.routing import Form, PageRequest, Pages, about_field
from gateway.errors import InvalidInput
from gateway.protocol import Json
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes
from gateway.workbench.service import Workbench

_SHOWN_EVENTS = 30
_SHOWN_TOOLS = 500


def add_pages(
    pages: Pages, revisions: Revisions, workbench: Workbench, sandboxes: Sandboxes
) -> None:
    @pages.get("/policy", "policies.read")
    @pages.get("/policy/revisions/{revision}", "policies.read")
    async def show(visit: PageRequest) -> Response:
        active = revisions.policy.revision
        revision, files = await revisions.files_of(
            visit.request.path_params.get("revision", active)
        )
        return visit.page(
            "policy.html",
            revision=revision,
            active=active,
            files=dict(sorted(files.items(), key=lambda file: file_order(file[0]))),
            history=await revisions.history(_SHOWN_EVENTS),
            followed=revisions.followed,
        )

    @pages.post("/policy/revisions/{revision}", "policies.manage")
    async def roll_back(visit: PageRequest) -> Response:
        with visit.attempt():
            based_on = visit.text("revision")
            applied = await revisions.roll_back(
                visit.path("revision"), visit.operator.name, based_on
            )
            return visit.go(
                "/policy", f"Revision {applied.policy.revision[:12]} is in force again."
            )
        return await show(visit)

    @pages.get("/policy/matrix", "policies.read")
    async def show_matrix(visit: PageRequest) -> Response:
        visit.form = Form(visit.request.query_params.multi_items())
        matrix, part = await workbench.matrix(), visit.text("tool").casefold()
        rows = [row for row in matrix.rows if part in row.tool.casefold()]
        return visit.page(
            "matrix.html", profiles=matrix.profiles, rows=rows[:_SHOWN_TOOLS], total=len(rows)
        )

    # Posted, since arguments in a URL would end up in histories and proxies' logs.
    @pages.get("/policy/explain", "policies.read")
    @pages.post("/policy/explain", "policies.read")
    async def explain(visit: PageRequest) -> Response:
        explanation = None
        if visit.request.method == "GET":
            visit.form = Form(visit.request.query_params.multi_items())
        else:
            with visit.attempt():
                with about_field("sandbox"):
                    sandbox = sandboxes.get(visit.text("sandbox")).name
                with about_field("time"):
                    time = clock.parse_time(visit.text("time")) if visit.text("time") else None
                arguments = _arguments(visit.text("arguments"))
                with about_field("tool"):
                    explanation = await workbench.explain(
                        sandbox, visit.text("tool"), arguments, time
                    )
        return visit.page("explain.html", sandboxes=list(sandboxes.all), explanation=explanation)


def file_order(path: str) -> tuple[bool, bool, str]:
    """Rules first, since they are what one comes to read."""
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

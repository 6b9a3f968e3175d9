"""Pages that show the policy's revisions, compare them, and roll back to one."""

from starlette.responses import Response

from gateway.console.policy import file_order
from gateway.console.routing import PageRequest, Pages
from gateway.revisions.service import Revisions

_SHOWN_EVENTS = 30


def add_pages(pages: Pages, revisions: Revisions) -> None:
    @pages.get("/policy", "policies.read")
    @pages.get("/policy/revisions/{revision}", "policies.read")
    async def show(request: PageRequest) -> Response:
        active = revisions.policy.revision
        revision, files = await revisions.files_of(
            request.request.path_params.get("revision", active)
        )
        return request.page(
            "policy.html",
            revision=revision,
            active=active,
            files=dict(sorted(files.items(), key=lambda file: file_order(file[0]))),
            history=await revisions.history(_SHOWN_EVENTS),
            followed=revisions.followed,
        )

    @pages.post("/policy/revisions/{revision}", "policies.manage")
    async def roll_back(request: PageRequest) -> Response:
        with request.attempt():
            based_on, operator = request.text("revision"), request.operator
            applied = await revisions.roll_back(
                request.path("revision"),
                operator.name,
                based_on,
                operator.require_to_change_issuers,
            )
            return request.redirect(
                "/policy", f"Revision {applied.policy.revision[:12]} is in force again."
            )
        return await show(request)

"""Pages that show the policy's revisions, compare them, and roll back to one."""

from starlette.responses import Response

from gateway.admin.long_requests import while_connected
from gateway.console.policy_files import file_order
from gateway.console.routing import PageRequest, Pages
from gateway.errors import Conflict, InvalidInput
from gateway.revisions import provenance
from gateway.revisions.service import Revisions
from gateway.workbench.service import Workbench

_PAGE_EVENTS = 30


def add_pages(pages: Pages, revisions: Revisions, workbench: Workbench) -> None:
    @pages.get("/policy", "policies.read")
    @pages.get("/policy/revisions/{revision}", "policies.read")
    async def show(request: PageRequest) -> Response:
        active = revisions.policy.revision
        revision, files = await revisions.files_of(
            request.request.path_params.get("revision", active)
        )
        before = request.query.get("before", "")
        if before and not (before.isascii() and before.isdigit() and len(before) < 19):
            raise InvalidInput("this is not the address of a page of the history")
        events = await revisions.history(_PAGE_EVENTS + 1, int(before) if before else None)
        return request.page(
            "policy.html",
            revision=revision,
            active=active,
            files=dict(sorted(files.items(), key=lambda file: file_order(file[0]))),
            history=events[:_PAGE_EVENTS],
            is_newest=not before,
            has_older=len(events) > _PAGE_EVENTS,
            followed=revisions.followed,
        )

    @pages.get("/policy/compare", "policies.read")
    async def compare(request: PageRequest) -> Response:
        active, comparison = revisions.policy.revision, None
        old, new = (request.query.get(name, "").strip() or active for name in ("old", "new"))
        with request.attempt():
            comparison = await while_connected(request.request, revisions.compare(old, new))
        return await request.large_page(
            "policy_compare.html", comparison=comparison, old=old, new=new, active=active
        )

    @pages.get("/policy/revisions/{revision}/roll-back", "policies.manage")
    async def preview_rollback(request: PageRequest) -> Response:
        revisions.require_unfollowed()
        active = revisions.policy.revision
        revision, _ = await revisions.files_of(request.path("revision"))
        diff = comparison = None
        with request.attempt():  # A rollback may be urgent, so it is offered without a preview too.
            diff = await while_connected(request.request, workbench.diff_stored(revision))
            comparison = await while_connected(request.request, revisions.compare(active, revision))
        return await request.large_page(
            "policy_rollback.html",
            revision=revision,
            active=active,
            diff=diff,
            comparison=comparison,
        )

    @pages.post("/policy/revisions/{revision}", "policies.manage")
    async def roll_back(request: PageRequest) -> Response:
        based_on, operator = request.text("revision"), request.operator
        with request.attempt():
            if based_on != revisions.policy.revision:
                raise Conflict(
                    "the policy was changed after this preview, so nothing was rolled back; "
                    "this is what a rollback would change now"
                )
            applied = await revisions.roll_back(
                request.path("revision"),
                operator.name,
                based_on,
                operator.require_to_change_issuers,
                provenance.checked(request.text("message")),
            )
            return request.redirect(
                "/policy", f"Revision {applied.policy.revision[:12]} is in force again."
            )
        return await preview_rollback(request)

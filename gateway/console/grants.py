"""The page of grants."""

from starlette.responses import Response

from gateway.admin.grants import warnings_for
from gateway.console.routing import PageRequest, Pages
from gateway.grants import Grants
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes


def add_pages(pages: Pages, grants: Grants, revisions: Revisions, sandboxes: Sandboxes) -> None:
    @pages.get("/policy/grants", "policies.read")
    async def show_all(request: PageRequest) -> Response:
        doubts = [(one, warnings_for(one, revisions, sandboxes)) for one in grants.all]
        return request.page("grants.html", grants=doubts)

    @pages.post("/policy/grants", "policies.manage")
    async def grant(request: PageRequest) -> Response:
        with request.attempt():
            user, team, duration, reason = map(request.text, ("user", "team", "for", "reason"))
            await grants.add(user, team, duration, reason, request.operator.name)
            return request.redirect("/policy/grants", f"{user} is in the team {team}.")
        return await show_all(request)

    @pages.post("/policy/grants/{id}/end", "policies.manage")
    async def end(request: PageRequest) -> Response:
        with request.attempt():
            await grants.remove(request.path("id"), request.operator.name)
            return request.redirect("/policy/grants", "The grant has ended.")
        return await show_all(request)

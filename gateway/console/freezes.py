"""The page of freezes, and which of them each operator's banner shows."""

from starlette.responses import Response

from gateway.console.routing import Form, PageRequest, Pages
from gateway.errors import InvalidInput
from gateway.freezes import SCOPES, Freeze, Freezes, target_in
from gateway.operators.permissions import Operator
from gateway.sandboxes.service import Sandboxes


def add_pages(pages: Pages, freezes: Freezes) -> None:
    def page(request: PageRequest) -> Response:
        counted = [(one, len(freezes.bound_by(one))) for one in freezes.all]
        return request.page("freezes.html", counted=counted, scopes=SCOPES)

    @pages.get("/freezes", "policies.read")
    async def show_all(request: PageRequest) -> Response:
        request.form = Form(request.query.multi_items())  # A sandbox's or server's page fills it.
        return page(request)

    @pages.post("/freezes", "freezes.manage")
    async def freeze(request: PageRequest) -> Response:
        with request.attempt():
            scope, name = target_in({request.text("scope"): request.text("name")})
            if scope == "all" and name:
                raise InvalidInput("leave the name empty to freeze all sandboxes", field="name")
            made = await freezes.add(scope, name, request.text("reason"), request.operator.name)
            notice = f"You have frozen {made.target}."
            if scope in ("user", "team") and not freezes.bound_by(made):
                notice += f" But no present sandbox has this {scope}, so check the name."
                return request.redirect("/freezes", notice, "warn")
            return request.redirect("/freezes", notice)
        return page(request)

    @pages.post("/freezes/{id}/lift", "freezes.manage")
    async def lift(request: PageRequest) -> Response:
        with request.attempt():
            await freezes.remove(request.path("id"), "", request.operator.name)
            return request.redirect("/freezes", "The freeze is lifted.")
        return page(request)


def shown_to(freezes: Freezes, sandboxes: Sandboxes, operator: Operator) -> list[Freeze]:
    """A developer is shown only those that bind a sandbox of their own."""
    if operator.may("policies.read") or not freezes.all:
        return list(freezes.all)
    return freezes.binding(list(filter(operator.may_see, sandboxes.all.values())))

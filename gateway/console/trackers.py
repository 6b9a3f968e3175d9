"""Pages that show what trackers have counted, and reset one."""

from starlette.responses import Response

from gateway.console.routing import Form, PageRequest, Pages
from gateway.errors import InvalidInput
from gateway.trackers.service import Owner, TrackerList, Trackers

_KINDS = ("sandbox", "user", "profile")


def add_pages(pages: Pages, trackers: Trackers) -> None:
    @pages.get("/policy/trackers", "audit.read")
    async def show_all(request: PageRequest) -> Response:
        request.form, found = Form(request.query.multi_items()), None
        with request.attempt():
            found = await trackers.figures(_whose(request))
        return request.page("trackers.html", **vars(found or TrackerList([], [], False)))

    @pages.get("/policy/trackers/{name}/reset", "policies.manage")
    async def ask_to_reset(request: PageRequest) -> Response:
        whose = {kind: request.query[kind] for kind in _KINDS if kind in request.query}
        name = trackers.require(request.path("name")).name
        return request.page("tracker_reset.html", name=name, whose=whose)

    @pages.post("/policy/trackers/{name}/reset", "policies.manage")
    async def reset(request: PageRequest) -> Response:
        name = request.path("name")
        with request.attempt():
            if bool(request.text("all")) == ((whose := _whose(request)) != Owner()):
                raise InvalidInput("name a sandbox, a user or a profile, or else all")
            held = await trackers.reset(name, whose, request.text("reason"), request.operator.name)
            done = f"{name} is reset." if held else f"{name} held nothing there."
            return request.redirect("/policy/trackers", done)
        return await ask_to_reset(request)


def _whose(request: PageRequest) -> Owner:
    return Owner(*(request.text(kind) or None for kind in _KINDS))

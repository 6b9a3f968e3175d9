"""Pages for the calls that wait for an operator's approval."""

from starlette.responses import Response

from gateway.console.routing import PageRequest, Pages
from gateway.gate.approvals.queue import ApprovalQueue


def add_pages(pages: Pages, queue: ApprovalQueue) -> None:
    @pages.get("/approvals", "approvals.decide")
    async def show_all(request: PageRequest) -> Response:
        return request.page("approvals.html", approvals=await queue.pending(), is_queue=True)

    @pages.get("/approvals/{id}", "approvals.decide")
    async def show(request: PageRequest) -> Response:
        approval = await queue.get(request.path("id"))
        return request.page("approvals.html", approvals=[approval], is_queue=False)

    @pages.post("/approvals/{id}", "approvals.decide")
    async def decide(request: PageRequest) -> Response:
        with request.attempt():
            approve = request.text("answer") == "approve"
            username, comment = request.operator.name, request.text("comment")
            decided = await queue.decide(request.path("id"), approve, username, comment)
            notice = f"The call of {decided.sandbox} is {decided.state}."
            if approve:
                notice += " It runs once: now if it is held, or else when it is made again."
            return request.redirect("/approvals", notice)
        return await show_all(request)

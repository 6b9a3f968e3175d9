"""The queue of calls that wait for an operator."""

from starlette.responses import Response

from gateway.console.routing import PageRequest, Pages
from gateway.gate.approvals.queue import ApprovalQueue


def add_pages(pages: Pages, queue: ApprovalQueue) -> None:
    @pages.get("/approvals", "approvals.decide")
    async def show_all(visit: PageRequest) -> Response:
        return visit.page("approvals.html", approvals=await queue.pending(), is_queue=True)

    @pages.get("/approvals/{id}", "approvals.decide")
    async def show(visit: PageRequest) -> Response:
        approval = await queue.get(visit.path("id"))
        return visit.page("approvals.html", approvals=[approval], is_queue=False)

    @pages.post("/approvals/{id}", "approvals.decide")
    async def decide(visit: PageRequest) -> Response:
        with visit.attempt():
            approve = visit.text("answer") == "approve"
            decided = await queue.decide(visit.path("id"), approve, visit.operator.name)
            news = f"The call of {decided.sandbox} is {decided.state}."
            return visit.go(
                "/approvals", news + (" It succeeds once, when it is made again." * approve)
            )
        return await show_all(visit)

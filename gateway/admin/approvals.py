"""Routes for the calls that wait for an operator's approval."""

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import Caller, admin_router, needs
from gateway.gate.approvals.queue import Approval, ApprovalQueue


class ApprovalList(BaseModel):
    """The calls that wait for approval."""

    approvals: list[Approval]


def routes(queue: ApprovalQueue) -> APIRouter:
    router = admin_router("approvals")
    decide = [needs("approvals.decide")]

    @router.get("/approvals", dependencies=decide)
    async def list_approvals() -> ApprovalList:
        """List pending approvals. Long `arguments` are truncated, and `arguments_cut` is set."""
        return ApprovalList(approvals=await queue.pending())

    @router.get("/approvals/{id}", dependencies=decide)
    async def read_approval(id: str) -> Approval:
        return await queue.get(id)

    @router.post("/approvals/{id}/approve", dependencies=decide)
    async def approve_call(id: str, caller: Caller) -> Approval:
        """Approve a call. It then succeeds once, when the sandbox repeats it."""
        return await queue.decide(id, True, caller.name)

    @router.post("/approvals/{id}/deny", dependencies=decide)
    async def deny_call(id: str, caller: Caller) -> Approval:
        return await queue.decide(id, False, caller.name)

    return router

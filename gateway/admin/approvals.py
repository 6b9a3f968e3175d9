"""Routes for the calls that wait for an operator's approval."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.gate.approvals.queue import Approval, ApprovalQueue


class ApprovalList(BaseModel):
    """The calls that wait for approval."""

    approvals: list[Approval]


class ApprovalAnswer(BaseModel):
    """What an operator says with their answer."""

    model_config = ConfigDict(extra="forbid")

    comment: str = Field("", description="It is recorded. On a denial, the agent reads it.")


def routes(queue: ApprovalQueue) -> APIRouter:
    router = admin_router("approvals")
    decide = [needs("approvals.decide")]

    @router.get("/approvals", dependencies=decide)
    async def list_approvals() -> ApprovalList:
        """List pending and void approvals. Long `arguments` are cut, as `arguments_cut` says."""
        return ApprovalList(approvals=await queue.pending())

    @router.get("/approvals/{id}", dependencies=decide)
    async def read_approval(id: str) -> Approval:
        return await queue.get(id)

    @router.post("/approvals/{id}/approve", dependencies=decide)
    async def approve_call(id: str, caller: Caller, body: ApprovalAnswer | None = None) -> Approval:
        """Approve a call. It runs once: now if it is held, or else when the sandbox repeats it."""
        return await queue.decide(id, True, caller.name, body.comment if body else "")

    @router.post("/approvals/{id}/deny", dependencies=decide)
    async def deny_call(id: str, caller: Caller, body: ApprovalAnswer | None = None) -> Approval:
        return await queue.decide(id, False, caller.name, body.comment if body else "")

    return router

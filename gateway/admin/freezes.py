"""Routes that stop sandboxes and servers, outside the policy."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.freezes import Freeze, Freezes, target_in


class FreezeRequest(BaseModel):
    """What to freeze, and why. Give one field besides `reason`."""

    model_config = ConfigDict(extra="forbid")

    sandbox: str | None = None
    user: str | None = None
    team: str | None = None
    profile: str | None = None
    server: str | None = None
    all: bool = False
    reason: str = Field(description="It is recorded, and agents read it.")


@dataclass(frozen=True, kw_only=True)
class FreezeView(Freeze):
    """A freeze, and how many of the present sandboxes it binds."""

    sandboxes: int


class FreezeList(BaseModel):
    """The freezes in force."""

    freezes: list[FreezeView]


def routes(freezes: Freezes) -> APIRouter:
    router = admin_router("freezes")
    manage = [needs("freezes.manage")]

    def view_of(freeze: Freeze) -> FreezeView:
        return FreezeView(**vars(freeze), sandboxes=len(freezes.bound_by(freeze)))

    @router.get("/freezes", dependencies=[needs("policies.read")])
    async def list_freezes() -> FreezeList:
        return FreezeList(freezes=list(map(view_of, freezes.all)))

    @router.post("/freezes", status_code=201, dependencies=manage)
    async def create_freeze(body: FreezeRequest, caller: Caller) -> FreezeView:
        """Freeze. No call that begins after the response reaches a server, on any replica."""
        return view_of(await freezes.add(*target_in(vars(body)), body.reason, caller.name))

    @router.delete("/freezes/{id}", status_code=204, dependencies=manage)
    async def lift_freeze(id: str, caller: Caller, reason: str = "") -> None:
        await freezes.remove(id, reason, caller.name)

    return router

"""Routes for reviewing the tools that a server has added or changed since they were pinned."""

from typing import Any, Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from gateway.admin.routing import Caller, admin_router, needs
from gateway.registry import pins
from gateway.registry.service import Registry
from gateway.registry.surveys import Surveys


class ChangeView(BaseModel):
    tool: str
    change: Literal["new", "changed"]
    pinned: dict[str, Any] | None
    seen: dict[str, Any]
    diff: list[str]


class Changes(BaseModel):
    name: str
    digest: str
    changes: list[ChangeView]


class Acceptance(BaseModel):
    """With the `digest` of the changes that were seen, any others get a conflict."""

    model_config = ConfigDict(extra="forbid")

    digest: str | None = None


class Accepted(BaseModel):
    name: str
    accepted: list[str]


def routes(registry: Registry, surveys: Surveys) -> APIRouter:
    router = admin_router("servers")

    @router.get("/servers/{name}/changes", dependencies=[needs("mcp_servers.read")])
    async def read_changes(name: str, caller: Caller, fresh: bool = False) -> Changes:
        """With `fresh`, the server is listed again first, if the caller may manage or accept it."""
        if fresh and (caller.may("mcp_servers.manage") or caller.may("policies.manage")):
            await surveys.refresh(name, caller.name)
        server = registry.get(name)
        changes = [
            ChangeView(change="changed" if one.pinned else "new", diff=one.diff(), **one._asdict())
            for one in pins.changes(server)
        ]
        return Changes(name=name, digest=pins.digest_of_changes(server), changes=changes)

    @router.post("/servers/{name}/accept", dependencies=[needs("policies.manage")])
    async def accept_changes(name: str, caller: Caller, body: Acceptance | None = None) -> Accepted:
        digest = body.digest if body else None
        return Accepted(
            name=name, accepted=await surveys.accept(registry.get(name), digest, caller.name)
        )

    return router

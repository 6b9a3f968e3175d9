"""Routes for sandboxes."""

from fastapi import APIRouter, Request
from pydantic import BaseModel

from gateway.admin.routing import Caller, admin_router, needs
from gateway.policy.profiles import Mode
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes, SandboxSpec
from gateway.settings import Settings


class SandboxView(BaseModel):
    id: str
    name: str
    profile: str
    mode: Mode
    servers: list[str]
    repos: list[str]
    created_at: str
    created_by: str


class SandboxList(BaseModel):
    sandboxes: list[SandboxView]


class NewSandbox(SandboxView):
    url: str
    token: str


def routes(sandboxes: Sandboxes, settings: Settings) -> APIRouter:
    router = admin_router("sandboxes")

    @router.get("/sandboxes", dependencies=[needs("sandboxes.read")])
    async def list_sandboxes() -> SandboxList:
        return SandboxList(sandboxes=[_view(sandbox) for sandbox in sandboxes.all.values()])

    @router.post("/sandboxes", status_code=201, dependencies=[needs("sandboxes.manage")])
    async def create_sandbox(spec: SandboxSpec, caller: Caller, request: Request) -> NewSandbox:
        """The token is in this answer only."""
        if spec.profile != "default":
            caller.require("sandboxes.assign")
        sandbox, token = await sandboxes.create(spec, caller.name)
        url = (settings.public_url or str(request.base_url)).rstrip("/") + "/mcp"
        return NewSandbox(**_view(sandbox).model_dump(), url=url, token=token)

    @router.get("/sandboxes/{name}", dependencies=[needs("sandboxes.read")])
    async def inspect_sandbox(name: str) -> SandboxView:
        return _view(sandboxes.get(name))

    @router.delete("/sandboxes/{name}", status_code=204, dependencies=[needs("sandboxes.manage")])
    async def remove_sandbox(name: str, caller: Caller) -> None:
        """Its token stops working at once."""
        if sandboxes.get(name).created_by != caller.name:
            caller.require("sandboxes.assign")
        await sandboxes.remove(name, caller.name)

    return router


def _view(sandbox: Sandbox) -> SandboxView:
    return SandboxView.model_validate(sandbox, from_attributes=True)

"""Routes for registered servers."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import Caller, admin_router, needs
from gateway.protocol import as_object
from gateway.registry.server import Server
from gateway.registry.service import Registry
from gateway.registry.spec import ServerSpec
from gateway.registry.status import State, status_of


class GatewayView(BaseModel):
    """The gateway as its own host sees it. A client of a hosted one puts in the URL it used."""

    name: str = "LOCAL"
    local: bool = True
    operator: str
    decision: Literal["local", "hosted"] = "local"
    signed_in_as: str


class ServerSummary(BaseModel):
    name: str
    transport: Literal["remote http", "local stdio"]
    type: Literal["remote", "local"]
    status: State
    detail: str
    next_step: str


class ServerList(BaseModel):
    gateway: GatewayView
    servers: list[ServerSummary]


class ToolView(BaseModel):
    name: str
    description: str
    read_only: bool


class ServerView(ServerSummary):
    description: str
    url: str | None
    command: list[str] | None
    dir: str | None
    identity_url: str
    shared: bool
    timeout: float | None
    requires_oauth: bool = False
    has_env: bool = False
    has_headers: bool = False
    repos: list[str] = []
    revision: int
    tools: list[ToolView]
    stderr: list[str]


def routes(registry: Registry) -> APIRouter:
    router = admin_router("servers")

    @router.get("/servers", dependencies=[needs("mcp_servers.read")])
    async def list_servers(caller: Caller) -> ServerList:
        return ServerList(
            gateway=GatewayView(operator="self-hosted", signed_in_as=caller.name),
            servers=[_summary(server) for server in registry.servers.values()],
        )

    @router.post("/servers", status_code=201, dependencies=[needs("mcp_servers.manage")])
    async def add_server(spec: ServerSpec, caller: Caller) -> ServerView:
        """Decide `register`, start or reach the server, and pin its tools."""
        if spec.command:
            caller.require("mcp_servers.run_local")
        return _view(await registry.add(spec, caller.entity))

    @router.get("/servers/{name}", dependencies=[needs("mcp_servers.read")])
    async def inspect_server(name: str) -> ServerView:
        return _view(registry.get(name))

    @router.delete("/servers/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def remove_server(name: str, caller: Caller) -> None:
        """Remove the server, and detach it from every sandbox."""
        await registry.remove(name, caller.name)

    return router


def _summary(server: Server) -> ServerSummary:
    remote = server.definition.url is not None
    return ServerSummary(
        name=server.name,
        transport="remote http" if remote else "local stdio",
        type="remote" if remote else "local",
        **status_of(server)._asdict(),
    )


def _view(server: Server) -> ServerView:
    definition = server.definition
    return ServerView(
        **_summary(server).model_dump(),
        description=definition.description,
        url=definition.url,
        command=[definition.command, *definition.args] if definition.command else None,
        dir=definition.dir,
        identity_url=definition.identity_url,
        shared=definition.shared,
        timeout=definition.timeout,
        revision=server.revision,
        tools=_tools(server),
        stderr=server.failure.stderr if server.failure else server.stderr,
    )


def _tools(server: Server) -> list[ToolView]:
    by_name = {tool["name"]: tool for tool in server.pinned.values()}
    return [
        ToolView(
            name=name,
            description=str(tool.get("description") or ""),
            read_only=as_object(tool.get("annotations")).get("readOnlyHint") is True,
        )
        for name, tool in by_name.items()
    ]

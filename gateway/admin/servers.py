"""Routes for registered servers."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import Caller, admin_router, needs
from gateway.admin.server_views import ServerSummary, ServerView, summary_of, view_of
from gateway.registry.service import Registry
from gateway.registry.spec import ServerSpec, ServerUpdate
from gateway.registry.status import Statuses


class GatewayView(BaseModel):
    """The gateway as its own host sees it. A client of a hosted one puts in the URL it used."""

    name: str = "LOCAL"
    local: bool = True
    operator: str
    decision: Literal["local", "hosted"] = "local"
    signed_in_as: str


class ServerList(BaseModel):
    gateway: GatewayView
    servers: list[ServerSummary]


def routes(registry: Registry, statuses: Statuses) -> APIRouter:
    router = admin_router("servers")

    @router.get("/servers", dependencies=[needs("mcp_servers.read")])
    async def list_servers(caller: Caller) -> ServerList:
        return ServerList(
            gateway=GatewayView(operator="self-hosted", signed_in_as=caller.name),
            servers=[summary_of(one, statuses.of(one)) for one in registry.servers.values()],
        )

    @router.post("/servers", status_code=201, dependencies=[needs("mcp_servers.manage")])
    async def add_server(spec: ServerSpec, caller: Caller) -> ServerView:
        """Decide `register`, start or reach the server, and pin its tools."""
        [(server, notes)] = await registry.add([spec], caller.entity, caller.vet_server)
        return view_of(server, statuses.of(server), notes)

    @router.get("/servers/{name}", dependencies=[needs("mcp_servers.read")])
    async def inspect_server(name: str) -> ServerView:
        server = registry.get(name)
        return view_of(server, statuses.of(server))

    @router.patch("/servers/{name}", dependencies=[needs("mcp_servers.manage")])
    async def edit_server(name: str, update: ServerUpdate, caller: Caller) -> ServerView:
        """Edit, enable or disable. Headers and variables that are left out are kept."""
        server, notes = await registry.edit(name, update, caller.entity, caller.vet_server)
        return view_of(server, statuses.of(server), notes)

    @router.delete("/servers/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def remove_server(name: str, caller: Caller) -> None:
        """Remove the server, detach it from every sandbox, and delete its OAuth tokens."""
        await registry.remove(name, caller.name)

    return router

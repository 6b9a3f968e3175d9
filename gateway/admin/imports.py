"""The route that registers the servers of another client's config."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.admin.server_views import ServerView, view_of
from gateway.errors import InvalidInput
from gateway.registry.service import Registry
from gateway.registry.sources.configs import read_config, rehearse
from gateway.registry.sources.service import Sources
from gateway.registry.status import Statuses


class ImportRequest(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str | None = Field(None, repr=False, description="The config itself.")
    url: str | None = Field(None, description="Where the gateway fetches the config.")
    dir: str | None = Field(None, description="The project's folder on the gateway's host.")
    skip_ssrf_check: bool = False


class Imported(BaseModel):
    servers: list[ServerView]


def routes(registry: Registry, sources: Sources, statuses: Statuses) -> APIRouter:
    router = admin_router("servers")

    @router.post("/server-imports", status_code=201, dependencies=[needs("mcp_servers.manage")])
    async def import_servers(given: ImportRequest, caller: Caller) -> Imported:
        """Register every server of an mcpServers, VS Code or OpenCode config or bundle, or none."""
        if (given.text is None) == (given.url is None):
            raise InvalidInput("give either the config's text or its URL", field="text")
        text, public_only, skip_check = given.text or "", False, given.skip_ssrf_check
        if given.url is not None:
            text, public_only = await sources.fetch_config(given.url, skip_check=skip_check)
        specs = read_config(text, given.dir, public_only=public_only, skip_ssrf_check=skip_check)
        for spec in specs:
            rehearse(spec, caller.vet_server)
        added = await registry.add(specs, caller.entity, caller.vet_server)
        views = (
            view_of(server, statuses.of(server), [*spec.notes, *notes])
            for spec, (server, notes) in zip(specs, added, strict=True)
        )
        return Imported(servers=list(views))

    return router

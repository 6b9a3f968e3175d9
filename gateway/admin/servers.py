"""The API's routes for servers: registering, reviewing changed tools, importing, and installs.

A view of a server shows only the names of its sealed headers and variables.
"""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, Literal

import msgspec
from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin import server_file
from gateway.admin.routing import Caller, admin_router, needs
from gateway.admin.tools import ToolView, tool_views
from gateway.errors import InvalidInput
from gateway.policy.compile.declarations import Declaration
from gateway.registry import pins
from gateway.registry.listings import ListingRefresher
from gateway.registry.npx.cache import NpxCache
from gateway.registry.scanning import warnings_for_tool
from gateway.registry.server import ConfinementOptions, Server
from gateway.registry.service import Registry
from gateway.registry.sources.configs import precheck, read_config
from gateway.registry.sources.service import Sources
from gateway.registry.spec import ServerSpec, ServerUpdate
from gateway.registry.status import State, Status, Statuses
from gateway.revisions.service import Revisions


class ServerSummary(BaseModel):
    """A server's name, kind and status."""

    name: str
    transport: Literal["remote http", "local stdio"]
    type: Literal["remote", "local"]
    status: State
    detail: str
    next_step: str
    confined: bool = Field(False, description="It is a local server that runs isolated.")


class ServerView(ServerSummary):
    """A server's definition, status and tools. It holds no secret."""

    id: str = Field("", description="Another server of the same name has another id.")
    description: str
    enabled: bool
    url: str | None
    command: list[str] | None
    dir: str | None
    source: str | None
    identity_url: str
    shared: bool
    timeout: float | None
    requires_oauth: bool
    oauth_options: dict[str, Any] = Field({}, description="Those that an operator gave.")
    wants_key: bool = Field(False, description="It wants credentials, and offers no OAuth.")
    uses_sse: bool = Field(False, description="It speaks the older HTTP+SSE transport.")
    has_env: bool
    has_headers: bool
    env_names: list[str]
    header_names: list[str]
    plain_env: dict[str, str] = Field(default={}, description="As given, with placeholders.")
    plain_headers: dict[str, str] = Field(default={}, description="As given, with placeholders.")
    config_keys: dict[str, str]
    read_folders: list[str] = []
    write_folders: list[str] = []
    allowed_hosts: list[str] = []
    program_files: list[str] = Field([], description="What a confined one sees of its program.")
    tag_roots: dict[str, str] = {}
    repos: list[str]
    revision: int
    tools: list[ToolView]
    stderr: list[str]
    notes: list[str]
    warnings: list[str] = Field([], description="Hidden text and suspect wording in its lists.")


class GatewayView(BaseModel):
    """The gateway as seen from its own host. A remote client substitutes the URL it used."""

    name: str = "LOCAL"
    local: bool = True
    operator: str
    decision: Literal["local", "hosted"] = "local"
    signed_in_as: str


class ServerList(BaseModel):
    """Every registered server."""

    gateway: GatewayView
    servers: list[ServerSummary]


class ChangeView(BaseModel):
    """A tool that is new, or differs from its pinned definition."""

    tool: str
    change: Literal["new", "changed"]
    pinned: dict[str, Any] | None
    seen: dict[str, Any]
    diff: list[str]
    exemptable_field: str | None = Field(None, description="Set if only this field differs.")
    warnings: list[str] = Field([], description="Hidden text and suspect wording in `seen`.")


class ToolChanges(BaseModel):
    """A server's unreviewed tools. `digest` identifies exactly this set."""

    name: str
    digest: str
    changes: list[ChangeView]
    withdrawn: list[ChangeView] = Field([], description="No longer listed, so never accepted.")
    warnings: list[str] = Field([], description="Hidden text and suspect wording in its lists.")


class Acceptance(BaseModel):
    """A request to accept changes. With `digest`, it gets 409 if the changes are others now."""

    model_config = ConfigDict(extra="forbid")

    digest: str | None = None


class Accepted(BaseModel):
    """The names of the tools that were pinned."""

    name: str
    accepted: list[str]
    unreviewed: list[str] = Field([], description="Tools that have changed again meanwhile.")
    dismissed: list[str] = Field([], description="Tools whose withdrawn text was forgotten.")


class Exemption(BaseModel):
    """One field of one tool, which may differ from the pinned definition."""

    model_config = ConfigDict(extra="forbid")

    tool: str
    field: str = Field(max_length=1000, description="A JSON pointer, such as `/description`.")
    exempt: bool = Field(True, description="False ends the exemption.")


class Exemptions(BaseModel):
    """A server's exempt fields by tool, and the tools that are still unreviewed."""

    name: str
    exempt: dict[str, list[str]]
    unreviewed: list[str]


class ImportRequest(BaseModel):
    """A config to import, as text or by URL."""

    model_config = ConfigDict(extra="forbid")

    text: str | None = Field(None, repr=False, description="The config itself.")
    url: str | None = Field(None, description="Where the gateway fetches the config.")
    dir: str | None = Field(None, description="The project's folder on the gateway's host.")
    skip_ssrf_check: bool = False


class Imported(BaseModel):
    """The servers that an import registered."""

    servers: list[ServerView]


class InstallView(BaseModel):
    """An npm install in progress."""

    packages: list[str]
    servers: list[str]
    seconds: float
    requests: int


class InstallList(BaseModel):
    """The npm installs in progress."""

    installs: list[InstallView]


def routes(registry: Registry, statuses: Statuses, revisions: Revisions | None = None) -> APIRouter:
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
        [(server, notes)] = await registry.add(
            [spec], caller.entity, caller.require_local_if_command
        )
        return view_of(server, statuses.of(server), notes)

    @router.get("/servers/{name}", dependencies=[needs("mcp_servers.read")])
    async def inspect_server(name: str) -> ServerView:
        """Only this route gives each tool's `arguments`."""
        server, declarations = (
            registry.get(name),
            revisions.policy.declarations if revisions else (),
        )
        return await asyncio.to_thread(view_of, server, statuses.of(server), (), declarations)

    @router.patch("/servers/{name}", dependencies=[needs("mcp_servers.manage")])
    async def edit_server(name: str, update: ServerUpdate, caller: Caller) -> ServerView:
        """Edit, enable or disable. Headers and variables that are left out are kept."""
        server, notes = await registry.edit(
            name, update, caller.entity, caller.require_local_if_command
        )
        return view_of(server, statuses.of(server), notes)

    @router.delete("/servers/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def remove_server(name: str, caller: Caller, id: str | None = None) -> None:
        """Remove the server, detach it from every sandbox, and delete its OAuth tokens.

        With `id`, it gets 409 if the name is another server's now.
        """
        await registry.remove(name, caller.name, id)

    return router


def review_routes(registry: Registry, refresher: ListingRefresher) -> APIRouter:
    router = admin_router("servers")

    @router.get("/servers/{name}/changes", dependencies=[needs("mcp_servers.read")])
    async def read_changes(name: str, caller: Caller, fresh: bool = False) -> ToolChanges:
        """With `fresh`, the server is listed again first, if the caller may manage or accept it."""
        if fresh and (caller.may("mcp_servers.manage") or caller.may("policies.manage")):
            await refresher.refresh(name, caller.name)
        server = registry.get(name)
        if fresh and caller.may("policies.manage"):
            await refresher.note_shown(server)
        return ToolChanges(
            name=name,
            digest=pins.digest_of_changes(server),
            changes=[change_view(server, one) for one in pins.changes(server)],
            withdrawn=[change_view(server, one) for one in pins.withdrawn_changes(server)],
            warnings=server.warnings,
        )

    @router.post("/servers/{name}/accept", dependencies=[needs("policies.manage")])
    async def accept_changes(name: str, caller: Caller, body: Acceptance | None = None) -> Accepted:
        """List the server again, and pin those of the known changes that it still lists."""
        return await accept(
            registry, refresher, registry.get(name), body.digest if body else None, caller.name
        )

    @router.post("/servers/{name}/exemptions", dependencies=[needs("policies.manage")])
    async def set_exemption(name: str, body: Exemption, caller: Caller) -> Exemptions:
        await refresher.set_exempt(name, body.tool, body.field, body.exempt, caller.name)
        server = registry.get(name)
        exempt = {tool: list(fields) for tool, fields in server.exempt.items()}
        return Exemptions(name=name, exempt=exempt, unreviewed=sorted(server.unreviewed_names))

    return router


def check_routes(registry: Registry, refresher: ListingRefresher, statuses: Statuses) -> APIRouter:
    router = admin_router("servers")

    @router.post("/servers/{name}/check", dependencies=[needs("mcp_servers.manage")])
    async def check_server(name: str, caller: Caller) -> ServerView:
        """Connect now, and refresh the status and the tools. A failure is in the status."""
        await refresher.check(registry.get(name), caller.name)
        server = registry.get(name)
        return view_of(server, statuses.of(server))

    return router


def import_routes(registry: Registry, sources: Sources, statuses: Statuses) -> APIRouter:
    router = admin_router("servers")

    @router.post("/server-imports", status_code=201, dependencies=[needs("mcp_servers.manage")])
    async def import_servers(given: ImportRequest, caller: Caller) -> Imported:
        """Register every server of another client's config, or of a bundle, or none."""
        if (given.text is None) == (given.url is None):
            raise InvalidInput("give either the config's text or its URL", field="text")
        text, public_only, skip_check = given.text or "", False, given.skip_ssrf_check
        if given.url is not None:
            text, public_only = await sources.fetch_config(given.url, skip_check=skip_check)
        specs = read_config(text, given.dir, public_only=public_only, skip_ssrf_check=skip_check)
        for spec in specs:
            precheck(spec, caller.require_local_if_command)
        added = await registry.add(specs, caller.entity, caller.require_local_if_command)
        views = (
            view_of(server, statuses.of(server), [*spec.notes, *notes])
            for spec, (server, notes) in zip(specs, added, strict=True)
        )
        return Imported(servers=list(views))

    server_file.add_routes(router, registry, statuses)
    return router


def install_routes(npx: NpxCache) -> APIRouter:
    router = admin_router("servers")

    @router.get("/installs", dependencies=[needs("mcp_servers.read")])
    async def list_installs() -> InstallList:
        """The installs under way in this process, with npm's requests to its registry so far."""
        views = [
            InstallView(
                packages=list(map(str, run.packages)),
                servers=sorted(run.servers),
                seconds=round(time.monotonic() - run.started, 1),
                requests=run.requests,
            )
            for run in npx.under_way()
        ]
        return InstallList(installs=views)

    return router


async def accept(
    registry: Registry,
    refresher: ListingRefresher,
    server: Server,
    digest: str | None,
    username: str,
) -> Accepted:
    names = await refresher.accept(server, digest, username)
    after = registry.get(server.name)
    return Accepted(
        name=server.name,
        accepted=names,
        unreviewed=sorted(after.unreviewed_names),
        dismissed=pins.dismissed(server, after),
    )


def change_view(server: Server, change: pins.Change) -> ChangeView:
    return ChangeView(
        **change._asdict(),
        change="changed" if change.pinned else "new",
        diff=change.diff(),
        exemptable_field=change.exemptable_field(server),
        warnings=warnings_for_tool(change.seen, server.name),
    )


def summary_of(server: Server, status: Status) -> ServerSummary:
    remote = server.definition.url is not None
    return ServerSummary(
        name=server.name,
        transport="remote http" if remote else "local stdio",
        type="remote" if remote else "local",
        confined=server.definition.confinement is not None,
        **status._asdict(),
    )


def view_of(
    server: Server,
    status: Status,
    notes: Sequence[str] = (),
    declarations: Sequence[Declaration] | None = None,
) -> ServerView:
    definition = server.definition
    confinement = definition.confinement or ConfinementOptions()
    return ServerView(
        **summary_of(server, status).model_dump(),
        id=server.id,
        description=definition.description,
        enabled=server.enabled,
        url=definition.url,
        command=[definition.command, *definition.args] if definition.command else None,
        dir=definition.dir,
        source=definition.source,
        identity_url=definition.identity_url,
        shared=definition.shared,
        timeout=definition.timeout,
        requires_oauth=definition.oauth is not None,
        oauth_options=msgspec.to_builtins(definition.oauth or {}),
        wants_key=definition.wants_key,
        uses_sse=definition.url is not None and definition.transport == "sse",
        has_env=bool(definition.all_env),
        has_headers=bool(definition.all_headers),
        env_names=list(definition.all_env),
        header_names=list(definition.all_headers),
        plain_env=definition.plain_env,
        plain_headers=definition.plain_headers,
        config_keys=definition.config_keys,
        read_folders=list(confinement.read),
        write_folders=list(confinement.write),
        allowed_hosts=list(confinement.hosts),
        program_files=list(confinement.program),
        tag_roots=definition.tag_roots,
        repos=list(definition.repos),
        revision=server.revision,
        tools=tool_views(server, declarations),
        stderr=server.failure.stderr if server.failure else server.stderr,
        warnings=server.warnings,
        notes=list(notes),
    )

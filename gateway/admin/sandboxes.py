"""Routes for sandboxes."""

from typing import Annotated, Any

from fastapi import APIRouter, Depends, Request
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.problems import RESPONSES
from gateway.admin.routing import Caller, admin_router, needs
from gateway.audit.refusals import RefusalAggregator
from gateway.endpoint.auth import base_url
from gateway.errors import Unauthenticated
from gateway.freezes import Freeze
from gateway.gate.views import Views
from gateway.grants import TeamGrant
from gateway.operators.permissions import Operator
from gateway.policy.compile.profiles import Mode
from gateway.policy.vocabulary import Origin
from gateway.sandboxes.agents import AgentConfig, agent_config
from gateway.sandboxes.leases import Leases
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes, require_own_token
from gateway.sandboxes.spec import SandboxSpec
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot

_bearer = HTTPBearer(auto_error=False, scheme_name="LeaseToken")


class SignInView(BaseModel):
    """A client that the person has signed in with."""

    client: str = Field(description="The name that the client gave itself.")
    expires_at: str


class SandboxView(BaseModel):
    """A sandbox, without its token."""

    id: str
    name: str
    profile: str
    mode: Mode
    servers: list[str]
    user: str | None
    teams: list[str]
    repos: list[str]
    agent: str
    config_keys: dict[str, list[str]]
    expires_at: str | None = Field(description="With a lease, each renewal moves this.")
    is_expired: bool
    created_at: str
    created_by: str
    tags: dict[str, Any] = Field({}, description="Its own, and those that the policy gives it.")
    lease_seconds: float | None = None
    origin: Origin = "operator"
    entry: str | None = Field(None, description="For a job's, its entry of issuers.yaml.")
    idle_seconds: float | None = Field(None, description="A job's is removed if unused so long.")
    sign_ins: list[SignInView] = []


class SandboxList(BaseModel):
    """All sandboxes."""

    sandboxes: list[SandboxView]


class SandboxWithToken(SandboxView):
    """A sandbox, with the URL and token that its agent connects with."""

    url: str
    token: str
    lease_token: str | None = Field(None, description="For `POST /lease`. Given only on creation.")


class TokenRotation(BaseModel):
    """Options for replacing a sandbox's token."""

    model_config = ConfigDict(extra="forbid")

    ttl: str | None = None


class SandboxTool(BaseModel):
    """A tool of a sandbox, and the reason if it is hidden from the agent."""

    name: str
    server: str | None
    hidden_because: str | None


class SandboxTools(BaseModel):
    """A sandbox's tools, including hidden ones."""

    tools: list[SandboxTool]
    freezes: list[Freeze] = Field([], description="Those on the sandbox, or on its servers.")
    grants: list[TeamGrant] = Field([], description="Those of its user.")


def routes(sandboxes: Sandboxes, views: Views, settings: Settings) -> APIRouter:
    router = admin_router("sandboxes")
    read, manage = [needs("sandboxes.read")], [needs("sandboxes.manage")]

    def managed(name: str, caller: Operator) -> Sandbox:
        caller.require_to_manage(sandbox := sandboxes.get(name, caller.may_see))
        return sandbox

    def visible(name: str, caller: Operator) -> Sandbox:
        caller.require_to_see(sandbox := sandboxes.get(name, caller.may_see))
        return sandbox

    def view_of(sandbox: Sandbox) -> SandboxView:
        computed = {
            "config_keys": sandbox.config_keys(),
            "tags": sandboxes.tags_of(sandbox),
            "expires_at": sandbox.valid_until,
            "lease_seconds": sandbox.lease.seconds if sandbox.lease else None,
            "entry": sandboxes.entry_of(sandbox),
            "idle_seconds": sandbox.ttl_seconds if sandbox.job else None,
            "sign_ins": [
                SignInView(client=one.client_name, expires_at=one.expires_at)
                for one in sandbox.current_sign_ins.values()
            ],
        }
        fields = {
            name: getattr(sandbox, name) for name in SandboxView.model_fields.keys() - computed
        }
        return SandboxView.model_validate(fields | computed)

    def with_token(sandbox: Sandbox, token: str, request: Request) -> SandboxWithToken:
        url = endpoint_url(settings, request)
        return SandboxWithToken(**view_of(sandbox).model_dump(), url=url, token=token)

    @router.get("/sandboxes", dependencies=read)
    async def list_sandboxes(caller: Caller) -> SandboxList:
        """List all sandboxes, or without `sandboxes.read_all`, the caller's own."""
        own = filter(caller.may_see, sandboxes.all.values())
        return SandboxList(sandboxes=[view_of(sandbox) for sandbox in own])

    @router.post("/sandboxes", status_code=201, dependencies=manage)
    async def create_sandbox(
        spec: SandboxSpec, caller: Caller, request: Request
    ) -> SandboxWithToken:
        """Create a sandbox. Its token is returned only in this response."""
        caller.require_to_create(spec)
        sandbox, token, lease_token = await sandboxes.create_with_lease(
            caller.with_own_user(spec), caller.name, caller.teams
        )
        return with_token(sandbox, token, request).model_copy(update={"lease_token": lease_token})

    @router.get("/sandboxes/{name}", dependencies=read)
    async def inspect_sandbox(name: str, caller: Caller) -> SandboxView:
        return view_of(visible(name, caller))

    @router.delete("/sandboxes/{name}", status_code=204, dependencies=manage)
    async def remove_sandbox(name: str, caller: Caller) -> None:
        """Remove a sandbox. Its token stops working at once."""
        await sandboxes.remove(managed(name, caller), caller.name)

    @router.post("/sandboxes/{name}/token", dependencies=manage)
    async def rotate_sandbox_token(
        name: str, caller: Caller, request: Request, body: TokenRotation | None = None
    ) -> SandboxWithToken:
        """Replace the token. The old one stops working at once; the new one is shown only here."""
        sandbox, ttl = managed(name, caller), body.ttl if body else None
        rotated = await sandboxes.rotate_token(sandbox, ttl, caller.name, caller.teams)
        return with_token(*rotated, request)

    @router.put("/sandboxes/{name}/servers/{server}", dependencies=manage)
    async def load_server(name: str, server: str, caller: Caller) -> SandboxView:
        return view_of(await sandboxes.contents.load(managed(name, caller), server, caller.name))

    @router.delete("/sandboxes/{name}/servers/{server}", dependencies=manage)
    async def unload_server(name: str, server: str, caller: Caller) -> SandboxView:
        return view_of(await sandboxes.contents.unload(managed(name, caller), server, caller.name))

    @router.get("/sandboxes/{name}/tools", dependencies=read)
    async def list_sandbox_tools(name: str, caller: Caller) -> SandboxTools:
        """List tools by the names the sandbox uses, even hidden ones. Built-ins have no server."""
        view = await views.of(visible(name, caller).id, "handshake")
        tools = [
            SandboxTool(
                name=one.name, server=one.item.server or None, hidden_because=one.hidden_because
            )
            for one in await view.entries("tools")
        ]
        return SandboxTools(tools=tools, freezes=view.freezes, grants=list(view.grants))

    @router.get("/sandboxes/{name}/config", dependencies=read)
    async def write_agent_config(
        name: str, caller: Caller, request: Request, agent: str = ""
    ) -> AgentConfig:
        """Get the MCP config for an agent, by default the sandbox's own.

        The config reads the token from MCP_GATEWAY_TOKEN.
        """
        sandbox = visible(name, caller)
        if not sandbox.job:  # A job's JWT can stand in that variable.
            require_own_token(sandbox)
        return agent_config(agent or sandbox.agent, endpoint_url(settings, request))

    return router


def lease_routes(leases: Leases, snapshot: Snapshot, refusals: RefusalAggregator) -> APIRouter:
    """No operator's token is needed, since that may expire long before the agent is done."""
    router = APIRouter(tags=["sandboxes"], responses=RESPONSES)

    @router.post("/lease", status_code=204)
    async def renew_lease(
        request: Request, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
    ) -> None:
        """Renew the lease whose `lease_token` is sent as `Authorization: Bearer`."""
        await snapshot.refresh()  # Another replica may have made the sandbox.
        try:
            await leases.renew(given.credentials if given else "")
        except Unauthenticated as refusal:
            address = request.client.host if request.client else ""
            refusals.note("authentication", "admin", refusal.message, address)
            raise

    return router


def endpoint_url(settings: Settings, request: Request) -> str:
    return f"{base_url(settings, request)}/mcp"

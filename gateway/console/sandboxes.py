"""Pages for sandboxes."""

from starlette.responses import Response

from gateway.console.routing import PageRequest, Pages
from gateway.gate.views import Views
from gateway.keys import token_hash
from gateway.registry.service import Registry
from gateway.revisions.service import Revisions
from gateway.sandboxes.agents import AGENTS, agent_config
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.sandboxes.spec import SandboxSpec
from gateway.text import parse_tags
from gateway.trackers.service import Owner, Trackers

_MANY = 200  # A longer list would hold up the event loop.
_REVOKING = {
    "operator": "Its token stops working and its calls end at once.",
    "job": "Its calls end at once, but the job's next request makes it again.",
    "sign-in": "Its calls end at once, and its user must sign in again with each client.",
}


def add_pages(
    pages: Pages,
    sandboxes: Sandboxes,
    views: Views,
    registry: Registry,
    revisions: Revisions,
    trackers: Trackers | None = None,
) -> None:
    def managed(request: PageRequest) -> Sandbox:
        sandbox = sandboxes.get(request.path("name"), request.operator.may_see)
        request.operator.require_to_manage(sandbox)
        request.require_same(sandbox.id, f"the sandbox {sandbox.name}")
        return sandbox

    def token_page(request: PageRequest, sandbox: Sandbox, token: str) -> Response:
        url = f"{pages.base_url(request)}/mcp"
        agents = sorted(AGENTS, key=lambda agent: agent != sandbox.agent.lower())
        configs = [agent_config(agent, url, token) for agent in agents]
        return request.page(
            "sandbox_token.html", sandbox=sandbox, url=url, token=token, configs=configs
        )

    def to_token_page(request: PageRequest, sandbox: Sandbox, token: str) -> Response:
        if request.is_from_program:
            return token_page(request, sandbox, token)
        return request.redirect_with_secret(f"/sandboxes/{sandbox.name}/connect", token)

    @pages.get("/sandboxes", "sandboxes.read")
    async def show_all(request: PageRequest) -> Response:
        own = list(filter(request.operator.may_see, sandboxes.all.values()))
        if len(own) > _MANY:
            return await request.large_page("sandboxes.html", sandboxes=own)
        return request.page("sandboxes.html", sandboxes=own)

    @pages.get("/create-sandbox", "sandboxes.manage")
    async def show_create(request: PageRequest) -> Response:
        servers = [name for name, server in registry.servers.items() if server.enabled]
        profiles = revisions.policy.profiles
        return request.page("sandbox_form.html", profiles=profiles, servers=servers, agents=AGENTS)

    @pages.post("/create-sandbox", "sandboxes.manage")
    async def create(request: PageRequest) -> Response:
        with request.attempt():
            spec = SandboxSpec(
                name=request.text("name"),
                profile=request.text("profile") or "default",
                static_mcp=request.texts("static_mcp") if request.text("set") == "static" else None,
                user=request.text("user") or None,
                teams=request.names("teams"),
                repos=request.names("repos"),
                agent=request.text("agent"),
                ttl=request.text("ttl") or None,
                tags=parse_tags(filter(str.strip, request.text("tags").splitlines())),
            )
            operator = request.operator
            operator.require_to_create(spec)
            sandbox, token, _ = await sandboxes.create_with_lease(
                operator.with_own_user(spec), operator.name, operator.teams
            )
            return to_token_page(request, sandbox, token)
        return await show_create(request)

    @pages.get("/sandboxes/{name}/connect", "sandboxes.manage")
    async def show_token(request: PageRequest) -> Response:
        sandbox, token = managed(request), request.secret()
        if token_hash(token) != sandbox.token_hash:
            notice = "The token can no longer be shown. If it was not copied, make a new one."
            return request.redirect(f"/sandboxes/{sandbox.name}", notice, "info")
        return token_page(request, sandbox, token)

    @pages.get("/sandboxes/{name}", "sandboxes.read")
    async def show(request: PageRequest) -> Response:
        sandbox = sandboxes.get(request.path("name"), request.operator.may_see)
        request.operator.require_to_see(sandbox)
        view = await views.of(sandbox.id, "handshake")
        attachable = [server.name for server in sandboxes.attachable_servers(sandbox)]
        figures = []
        if trackers and request.operator.may("audit.read"):
            with request.attempt():  # The page must still offer to revoke the sandbox.
                figures = (await trackers.figures(Owner(sandbox.name))).figures
        return request.page(
            "sandbox.html",
            figures=figures,
            sandbox=sandbox,
            tags=[f"{key}={value}" for key, value in sandboxes.tags_of(sandbox).items()],
            entry=sandboxes.entry_of(sandbox),
            tools=await view.entries("tools"),
            usable=view.servers,
            is_frozen=view.freeze_on(None) is not None,
            grants=view.grants,
            loadable=[name for name in attachable if name not in sandbox.servers],
            may_manage=request.operator.may_manage(sandbox),
        )

    @pages.post("/sandboxes/{name}/load", "sandboxes.manage")
    async def load(request: PageRequest) -> Response:
        sandbox, server = managed(request), request.text("server")
        with request.attempt():
            await sandboxes.contents.load(sandbox, server, request.operator.name)
            return request.redirect(f"/sandboxes/{sandbox.name}", f"{server} is loaded.")
        return await show(request)

    @pages.post("/sandboxes/{name}/unload", "sandboxes.manage")
    async def unload(request: PageRequest) -> Response:
        sandbox, server = managed(request), request.text("server")
        with request.attempt():
            await sandboxes.contents.unload(sandbox, server, request.operator.name)
            return request.redirect(f"/sandboxes/{sandbox.name}", f"{server} is unloaded.")
        return await show(request)

    @pages.get("/sandboxes/{name}/token", "sandboxes.manage")
    async def ask_to_rotate(request: PageRequest) -> Response:
        sandbox = managed(request)
        return request.page(
            "confirm.html",
            identity=sandbox.id,
            question=f"Give the sandbox {sandbox.name} a new token?",
            consequence="Its present token stops working at once.",
            verb="Replace token",
            back=f"/sandboxes/{sandbox.name}",
        )

    @pages.post("/sandboxes/{name}/token", "sandboxes.manage")
    async def rotate(request: PageRequest) -> Response:
        operator = request.operator
        rotated = await sandboxes.rotate_token(
            managed(request), None, operator.name, operator.teams
        )
        return to_token_page(request, *rotated)

    @pages.get("/sandboxes/{name}/revoke", "sandboxes.manage")
    async def ask_to_revoke(request: PageRequest) -> Response:
        sandbox = managed(request)
        return request.page(
            "confirm.html",
            identity=sandbox.id,
            question=f"Revoke the sandbox {sandbox.name}?",
            consequence=f"{_REVOKING[sandbox.origin]} Its records stay.",
            verb="Revoke",
            back=f"/sandboxes/{sandbox.name}",
        )

    @pages.post("/sandboxes/{name}/revoke", "sandboxes.manage")
    async def revoke(request: PageRequest) -> Response:
        sandbox = managed(request)
        await sandboxes.remove(sandbox, request.operator.name)
        return request.redirect("/sandboxes", f"{sandbox.name} is revoked.")

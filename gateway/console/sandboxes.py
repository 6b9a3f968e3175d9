"""Pages for sandboxes."""

from starlette.responses import Response

from gateway.console.routing import PageRequest, Pages
from gateway.gate.views import Views
from gateway.registry.service import Registry
from gateway.revisions.service import Revisions
from gateway.sandboxes.agents import AGENTS, agent_config
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.sandboxes.spec import SandboxSpec


def add_pages(
    pages: Pages, sandboxes: Sandboxes, views: Views, registry: Registry, revisions: Revisions
) -> None:
    def managed(visit: PageRequest) -> Sandbox:
        sandbox = sandboxes.get(visit.path("name"))
        visit.operator.require_to_manage(sandbox)
        return sandbox

    def token_page(visit: PageRequest, sandbox: Sandbox, token: str) -> Response:
        url = f"{pages.base_url(visit)}/mcp"
        agents = sorted(AGENTS, key=lambda agent: agent != sandbox.agent.lower())
        configs = [agent_config(agent, url, token) for agent in agents]
        return visit.page(
            "sandbox_token.html", sandbox=sandbox, url=url, token=token, configs=configs
        )

    @pages.get("/sandboxes", "sandboxes.read")
    async def show_all(visit: PageRequest) -> Response:
        return visit.page("sandboxes.html", sandboxes=sandboxes.all.values())

    @pages.get("/create-sandbox", "sandboxes.manage")
    async def show_create(visit: PageRequest) -> Response:
        servers = [name for name, server in registry.servers.items() if server.enabled]
        profiles = revisions.policy.profiles
        return visit.page("sandbox_form.html", profiles=profiles, servers=servers, agents=AGENTS)

    @pages.post("/create-sandbox", "sandboxes.manage")
    async def create(visit: PageRequest) -> Response:
        with visit.attempt():
            spec = SandboxSpec(
                name=visit.text("name"),
                profile=visit.text("profile") or "default",
                static_mcp=visit.texts("static_mcp") if visit.text("set") == "static" else None,
                user=visit.text("user") or None,
                teams=visit.names("teams"),
                repos=visit.names("repos"),
                agent=visit.text("agent"),
                ttl=visit.text("ttl") or None,
            )
            visit.operator.require_to_create(spec)
            return token_page(visit, *await sandboxes.create(spec, visit.operator.name))
        return await show_create(visit)

    @pages.get("/sandboxes/{name}", "sandboxes.read")
    async def show(visit: PageRequest) -> Response:
        sandbox = sandboxes.get(visit.path("name"))
        view = await views.of(sandbox.id, "handshake")
        attachable = [server.name for server in sandboxes.attachable_servers(sandbox)]
        return visit.page(
            "sandbox.html",
            sandbox=sandbox,
            tools=await view.entries("tools"),
            usable=view.servers,
            loadable=[name for name in attachable if name not in sandbox.servers],
            may_manage=visit.operator.may_manage(sandbox),
        )

    @pages.post("/sandboxes/{name}/load", "sandboxes.manage")
    async def load(visit: PageRequest) -> Response:
        sandbox, server = managed(visit), visit.text("server")
        with visit.attempt():
            await sandboxes.contents.load(sandbox, server, visit.operator.name)
            return visit.go(f"/sandboxes/{sandbox.name}", f"{server} is loaded.")
        return await show(visit)

    @pages.post("/sandboxes/{name}/unload", "sandboxes.manage")
    async def unload(visit: PageRequest) -> Response:
        sandbox, server = managed(visit), visit.text("server")
        with visit.attempt():
            await sandboxes.contents.unload(sandbox, server, visit.operator.name)
            return visit.go(f"/sandboxes/{sandbox.name}", f"{server} is unloaded.")
        return await show(visit)

    @pages.get("/sandboxes/{name}/token", "sandboxes.manage")
    async def ask_to_rotate(visit: PageRequest) -> Response:
        name = managed(visit).name
        return visit.page(
            "confirm.html",
            question=f"Give the sandbox {name} a new token?",
            consequence="Its present token stops working at once.",
            verb="Replace token",
            back=f"/sandboxes/{name}",
        )

    @pages.post("/sandboxes/{name}/token", "sandboxes.manage")
    async def rotate(visit: PageRequest) -> Response:
        rotated = await sandboxes.rotate_token(managed(visit), None, visit.operator.name)
        return token_page(visit, *rotated)

    @pages.get("/sandboxes/{name}/revoke", "sandboxes.manage")
    async def ask_to_revoke(visit: PageRequest) -> Response:
        name = managed(visit).name
        return visit.page(
            "confirm.html",
            question=f"Revoke the sandbox {name}?",
            consequence="Its token stops working and its calls end at once. Its records stay.",
            verb="Revoke",
            back=f"/sandboxes/{name}",
        )

    @pages.post("/sandboxes/{name}/revoke", "sandboxes.manage")
    async def revoke(visit: PageRequest) -> Response:
        sandbox = managed(visit)
        await sandboxes.remove(sandbox, visit.operator.name)
        return visit.go("/sandboxes", f"{sandbox.name} is revoked.")

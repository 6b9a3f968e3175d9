"""Pages for registered servers."""

from starlette.responses import Response

from gateway.admin.servers import view_of
from gateway.console import server_form
from gateway.console.routing import PageRequest, Pages
from gateway.errors import InvalidInput
from gateway.registry import pins
from gateway.registry.credentials import Credentials
from gateway.registry.listings import ListingRefresher
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Definition
from gateway.registry.service import Registry
from gateway.registry.spec import ServerUpdate
from gateway.registry.status import Statuses
from gateway.text import count_of


def add_pages(
    pages: Pages,
    registry: Registry,
    statuses: Statuses,
    refresher: ListingRefresher,
    credentials: Credentials,
    oauth: OAuth,
) -> None:
    def detail(visit: PageRequest, **more: str) -> Response:
        server = registry.get(visit.path("name"))
        return visit.page(
            "server.html",
            server=view_of(server, statuses.of(server)),
            command_line=server_form.command_line_of(server.definition),
            secrets=credentials.presence(server),
            changes=pins.changes(server),
            digest=pins.digest_of_changes(server),
            auth_state=oauth.state(server) if server.definition.oauth else None,
            auth_url=more.get("auth_url"),
        )

    def form_page(visit: PageRequest, stored: Definition | None) -> Response:
        plain = server_form.plain_rows_of(visit.form)
        return visit.page("server_form.html", stored=stored, plain=plain)

    def back(visit: PageRequest, news: str) -> Response:
        return visit.go(f"/servers/{registry.get(visit.path('name')).name}", news)

    @pages.get("/servers", "mcp_servers.read")
    async def show_all(visit: PageRequest) -> Response:
        views = [view_of(server, statuses.of(server)) for server in registry.servers.values()]
        return visit.page("servers.html", servers=views)

    @pages.get("/add-server", "mcp_servers.manage")
    async def show_add(visit: PageRequest) -> Response:
        return form_page(visit, None)

    @pages.post("/add-server", "mcp_servers.manage")
    async def add(visit: PageRequest) -> Response:
        with visit.attempt():
            spec, operator = server_form.new_server(visit), visit.operator
            [(server, notes)] = await registry.add([spec], operator.entity, operator.vet_server)
            return visit.go(
                f"/servers/{server.name}", " ".join([f"{server.name} is added.", *notes])
            )
        return await show_add(visit)

    @pages.get("/servers/{name}", "mcp_servers.read")
    async def show(visit: PageRequest) -> Response:
        return detail(visit)

    @pages.get("/servers/{name}/edit", "mcp_servers.manage")
    async def show_edit(visit: PageRequest) -> Response:
        server = registry.get(visit.path("name"))
        visit.operator.vet_server(server.definition)
        visit.form = visit.form or server_form.filled_from(server)
        return form_page(visit, server.definition)

    @pages.post("/servers/{name}/edit", "mcp_servers.manage")
    async def edit(visit: PageRequest) -> Response:
        server, operator = registry.get(visit.path("name")), visit.operator
        with visit.attempt():
            update = server_form.update_of(visit, server.definition)
            await registry.edit(server.name, update, operator.entity, operator.vet_server)
            return back(visit, f"{server.name} is saved.")
        return await show_edit(visit)

    @pages.post("/servers/{name}/enabled", "mcp_servers.manage")
    async def switch(visit: PageRequest) -> Response:
        update, operator = ServerUpdate(enabled=visit.text("enabled") == "true"), visit.operator
        server, _ = await registry.edit(
            visit.path("name"), update, operator.entity, operator.vet_server
        )
        return visit.go(
            "/servers", f"{server.name} is {'enabled' if server.enabled else 'disabled'}."
        )

    @pages.get("/servers/{name}/delete", "mcp_servers.manage")
    async def ask_to_delete(visit: PageRequest) -> Response:
        name = registry.get(visit.path("name")).name
        return visit.page(
            "confirm.html",
            question=f"Delete the server {name}?",
            consequence="It is taken from every sandbox at once. Its OAuth tokens, and the values "
            "typed into its headers and variables, are deleted.",
            verb="Delete",
            back=f"/servers/{name}",
        )

    @pages.post("/servers/{name}/delete", "mcp_servers.manage")
    async def delete(visit: PageRequest) -> Response:
        await registry.remove(visit.path("name"), visit.operator.name)
        return visit.go("/servers", f"{visit.path('name')} is deleted.")

    @pages.post("/servers/{name}/secret", "mcp_servers.manage")
    async def set_secret(visit: PageRequest) -> Response:
        definition = registry.get(visit.path("name")).definition
        visit.operator.vet_secrets_of(definition)
        with visit.attempt():
            name, value = definition.secret_name(visit.text("secret")), visit.text("value")
            if not value:
                raise InvalidInput("the value is empty")
            await credentials.set(name, value, visit.operator.name)
            return back(visit, f"The secret {name} is set.")
        return detail(visit)

    @pages.post("/servers/{name}/accept", "policies.manage")
    async def accept(visit: PageRequest) -> Response:
        with visit.attempt():
            server = registry.get(visit.path("name"))
            names = await refresher.accept(server, visit.text("digest"), visit.operator.name)
            return back(visit, f"{count_of(len(names), 'tool')} accepted.")
        return detail(visit)

    @pages.post("/servers/{name}/authorize", "mcp_servers.manage")
    async def authorize(visit: PageRequest) -> Response:
        server = registry.get(visit.path("name"))
        with visit.attempt():
            callback = f"{pages.base_url(visit)}/servers/{server.name}/authorized"
            url = await oauth.begin_at(server, visit.operator.name, callback)
            return detail(visit, auth_url=url)  # The CSP lets no form lead to another site.
        return detail(visit)

    @pages.get("/servers/{name}/authorized", "mcp_servers.manage")
    @pages.get("/servers/{name}/authorized/{issuer_hash}", "mcp_servers.manage")
    async def authorized(visit: PageRequest) -> Response:
        name, username = registry.get(visit.path("name")).name, visit.operator.name
        with visit.attempt():
            await oauth.finish(str(visit.request.url), (name, username))
            await refresher.refresh(name, username)
            return back(visit, f"{name} is authorized.")
        return detail(visit)

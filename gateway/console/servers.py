"""Pages for registered servers."""

import asyncio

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
from gateway.registry.server_file.export import export
from gateway.registry.service import Registry
from gateway.registry.spec import ServerUpdate
from gateway.registry.status import Statuses
from gateway.revisions.service import Revisions
from gateway.text import count_of


def add_pages(
    pages: Pages,
    registry: Registry,
    statuses: Statuses,
    refresher: ListingRefresher,
    credentials: Credentials,
    oauth: OAuth,
    revisions: Revisions | None = None,
) -> None:
    def detail(request: PageRequest, **more: str) -> Response:
        server = registry.get(request.path("name"))
        declarations = revisions.policy.declarations if revisions else ()
        return request.page(
            "server.html",
            server=view_of(server, statuses.of(server), declarations=declarations),
            command_line=server_form.command_line_of(server.definition),
            secrets=credentials.presence(server),
            changes=[(one, one.exemptable_field(server)) for one in pins.changes(server)],
            withdrawn=pins.withdrawn_changes(server),
            digest=pins.digest_of_changes(server),
            auth_state=oauth.state(server) if server.definition.oauth else None,
            auth_url=more.get("auth_url"),
        )

    def form_page(request: PageRequest, stored: Definition | None) -> Response:
        plain = server_form.plain_rows_of(request.form)
        return request.page("server_form.html", stored=stored, plain=plain)

    def back_to_server(request: PageRequest, notice: str) -> Response:
        return request.redirect(f"/servers/{registry.get(request.path('name')).name}", notice)

    @pages.get("/servers", "mcp_servers.read")
    async def show_all(request: PageRequest) -> Response:
        views = [view_of(server, statuses.of(server)) for server in registry.servers.values()]
        return request.page("servers.html", servers=views)

    @pages.get("/export-servers", "mcp_servers.read")
    async def download(request: PageRequest) -> Response:
        exported = await asyncio.to_thread(export, registry.servers.values())
        headers = {"Content-Disposition": 'attachment; filename="servers.yaml"'}
        return Response(exported.text, headers=headers, media_type="application/yaml")

    @pages.get("/add-server", "mcp_servers.manage")
    async def show_add(request: PageRequest) -> Response:
        return form_page(request, None)

    @pages.post("/add-server", "mcp_servers.manage")
    async def add(request: PageRequest) -> Response:
        with request.attempt():
            spec, operator = server_form.new_server(request), request.operator
            [(server, notes)] = await registry.add(
                [spec], operator.entity, operator.require_local_if_command
            )
            return request.redirect(
                f"/servers/{server.name}", " ".join([f"{server.name} is added.", *notes])
            )
        return await show_add(request)

    @pages.get("/servers/{name}", "mcp_servers.read")
    async def show(request: PageRequest) -> Response:
        return detail(request)

    @pages.get("/servers/{name}/edit", "mcp_servers.manage")
    async def show_edit(request: PageRequest) -> Response:
        server = registry.get(request.path("name"))
        request.operator.require_local_if_command(server.definition)
        request.form = request.form or server_form.filled_from(server)
        return form_page(request, server.definition)

    @pages.post("/servers/{name}/edit", "mcp_servers.manage")
    async def edit(request: PageRequest) -> Response:
        server, operator = registry.get(request.path("name")), request.operator
        with request.attempt():
            update = server_form.update_of(request, server.definition)
            _, notes = await registry.edit(
                server.name, update, operator.entity, operator.require_local_if_command
            )
            return back_to_server(request, " ".join([f"{server.name} is saved.", *notes]))
        return await show_edit(request)

    @pages.post("/servers/{name}/enabled", "mcp_servers.manage")
    async def switch(request: PageRequest) -> Response:
        update = ServerUpdate(enabled=request.text("enabled") == "true")
        operator = request.operator
        server, _ = await registry.edit(
            request.path("name"), update, operator.entity, operator.require_local_if_command
        )
        return request.redirect(
            "/servers", f"{server.name} is {'enabled' if server.enabled else 'disabled'}."
        )

    @pages.get("/servers/{name}/delete", "mcp_servers.manage")
    async def ask_to_delete(request: PageRequest) -> Response:
        name = registry.get(request.path("name")).name
        return request.page(
            "confirm.html",
            question=f"Delete the server {name}?",
            consequence="It is detached from every sandbox at once. Its OAuth tokens, and the "
            "values typed into its headers and variables, are deleted.",
            verb="Delete",
            back=f"/servers/{name}",
        )

    @pages.post("/servers/{name}/delete", "mcp_servers.manage")
    async def delete(request: PageRequest) -> Response:
        await registry.remove(request.path("name"), request.operator.name)
        return request.redirect("/servers", f"{request.path('name')} is deleted.")

    @pages.post("/servers/{name}/secret", "mcp_servers.manage")
    async def set_secret(request: PageRequest) -> Response:
        definition = registry.get(request.path("name")).definition
        request.operator.require_local_for_secrets(definition)
        with request.attempt():
            name, value = definition.secret_name(request.text("secret")), request.text("value")
            if not value:
                raise InvalidInput("the value is empty")
            await credentials.set(name, value, request.operator.name)
            return back_to_server(request, f"The secret {name} is set.")
        return detail(request)

    @pages.post("/servers/{name}/accept", "policies.manage")
    async def accept(request: PageRequest) -> Response:
        with request.attempt():
            server = registry.get(request.path("name"))
            names = await refresher.accept(server, request.text("digest"), request.operator.name)
            notice = f"{count_of(len(names), 'tool')} accepted."
            if registry.get(server.name).unreviewed:
                notice += " The server has changed the tools below again."
            return back_to_server(request, notice)
        return detail(request)

    @pages.post("/servers/{name}/exemptions", "policies.manage")
    async def set_exemption(request: PageRequest) -> Response:
        with request.attempt():
            name, is_exempt = request.path("name"), request.text("exempt") == "true"
            tool, field = request.text("tool"), request.text("field")
            await refresher.set_exempt(name, tool, field, is_exempt, request.operator.name)
            return back_to_server(request, f"The field is {'' if is_exempt else 'not '}exempt now.")
        return detail(request)

    @pages.post("/servers/{name}/check", "mcp_servers.manage")
    async def check(request: PageRequest) -> Response:
        name = request.path("name")
        await refresher.check(registry.get(name), request.operator.name)
        status = statuses.of(registry.get(name)).status
        return back_to_server(request, f"{name} was checked. Its status is {status}.")

    @pages.post("/servers/{name}/authorize", "mcp_servers.manage")
    async def authorize(request: PageRequest) -> Response:
        server = registry.get(request.path("name"))
        with request.attempt():
            callback = f"{pages.base_url(request)}/servers/{server.name}/authorized"
            url = await oauth.begin_at(server, request.operator.name, callback)
            return detail(request, auth_url=url)  # The CSP forbids a cross-site redirect.
        return detail(request)

    @pages.get("/servers/{name}/authorized", "mcp_servers.manage")
    @pages.get("/servers/{name}/authorized/{issuer_hash}", "mcp_servers.manage")
    async def authorized(request: PageRequest) -> Response:
        name, username = registry.get(request.path("name")).name, request.operator.name
        with request.attempt():
            await oauth.finish(str(request.request.url), (name, username))
            await refresher.refresh(name, username)
            return back_to_server(request, f"{name} is authorized.")
        return detail(request)

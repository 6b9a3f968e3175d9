"""Pages for registered servers."""

import asyncio
import re
from typing import Any

from starlette.responses import Response

from gateway.admin.servers import accept, change_view, view_of
from gateway.console import server_form, server_merge
from gateway.console.routing import Form, PageRequest, Pages
from gateway.errors import InvalidInput
from gateway.policy.vocabulary import is_in_label
from gateway.registry import pins, placeholders
from gateway.registry.credentials import Credentials, SecretsNeeded
from gateway.registry.listings import ListingRefresher
from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Definition, Server, require_unchanged
from gateway.registry.server_file.export import export
from gateway.registry.service import Registry
from gateway.registry.spec import MAX_SECRET_CHARACTERS, ServerUpdate
from gateway.registry.status import Statuses
from gateway.revisions.service import Revisions
from gateway.text import count_of, join_tool


def add_pages(
    pages: Pages,
    registry: Registry,
    statuses: Statuses,
    refresher: ListingRefresher,
    credentials: Credentials,
    oauth: OAuth,
    revisions: Revisions | None = None,
) -> None:
    def server_of_form(request: PageRequest) -> Server:
        """The server that the posted form was made for."""
        server = registry.get(request.path("name"))
        request.require_same(server.id, f"the server {server.name}")
        return server

    def redirect_uri(request: PageRequest, name: str) -> str:
        return f"{pages.base_url(request)}/servers/{name}/authorized"

    async def detail(request: PageRequest) -> Response:
        server = registry.get(request.path("name"))
        definition = server.definition
        declarations = revisions.policy.declarations if revisions else ()
        link = request.keys.state.open(
            request.query.get("link", ""), _link_binding(request, server)
        )
        view = await asyncio.to_thread(view_of, server, statuses.of(server), (), declarations)
        return request.page(
            "server.html",
            server=view,
            tool_filter=(wanted := request.query.get("tool", "").strip()),
            tools=[one for one in view.tools if _matches(wanted, server.name, one.name)],
            command_line=server_form.command_line_of(definition),
            secrets=credentials.presence(server),
            secret_uses=_secret_uses(definition),
            changes=[change_view(server, one) for one in pins.changes(server)],
            withdrawn=pins.withdrawn_changes(server),
            digest=pins.digest_of_changes(server),
            auth_state=oauth.state(server) if definition.oauth else None,
            auth_url=link and link.decode(),
            redirect_uri=redirect_uri(request, server.name),
        )

    def form_page(request: PageRequest, server: Server | None, **more: Any) -> Response:
        needed = request.error if isinstance(request.error, SecretsNeeded) else None
        named = [*request.texts("secret_name"), *(needed.named if needed else ())]
        return request.page(
            "server_form.html",
            stored=server and server.definition,
            plain=server_form.plain_rows_of(request.form),
            needed=needed,
            named_secrets=list(dict.fromkeys(named)),
            redirect_uri=redirect_uri(request, server.name if server else "NAME"),
            **more,
        )

    def back_to_server(request: PageRequest, notice: str, name: str = "") -> Response:
        """The notice is green only if the server works."""
        server = registry.get(name or request.path("name"))
        is_well = statuses.of(server).status in ("ready", "disabled")
        return request.redirect(f"/servers/{server.name}", notice, "good" if is_well else "warn")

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
            notice = _sentences([f"{server.name} is added", *notes])
            return back_to_server(request, notice, server.name)
        return await show_add(request)

    @pages.get("/servers/{name}", "mcp_servers.read")
    async def show(request: PageRequest) -> Response:
        return await detail(request)

    @pages.get("/servers/{name}/edit", "mcp_servers.manage")
    async def show_edit(request: PageRequest) -> Response:
        server = registry.get(request.path("name"))
        request.operator.require_local_if_command(server.definition)
        if not request.form:
            original = ("original", server_merge.original_of(server))
            request.form = Form([*server_form.filled_from(server).multi_items(), original])
        elif request.text("identity") not in ("", server.id):
            return form_page(request, server, is_replaced=True)
        elif request.text("revision") != str(server.revision):
            merged = server_merge.merge(request.form, server)
            request.form = merged.form
            return form_page(request, server, merged=merged)
        return form_page(request, server)

    @pages.post("/servers/{name}/edit", "mcp_servers.manage")
    async def edit(request: PageRequest) -> Response:
        with request.attempt():
            server, operator = server_of_form(request), request.operator
            _require_revision(request, server)  # First, since the form is read against it.
            _, notes = await registry.edit(
                server.name,
                server_form.update_of(request, server.definition),
                operator.entity,
                operator.require_local_if_command,
                allow_missing_secrets=False,
            )
            return back_to_server(request, _sentences([f"{server.name} is saved", *notes]))
        return await show_edit(request)

    @pages.post("/servers/{name}/enabled", "mcp_servers.manage")
    async def switch(request: PageRequest) -> Response:
        with request.attempt():
            server, operator = server_of_form(request), request.operator
            update = ServerUpdate(enabled=request.text("enabled") == "true", id=server.id)
            await registry.edit(
                server.name, update, operator.entity, operator.require_local_if_command
            )
            state = "enabled" if update.enabled else "disabled"
            return request.redirect("/servers", f"{server.name} is {state}.")
        return await show_all(request)

    @pages.get("/servers/{name}/delete", "mcp_servers.manage")
    async def ask_to_delete(request: PageRequest) -> Response:
        server = registry.get(request.path("name"))
        consequence = (
            "It is detached from every sandbox at once. Its OAuth tokens, and the values typed "
            "into its headers and variables, are deleted."
        )
        if staying := credentials.named_for(server.definition):
            consequence += (
                f" These named secrets stay until cedargate secret rm: {', '.join(staying)}."
            )
        return request.page(
            "confirm.html",
            question=f"Delete the server {server.name}?",
            consequence=consequence,
            verb="Delete",
            back=f"/servers/{server.name}",
            identity=server.id,
        )

    @pages.post("/servers/{name}/delete", "mcp_servers.manage")
    async def delete(request: PageRequest) -> Response:
        with request.attempt():
            server = server_of_form(request)
            await registry.remove(server.name, request.operator.name, server.id)
            return request.redirect("/servers", f"{server.name} is deleted.")
        return await show_all(request)

    @pages.post("/servers/{name}/secret", "mcp_servers.manage")
    async def set_secret(request: PageRequest) -> Response:
        with request.attempt():
            server = server_of_form(request)
            request.operator.require_local_for_secrets(server.definition)
            _require_revision(request, server)  # An edit may have changed where the value goes.
            name = server.definition.secret_name(request.text("secret"))
            await credentials.set(name, _secret_value(request), request.operator.name, server)
            return back_to_server(request, f"The secret {name} is set.")
        return await detail(request)

    @pages.post("/servers/{name}/accept", "policies.manage")
    async def accept_changes(request: PageRequest) -> Response:
        with request.attempt():
            server, digest = server_of_form(request), request.text("digest")
            done = await accept(registry, refresher, server, digest, request.operator.name)
            parts = [f"{count_of(len(done.accepted), 'tool')} accepted"] if done.accepted else []
            if gone := ", ".join(join_tool(server.name, tool) for tool in done.dismissed):
                parts.append(f"A text that the server no longer lists is dismissed: {gone}")
            if done.unreviewed:
                parts.append("The server has changed the tools below again")
            return back_to_server(request, _sentences(parts or ["Nothing was left to review"]))
        return await detail(request)

    @pages.post("/servers/{name}/exemptions", "policies.manage")
    async def set_exemption(request: PageRequest) -> Response:
        with request.attempt():
            server, is_exempt = server_of_form(request), request.text("exempt") == "true"
            tool, field = request.text("tool"), request.text("field")
            await refresher.set_exempt(
                server.name, tool, field, is_exempt, request.operator.name, server.id
            )
            return back_to_server(request, f"The field is {'' if is_exempt else 'not '}exempt now.")
        return await detail(request)

    @pages.post("/servers/{name}/check", "mcp_servers.manage")
    async def check(request: PageRequest) -> Response:
        with request.attempt():
            server = server_of_form(request)
            await refresher.check(server, request.operator.name)
            status = statuses.of(registry.get(server.name)).status
            return back_to_server(request, f"{server.name} was checked. Its status is {status}.")
        return await detail(request)

    @pages.post("/servers/{name}/authorize", "mcp_servers.manage")
    async def authorize(request: PageRequest) -> Response:
        with request.attempt():
            server = server_of_form(request)
            callback = redirect_uri(request, server.name)
            url = await oauth.begin_at(server, request.operator.name, callback)
            # The CSP forbids a form's cross-site redirect, so the next page links to the provider.
            link = request.keys.state.seal(url.encode(), _link_binding(request, server))
            return request.redirect(f"/servers/{server.name}?link={link}")
        return await detail(request)

    @pages.get("/servers/{name}/authorized", "mcp_servers.manage")
    @pages.get("/servers/{name}/authorized/{issuer_hash}", "mcp_servers.manage")
    async def authorized(request: PageRequest) -> Response:
        name, username = registry.get(request.path("name")).name, request.operator.name
        with request.attempt():
            await oauth.finish(str(request.request.url), (name, username))
            await refresher.refresh(name, username)
            return back_to_server(request, f"{name} is authorized.")
        return await detail(request)


def _require_revision(request: PageRequest, server: Server) -> None:
    if re.fullmatch("[0-9]{1,18}", revision := request.text("revision")):
        require_unchanged(server, None, int(revision))


def _link_binding(request: PageRequest, server: Server) -> str:
    """Sealed to this, so that nobody can make another's page link to an address of their own."""
    return f"authorize\n{server.version}\n{request.operator.name}"


def _matches(wanted: str, server: str, tool: str) -> bool:
    return is_in_label(wanted, join_tool(server, tool))


def _secret_value(request: PageRequest) -> str:
    if not (value := server_form.with_line_feeds(request.form.get("value", ""))).strip():
        raise InvalidInput("the value is empty")
    if len(value) > MAX_SECRET_CHARACTERS:
        raise InvalidInput(f"the value is longer than {MAX_SECRET_CHARACTERS:,} characters")
    return server_form.secret_text(value) if "\n" in value.strip() else value.strip()


def _secret_uses(definition: Definition) -> dict[str, list[str]]:
    """By its short name, the headers or variables that a secret is part of."""
    uses: dict[str, list[str]] = {}
    for name, template in definition.templates.items():
        for secret in placeholders.secrets_in(template):
            separator = ": " if definition.url else "="
            uses.setdefault(secret, []).append(f"{name}{separator}{template}")
    return uses


def _sentences(parts: list[str]) -> str:
    """The first part keeps its case, since it may start with a server's name."""
    first, *others = parts
    return ". ".join([first, *(one[:1].upper() + one[1:] for one in others)]) + "."

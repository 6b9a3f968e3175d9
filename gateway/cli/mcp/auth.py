"""`cedargate mcp auth`: authorizes a remote server by OAuth."""

import sys
import threading
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from gateway.cli.client import Api, connect
from gateway.cli.commands import Report, comma_separated, reports, server_path
from gateway.cli.mcp.flags import CallbackHost
from gateway.cli.output import note, report_failure, table
from gateway.errors import GatewayError, InvalidInput

_METADATA = "oauth_authorization_server"


@reports
def auth(
    words: Annotated[
        list[str] | None, Argument(metavar="[status|rm] [NAME]", help="The server's name.")
    ] = None,
    every: Annotated[bool, Option("--all", help="Every server that uses OAuth.")] = False,
    scope: Annotated[
        list[str] | None, Option(help="A scope to ask for, besides earlier ones. Repeatable.")
    ] = None,
    no_scope: Annotated[bool, Option("--no-scope", help="Ask for no scope.")] = False,
    callback_port: Annotated[
        int | None, Option(min=1, max=65535, help="The loopback port of the redirect.")
    ] = None,
    callback_host: Annotated[
        CallbackHost, Option(help="The loopback host of the redirect.")
    ] = None,
) -> Report:
    """Authorize a server. `auth status` shows its tokens' state, and `auth rm` deletes them."""
    action, names = "login", words or []
    # `login NAME` is for a server that is itself named status or rm.
    if names and (names[0] in ("status", "rm") or (names[0] == "login" and names[1:])):
        action, *names = names
    if len(names) + every > 1 or not (names or every or action == "status"):
        raise typer.BadParameter("give one server's name, or --all")
    if scope and no_scope:
        raise typer.BadParameter("give --scope or --no-scope, not both")
    if action != "login" and (scope or no_scope or callback_port or callback_host):
        raise typer.BadParameter(f"`auth {action}` takes no scope, port or host")
    with connect() as api:
        chosen = _select(api, names[0]) if names else api.get("/authorizations")
        if action == "status":
            rows = ((one["server_name"], one["status"]) for one in chosen)
            return Report(list(map(_status, chosen)), table(("NAME", "STATUS"), rows))
        if action == "rm":
            return _remove(api, chosen)
        asked = [word for part in comma_separated(scope or ()) for word in part.split()]
        given = {"callback_port": callback_port, "callback_host": callback_host}
        chosen = [one | {key: value for key, value in given.items() if value} for one in chosen]
        return _login(api, chosen, [] if no_scope else asked or None, every)


def after_add(api: Api, server: dict[str, Any], skip_auth: bool) -> dict[str, Any]:
    """Authorize a new server if it needs that and stdin is a terminal. Returns its new view."""
    needs_oauth = server["status"] == "needs-auth" and not server.get("wants_key")
    if skip_auth or not needs_oauth or not sys.stdin.isatty():
        return server
    name = server["name"]
    try:
        _authorize(api, _select(api, name)[0], None)
    except (GatewayError, KeyboardInterrupt):
        note(f'MCP server "{name}" is registered; to authorize it, run: cedargate mcp auth {name}')
        raise
    return dict(api.get(server_path(name)), notes=server["notes"])


def with_metadata_file(fields: dict[str, Any]) -> dict[str, Any]:
    """Replace a metadata file's path by its text, since the gateway may be on another host."""
    given = fields.get(_METADATA, "")
    if not given or given.lower().startswith(("http://", "https://", "{")):
        return fields
    try:
        return fields | {_METADATA: Path(given).read_text("utf-8-sig").strip() or "{}"}
    except OSError as error:
        raise InvalidInput(f"cannot read {given}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"{given} is not UTF-8 text; save it as UTF-8") from None


def _select(api: Api, name: str) -> list[dict[str, Any]]:
    api.get(server_path(name))  # Its error suggests the name that was meant.
    if not (found := [one for one in api.get("/authorizations") if one["server_name"] == name]):
        raise InvalidInput(
            f'server "{name}" does not use OAuth; if it should, remove any Authorization header, '
            "and give --client-id or --oauth-authorization-server to `mcp edit`"
        )
    return found


def _login(api: Api, chosen: list[dict[str, Any]], scopes: list[str] | None, every: bool) -> Report:
    results, failed = [], False
    for one in chosen:
        try:
            is_done = every and scopes is None and one["status"] != "unauthorized"
            results.append(one if is_done else _authorize(api, one, scopes))
        except GatewayError as error:
            if not every:
                raise
            report_failure(error)
            results.append(one)
            failed = True
    lines = [f'MCP server "{one["server_name"]}" {one["status"]}' for one in results]
    return Report(list(map(_status, results)), lines or ["No server uses OAuth"], failed)


def _authorize(api: Api, server: dict[str, Any], scopes: list[str] | None) -> Any:
    import webbrowser

    from gateway.cli.mcp.redirect import RedirectListener, query_value

    name = server["server_name"]
    path = f"{server_path(name)}/auth"
    host = server.get("callback_host")
    with RedirectListener(server["callback_port"] or 0, host or "127.0.0.1") as listener:
        body = {"callback_port": listener.server_port, "scopes": scopes}
        url = api.post(path, body | ({"callback_host": host} if host else {}))["url"]
        if "/oauth/client/" in (client_id := query_value(url, "client_id")):
            note(
                f"note: the provider must fetch {client_id}; if it cannot, run: "
                f"cedargate mcp edit {name} --client-registration dynamic"
            )
        if scopes and not query_value(url, "scope"):
            note(f'note: "{name}" was added with --no-scope, which wins; `mcp edit` changes that')
        note(f'To authorize "{name}", open this URL:', url)
        if sys.stdin.isatty():
            note("Waiting. If the browser is on another host, paste the address that it ends at.")
            # Some browsers do not return until they are closed.
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        callback_url = listener.wait(query_value(url, "state"))
    view = api.post(f"{path}/finish", {"callback_url": callback_url})
    if view.get("lacks_refresh_token"):
        note(
            f'note: "{name}" got no refresh token, so it stops when its access token expires. '
            "Some providers give one only for --scope offline_access. For Google, authorize again "
            f"after: cedargate mcp edit {name} --oauth-param access_type=offline "
            "--oauth-param prompt=consent"
        )
    return view


def _remove(api: Api, chosen: list[dict[str, Any]]) -> Report:
    results, lines = [], []
    for name in (one["server_name"] for one in chosen):
        with api.stream("DELETE", f"{server_path(name)}/auth") as response:
            response.read()
            results.append(done := response.json())
        what = (
            "removed and revoked" if done["revoked"] else "removed, but not revoked at its issuer"
        )
        lines.append(f'Authorization of "{name}" {what if done["removed"] else "was not there"}')
    return Report(results, lines or ["No server uses OAuth"])


def _status(view: dict[str, Any]) -> dict[str, str]:
    return {"server_name": view["server_name"], "status": view["status"]}

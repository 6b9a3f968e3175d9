"""The flags that `mcp add` and `mcp edit` share, and the request that they make."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option

from gateway.cli.commands import comma_separated
from gateway.errors import InvalidInput

Texts = list[str] | None
CallbackHost = Literal["127.0.0.1", "localhost"] | None


def server_flags(
    command_line: Annotated[
        Texts, Argument(metavar="[-- CMD ARG...]", help="A local server, as typed.")
    ] = None,
    command: Annotated[str | None, Option(help="The program of a local server.")] = None,
    args: Annotated[Texts, Option(help="Its arguments, split on commas. Repeatable.")] = None,
    folder: Annotated[
        str | None, Option("--dir", help="Its working folder. By default, this one.")
    ] = None,
    env: Annotated[
        Texts,
        Option("--env", "-e", metavar="K=V", help="A variable, sealed. ${x} is a named secret."),
    ] = None,
    url: Annotated[
        str | None, Option(help="An endpoint, a registry entry, a manifest or dhi.io/NAME:TAG.")
    ] = None,
    local: Annotated[
        bool | None, Option("--local", help="Run the manifest's package on the gateway's host.")
    ] = None,
    header: Annotated[
        Texts,
        Option(
            "--header",
            "-H",
            metavar="'Name: value'",
            help="A header, sealed. ${x} is a named secret.",
        ),
    ] = None,
    skip_ssrf_check: Annotated[
        bool | None, Option("--skip-ssrf-check", help="Allow private URLs from public servers.")
    ] = None,
    disable_http2: Annotated[
        bool | None,
        Option("--disable-http2/--enable-http2", help="Has no effect: calls use HTTP/1.1."),
    ] = None,
    client_id: Annotated[str | None, Option(help="A pre-registered OAuth client.")] = None,
    oauth_authorization_server: Annotated[
        str | None, Option(help="OAuth metadata, as a URL or a file, if it cannot be discovered.")
    ] = None,
    scope: Annotated[Texts, Option(help="An OAuth scope to ask for. Repeatable.")] = None,
    no_scope: Annotated[bool, Option("--no-scope", help="Ask for no OAuth scope.")] = False,
    resource: Annotated[
        str | None, Option(help="The OAuth resource indicator. '' is the server's own.")
    ] = None,
    callback_port: Annotated[
        int | None, Option(help="The loopback port of the OAuth redirect.")
    ] = None,
    repo: Annotated[
        Texts, Option(metavar="OWNER/NAME", help="Only for sandboxes of this repository.")
    ] = None,
    shared: Annotated[
        bool | None, Option("--shared/--no-shared", help="Let all sandboxes use one connection.")
    ] = None,
    description: Annotated[str | None, Option(help="What the server is for.")] = None,
    config_key: Annotated[
        Texts, Option(metavar="KEY[=DEFAULT]", help="A ${config:KEY} that an agent may set.")
    ] = None,
    timeout: Annotated[
        float | None, Option(help="Seconds that a call may go without progress.")
    ] = None,
    plain_env: Annotated[
        Texts, Option(metavar="K=V", help="A variable that is no secret: shown, and never masked.")
    ] = None,
    plain_header: Annotated[
        Texts,
        Option(
            metavar="'Name: value'", help="A header that is no secret: shown, and never masked."
        ),
    ] = None,
    transport: Annotated[
        Literal["streamable-http", "http", "sse"] | None,
        Option(help="The transport to try first for a remote server."),
    ] = None,
    no_resource: Annotated[
        bool, Option("--no-resource", help="Send no OAuth resource indicator.")
    ] = False,
    oauth_param: Annotated[
        Texts,
        Option(
            metavar="K=V",
            help="A parameter of the OAuth authorization request. K= leaves one out. Repeatable.",
        ),
    ] = None,
    callback_host: Annotated[
        CallbackHost, Option(help="The loopback host of the OAuth redirect.")
    ] = None,
    client_registration: Annotated[
        Literal["auto", "dynamic", "metadata-document"] | None,
        Option(help="How to get an OAuth client without --client-id."),
    ] = None,
    confine: Annotated[
        bool | None,
        Option(
            "--confine/--no-confine",
            help="Give a local server no files and no network but those that you name.",
        ),
    ] = None,
    read: Annotated[
        Texts, Option(metavar="DIR", help="A folder that it may read. Implies --confine.")
    ] = None,
    write: Annotated[
        Texts, Option(metavar="DIR", help="A folder that it may change. Implies --confine.")
    ] = None,
    allow_host: Annotated[
        Texts,
        Option(metavar="HOST[:PORT]", help="A host that it may reach. Implies --confine."),
    ] = None,
    tag_root: Annotated[
        Texts, Option(metavar="KEY=DIR", help="The folder that a sandbox's ${tag:KEY} must be in.")
    ] = None,
) -> dict[str, Any]:
    """The fields that were given, as the API names them."""
    if sum(map(bool, (command_line, command, url))) > 1:
        raise typer.BadParameter("give exactly one of --command, --url and -- CMD ARG...")
    if args and (command_line or url):
        raise typer.BadParameter("--args goes with --command")
    if scope and no_scope:
        raise typer.BadParameter("give --scope or --no-scope, not both")
    if resource and no_resource:
        raise typer.BadParameter("give --resource or --no-resource, not both")
    arguments = [part for value in args for part in value.split(",")] if args else None
    if command_line:
        command, *arguments = command_line
    fields = {
        "command": command,
        "args": arguments,
        "dir": folder,
        "env": _pairs("--env", env, "=", "NAME=value"),
        "plain_env": _pairs("--plain-env", plain_env, "=", "NAME=value"),
        "url": url,
        "local": local,
        "headers": _pairs("--header", header, ":", "'Name: value'"),
        "plain_headers": _pairs("--plain-header", plain_header, ":", "'Name: value'"),
        "transport": "streamable-http" if transport == "http" else transport,
        "skip_ssrf_check": skip_ssrf_check,
        "disable_http2": disable_http2,
        "client_id": client_id,
        "oauth_authorization_server": oauth_authorization_server,
        "scopes": [] if no_scope else scope and comma_separated(scope),
        "resource": "" if no_resource else resource,
        "oauth_params": _pairs("--oauth-param", oauth_param, "=", "NAME=value"),
        "client_registration": client_registration,
        "callback_host": callback_host,
        "callback_port": callback_port,
        "repos": repo and comma_separated(repo),
        "shared": shared,
        "description": description,
        "config_keys": _pairs("--config-key", config_key, "=", None),
        "timeout": timeout,
        "confine": confine,
        "read_folders": read and list(filter(None, read)),
        "write_folders": write and list(filter(None, write)),
        "allowed_hosts": allow_host and comma_separated(allow_host),
        "tag_roots": _pairs("--tag-root", tag_root, "=", "KEY=DIR"),
    }
    given = {name: value for name, value in fields.items() if value is not None}
    # To the API, an empty resource means none, and null the discovered one.
    return given | {"resource": None} if resource == "" and not no_resource else given


def with_own_folder(fields: dict[str, Any]) -> dict[str, Any]:
    """Make folders absolute, with `dir` by default the current one. For a gateway on this host."""
    fields = dict(fields)
    if "command" in fields or "dir" in fields:
        fields["dir"] = _absolute(fields.get("dir", "."))
    for name in fields.keys() & {"read_folders", "write_folders"}:
        fields[name] = list(map(_absolute, fields[name]))
    if roots := fields.get("tag_roots"):
        fields["tag_roots"] = {key: root and _absolute(root) for key, root in roots.items()}
    return fields


def _absolute(folder: str) -> str:
    expanded = os.path.expanduser(folder)  # noqa: PTH111 (Path raises for an unknown user)
    return folder if folder.startswith("${tag:") else str(Path(expanded).absolute())


def _pairs(
    flag: str, texts: Sequence[str] | None, separator: str, form: str | None
) -> dict[str, str] | None:
    pairs: dict[str, str] = {}
    for text in texts or ():
        name, found, value = text.partition(separator)
        if form and not found:  # The text is not repeated, since it may be the secret alone.
            raise typer.BadParameter(f"write {flag} as {form}")
        if name.strip() in pairs:
            raise InvalidInput(f"{flag} names {name.strip()} twice")
        pairs[name.strip()] = value
    return pairs or None

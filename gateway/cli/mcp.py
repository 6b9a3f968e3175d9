"""`cedargate mcp`: registered servers."""

import shlex
from typing import Annotated, Any

import typer
from typer import Option

from gateway.cli import mcp_auth, mcp_import, mcp_load, mcp_review
from gateway.cli.client import connect
from gateway.cli.commands import (
    Force,
    Report,
    ServerName,
    comma_separated,
    confirm,
    group,
    reports,
    server_path,
    with_flags,
)
from gateway.cli.installs import showing_installs
from gateway.cli.output import labelled, note, table
from gateway.cli.server_flags import server_flags, with_own_folder
from gateway.text import count_of

app = group("Register MCP servers, and see how they are.")

_SUMMARY_CHARACTERS = 80


@app.command()
@reports
@with_flags("fields", server_flags)
def add(
    name: ServerName,
    fields: dict[str, Any],
    disabled: Annotated[bool, Option("--disabled", help="Do not start or enable it yet.")] = False,
    skip_auth: Annotated[bool, Option("--skip-auth", help="Do not authorize it now.")] = False,
) -> Report:
    """Register a server. It is started or reached once, to pin its tools."""
    if not fields.keys() & {"command", "url"}:
        raise typer.BadParameter("give exactly one of --command, --url and -- CMD ARG...")
    with connect() as api, showing_installs(api, name):
        fields = mcp_auth.with_metadata_file(fields)
        fields = with_own_folder(fields) if api.is_local else fields
        server = api.post("/servers", {"name": name, "disabled": disabled, **fields})
        server = mcp_auth.after_add(api, server, skip_auth)
    return _report(server, "registered")


@app.command()
@reports
@with_flags("fields", server_flags)
def edit(
    name: ServerName,
    fields: dict[str, Any],
    unset_env: Annotated[list[str] | None, Option(help="A variable to remove.")] = None,
    unset_header: Annotated[list[str] | None, Option(help="A header to remove.")] = None,
    unset_config_key: Annotated[list[str] | None, Option(help="A config key to remove.")] = None,
    all_repos: Annotated[bool, Option("--all-repos", help="Lift its --repo scope.")] = False,
    revision: Annotated[int | None, Option(help="Refuse unless it is at this revision.")] = None,
) -> Report:
    """Change a server. What is not given stays, credentials included."""
    removals = {"env": unset_env, "headers": unset_header, "config_keys": unset_config_key}
    for field, names in removals.items():
        if names:
            fields[field] = dict.fromkeys(comma_separated(names)) | fields.get(field, {})
    if all_repos:
        fields["repos"] = []
    if not fields:
        raise typer.BadParameter("give something to change")
    with connect() as api, showing_installs(api, name):
        fields = mcp_auth.with_metadata_file(fields)
        fields = with_own_folder(fields) if api.is_local else fields
        server = api.patch(server_path(name), {"revision": revision, **fields})
    return _report(server, f"is at revision {server['revision']}")


@app.command()
@reports
def enable(name: ServerName) -> Report:
    """Let sandboxes use a server again."""
    with connect() as api, showing_installs(api, name):
        return _report(api.patch(server_path(name), {"enabled": True}), "enabled")


@app.command()
@reports
def disable(name: ServerName) -> Report:
    """Take a server away from every sandbox at once, and keep its registration."""
    with connect() as api:
        server = api.patch(server_path(name), {"enabled": False})
    return Report(server, [f'MCP server "{name}" disabled'])


@app.command()
@reports
def ls(quiet: Annotated[bool, Option("--quiet", "-q", help="Print only names.")] = False) -> Report:
    """List the servers."""
    with connect() as api:
        found = api.get("/servers")
    gateway, servers = found["gateway"], found["servers"]
    if not api.is_local:
        gateway |= {"name": api.url, "local": False, "decision": "hosted"}
    if quiet:
        return Report(found, [server["name"] for server in servers])
    rows = (
        (
            server["name"],
            server["transport"],
            gateway["name"],
            server["status"],
            "; run: ".join(filter(None, (server["detail"], server["next_step"]))),
        )
        for server in servers
    )
    return Report(found, table(("NAME", "TRANSPORT", "GATEWAY", "STATUS", "DETAIL"), rows))


@app.command()
@reports
def inspect(name: ServerName) -> Report:
    """Show a server and its pinned tools."""
    with connect() as api:
        server = api.get(server_path(name))
    lines = labelled(
        {
            "Name": server["name"],
            "Description": server["description"],
            "Transport": server["transport"],
            "URL": server["url"],
            "Command": shlex.join(server["command"] or ()),
            "Folder": server["dir"],
            "Source": server["source"],
            "Variables": ", ".join(server["env_names"]),
            "Headers": ", ".join(server["header_names"]),
            "OAuth": server["requires_oauth"] and "yes",
            "Config keys": ", ".join(map("=".join, server["config_keys"].items())),
            "Repositories": ", ".join(server["repos"]),
            "Identity": server["identity_url"],
            "Shared": server["shared"] and "yes",
            "Timeout": server["timeout"] and f"{server['timeout']:g} s",
            "Status": f"{server['status']} ({server['detail']})",
            "Next step": server["next_step"],
            "Revision": server["revision"],
        }
    )
    rows = [
        (tool["name"], "yes" if tool["read_only"] else "no", _summary(tool["description"]))
        for tool in server["tools"]
    ]
    lines += ["", *table(("TOOL", "READ-ONLY", "DESCRIPTION"), rows)]
    if stderr := server["stderr"]:
        lines += ["", f"Stderr ({count_of(len(stderr), 'line')}):", *(f"  {s}" for s in stderr)]
    return Report(server, lines)


@app.command()
@reports
def rm(name: ServerName, force: Force = False) -> Report:
    """Remove a server, and detach it from every sandbox."""
    confirm(f'Remove MCP server "{name}" and detach it from every sandbox?', force)
    with connect() as api:
        api.delete(server_path(name))
    return Report({"name": name, "removed": True}, [f'MCP server "{name}" removed'])


app.command()(mcp_load.load)
app.command()(mcp_load.unload)
app.command("import")(mcp_import.import_config)
app.command()(mcp_auth.auth)
app.command()(mcp_review.diff)
app.command()(mcp_review.accept)


def _report(server: dict[str, Any], what: str) -> Report:
    for advice in server["notes"]:
        note(f"note: {advice}")
    lines = [f'MCP server "{server["name"]}" {what} ({server["detail"]})']
    if server["next_step"]:
        lines.append(f"Its status is {server['status']}. Next: {server['next_step']}")
    return Report(server, lines)


def _summary(description: str) -> str:
    line = " ".join(description.split())
    return line if len(line) <= _SUMMARY_CHARACTERS else line[: _SUMMARY_CHARACTERS - 3] + "..."

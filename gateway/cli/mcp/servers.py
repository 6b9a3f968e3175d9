"""The `cedargate mcp` commands, in the order that `--help` lists them."""

import json
import shlex
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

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
from gateway.cli.mcp import auth, server_file
from gateway.cli.mcp.flags import server_flags, with_own_folder
from gateway.cli.mcp.installs import showing_installs
from gateway.cli.mcp.server_file import read_text
from gateway.cli.output import labelled, note, table
from gateway.cli.sandbox import sandbox_path
from gateway.errors import NotFound, did_you_mean
from gateway.text import count_of, join_tool, split_tool

app = group("Register MCP servers, and see their status.")

_SUMMARY_CHARACTERS = 80
_EDITOR_FOLDERS = (
    *(".vscode", ".cursor", ".gemini", ".codex", ".zed", ".roo"),
    *(".claude-plugin", ".codex-plugin"),
)

Sandbox = Annotated[str, Option(help="The sandbox's name.")]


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
        fields = auth.with_metadata_file(fields)
        fields = with_own_folder(fields) if api.is_local else fields
        server = api.post("/servers", {"name": name, "disabled": disabled, **fields})
        server = auth.after_add(api, server, skip_auth)
    _warn_of_unconfined([server])
    return _report(server, "registered")


@app.command()
@reports
@with_flags("fields", server_flags)
def edit(
    name: ServerName,
    fields: dict[str, Any],
    unset_env: Annotated[
        list[str] | None, Option(help="A variable to remove, sealed or plain.")
    ] = None,
    unset_header: Annotated[
        list[str] | None, Option(help="A header to remove, sealed or plain.")
    ] = None,
    unset_config_key: Annotated[list[str] | None, Option(help="A config key to remove.")] = None,
    all_repos: Annotated[
        bool, Option("--all-repos", help="Remove its --repo restriction.")
    ] = False,
    revision: Annotated[int | None, Option(help="Refuse unless it is at this revision.")] = None,
    unset_oauth_param: Annotated[
        list[str] | None, Option(help="An --oauth-param to remove.")
    ] = None,
    unset_tag_root: Annotated[list[str] | None, Option(help="A --tag-root to remove.")] = None,
    id: Annotated[str | None, Option(help="Refuse unless it has this id.")] = None,
) -> Report:
    """Change a server. What is not given stays, credentials included.

    --read, --write and --allow-host each replace the list before, and '' empties it.
    """
    removals = {
        "env": unset_env,
        "headers": unset_header,
        "config_keys": unset_config_key,
        "oauth_params": unset_oauth_param,
        "tag_roots": unset_tag_root,
    }
    for field, names in removals.items():
        if names:
            fields[field] = dict.fromkeys(comma_separated(names)) | fields.get(field, {})
    if all_repos:
        fields["repos"] = []
    if not fields:
        raise typer.BadParameter("give something to change")
    if id:
        fields["id"] = id
    with connect() as api, showing_installs(api, name):
        fields = auth.with_metadata_file(fields)
        fields = with_own_folder(fields) if api.is_local else fields
        server = api.patch(server_path(name), {"revision": revision, **fields})
    if fields.keys() & {"command", "local", "confine"}:
        _warn_of_unconfined([server])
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
            _confined(server),
            server["status"],
            "; run: ".join(filter(None, (server["detail"], server["next_step"]))),
        )
        for server in servers
    )
    headings = ("NAME", "TRANSPORT", "GATEWAY", "CONFINED", "STATUS", "DETAIL")
    return Report(found, table(headings, rows))


@app.command()
@reports
def check(name: ServerName) -> Report:
    """Connect to a server now, and refresh its status and tools. Exits with 1 if it is unusable."""
    with connect() as api, showing_installs(api, name):
        server = api.post(f"{server_path(name)}/check", None)
    lines = [f'MCP server "{name}": {server["status"]} ({server["detail"]})', *_warnings(server)]
    if server["status"] == "failed":
        lines += [f"  {line}" for line in server["stderr"]]
    if server["next_step"]:
        lines.append(f"Next: {server['next_step']}")
    return Report(server, lines, failed=server["status"] not in ("ready", "changed"))


@app.command()
@reports
def inspect(
    name: ServerName,
    tool: Annotated[str | None, Argument(metavar="[TOOL]", help="Show only this tool.")] = None,
) -> Report:
    """Show a server, and each tool's description, arguments and declared kinds.

    Give SERVER/TOOL to show only that tool.
    """
    if tool is None:
        name, tool = split_tool(name)
    with connect() as api:
        server = api.get(server_path(name))
    if tool is not None:
        tools = {one["name"]: one for one in server["tools"]}
        if tool not in tools:
            advice = did_you_mean(tool, tools) or f"; `cedargate mcp inspect {name}` lists them"
            raise NotFound(f'there is no tool "{name}/{tool}"{advice}')
        return Report(tools[tool], _tool_lines(name, tools[tool]))
    lines = labelled(
        {
            "Name": server["name"],
            "Description": server["description"],
            "Transport": server["transport"] + (" (HTTP+SSE)" if server.get("uses_sse") else ""),
            "URL": server["url"],
            "Command": shlex.join(server["command"] or ()),
            "Folder": server["dir"],
            "Confined": server["command"] and _confined(server),
            **_confinement(server),
            "Program files": shlex.join(server.get("program_files", ())),
            "Source": server["source"],
            "Variables": _with_values(server["env_names"], server.get("plain_env", {}), "="),
            "Headers": _with_values(server["header_names"], server.get("plain_headers", {}), ": "),
            "OAuth": server["requires_oauth"] and "yes",
            "OAuth options": _json_or_nothing(server.get("oauth_options") or None),
            "Config keys": ", ".join(map("=".join, server["config_keys"].items())),
            "Repositories": ", ".join(server["repos"]),
            "Identity": server["identity_url"],
            "Shared": server["shared"] and "yes",
            "Timeout": server["timeout"] and f"{server['timeout']:g} s",
            "Status": f"{server['status']} ({server['detail']})",
            "Next step": server["next_step"],
            "Revision": server["revision"],
            "Id": server.get("id"),
        }
    )
    rows = [
        (f"{name}/{one['name']}", "yes" if one["read_only"] else "no", _summary(one["description"]))
        for one in server["tools"]
    ]
    lines += [*_warnings(server), "", *table(("TOOL", "READ-ONLY", "DESCRIPTION"), rows)]
    lines += [line for one in server["tools"] for line in ("", *_tool_lines(name, one))]
    if stderr := server["stderr"]:
        lines += ["", f"Stderr ({count_of(len(stderr), 'line')}):", *(f"  {s}" for s in stderr)]
    return Report(server, lines)


@app.command()
@reports
def rm(name: ServerName, force: Force = False) -> Report:
    """Remove a server, and detach it from every sandbox."""
    with connect() as api:
        # Someone may give the name to another server while the question waits.
        asked_about = api.get(server_path(name)).get("id")
        confirm(f'Remove MCP server "{name}" and detach it from every sandbox?', force)
        api.delete(server_path(name), id=asked_about)
    return Report({"name": name, "removed": True}, [f'MCP server "{name}" removed'])


@app.command()
@reports
def load(name: ServerName, sandbox: Sandbox) -> Report:
    """Attach a server to a sandbox. Its connected clients are notified."""
    with connect() as api:
        api.put(sandbox_path(sandbox) + server_path(name), None)
    line = f'MCP server "{name}" loaded into sandbox "{sandbox}" (live)'
    return Report({"name": name, "sandbox": sandbox, "loaded": True}, [line])


@app.command()
@reports
def unload(name: ServerName, sandbox: Sandbox) -> Report:
    """Detach a server from a sandbox. Its connected clients are notified."""
    with connect() as api:
        api.delete(sandbox_path(sandbox) + server_path(name))
    line = f'MCP server "{name}" unloaded from sandbox "{sandbox}" (live)'
    return Report({"name": name, "sandbox": sandbox, "loaded": False}, [line])


@app.command("import")
@reports
def import_config(
    source: Annotated[str, Argument(metavar="FILE_OR_URL", help="The config or bundle.")],
    skip_ssrf_check: Annotated[
        bool, Option("--skip-ssrf-check", help="Allow private URLs from public servers.")
    ] = False,
) -> Report:
    """Register the servers of a bundle, or of another client's config in JSON, TOML or YAML."""
    body: dict[str, Any] = {"url": source} if "://" in source else {"text": read_text(Path(source))}
    folder = Path(source).absolute().parent
    project = folder.parent if "text" in body and folder.name in _EDITOR_FOLDERS else Path.cwd()
    is_plugin = any(root in body.get("text", "") for root in ("PLUGIN_ROOT}", "{extensionPath}"))
    if is_plugin and folder.name not in _EDITOR_FOLDERS:
        project = folder
    with connect() as api, showing_installs(api):
        body |= {"dir": str(project) if api.is_local else None, "skip_ssrf_check": skip_ssrf_check}
        imported = api.post("/server-imports", body)
    servers = imported["servers"]
    _warn_of_unconfined(servers)
    rows = []
    for server in servers:
        for advice in server["notes"]:
            note(f"note: {server['name']}: {advice}")
        detail = "; run: ".join(filter(None, (server["detail"], server["next_step"])))
        rows.append((server["name"], server["transport"], server["status"], detail))
    lines = table(("NAME", "TRANSPORT", "STATUS", "DETAIL"), rows)
    lines += [f"{server['name']}: {line}" for server in servers for line in _warnings(server)]
    return Report(imported, [f"{count_of(len(servers), 'MCP server')} imported", *lines])


app.command()(server_file.apply)
app.command()(server_file.export)
app.command()(auth.auth)


@app.command()
@reports
def diff(name: ServerName) -> Report:
    """Show the tools that are new or have changed since they were pinned."""
    with connect() as api:
        found = api.get(f"{server_path(name)}/changes", fresh=True)
    lines = _warnings(found)
    for change in found.get("withdrawn", ()):
        heading = f"{name}/{change['tool']} (no longer listed, so never accepted)"
        lines += [heading, *change["diff"], ""]
    if not found["changes"]:
        lines.append(f'No tool of "{name}" is new or changed')
        if found.get("withdrawn"):
            command = f"cedargate mcp accept {name} --digest {found['digest']}"
            lines.append(f"To dismiss what is no longer listed: {command}")
        return Report(found, lines)
    for change in found["changes"]:
        lines += [f"{name}/{change['tool']} ({change['change']})", *change["diff"]]
        if field := change.get("exemptable_field"):
            command = shlex.join(["cedargate", "mcp", "exempt", f"{name}/{change['tool']}", field])
            lines.append(f"If this field changes by itself, as a date does: {command}")
        lines.append("")
    next_step = f"To accept exactly this: cedargate mcp accept {name} --digest {found['digest']}"
    return Report(found, [*lines, next_step])


@app.command()
@reports
def accept(
    name: ServerName,
    digest: Annotated[
        str | None, Option(help="From `mcp diff`. Refuse if the changes now differ.")
    ] = None,
) -> Report:
    """Pin the new and changed tools that the server still lists, and dismiss the others."""
    with connect() as api:
        done = api.post(f"{server_path(name)}/accept", {"digest": digest})
    lines = []
    if tools := done["accepted"]:
        lines.append(f"{count_of(len(tools), 'tool')} accepted: {_full_names(name, tools)}")
    if gone := done.get("dismissed"):
        lines.append(f"Dismissed a text that is no longer listed: {_full_names(name, gone)}")
    if left := done.get("unreviewed"):
        lines.append(
            f"Not accepted, since the server has changed them again: {_full_names(name, left)}"
        )
        lines.append(f"Next: cedargate mcp diff {name}")
    return Report(done, lines or [f'No tool of "{name}" is new or changed'])


@app.command()
@reports
def exempt(
    name: ServerName,
    tool: Annotated[str, Argument(metavar="TOOL", help="The server's own name for the tool.")],
    field: Annotated[
        str | None, Argument(metavar="FIELD", help="Such as description, or a JSON pointer.")
    ] = None,
    remove: Annotated[bool, Option("--remove", help="End the exemption.")] = False,
) -> Report:
    """Let one field of one tool vary, such as a description that holds today's date.

    NAME and TOOL can be given as one: cedargate mcp exempt SERVER/TOOL FIELD
    """
    if field is None:
        name, own_name = split_tool(name)
        if own_name is None:
            raise typer.BadParameter("give SERVER/TOOL and a FIELD")
        tool, field = own_name, tool
    with connect() as api:
        body = {"tool": tool, "field": field, "exempt": not remove}
        done = api.post(f"{server_path(name)}/exemptions", body)
    fields = ", ".join(done["exempt"].get(tool, ())) or "none"
    lines = [f'Fields of "{name}/{tool}" that may change without review: {fields}']
    if tool in done["unreviewed"]:
        lines.append(f"The tool is still unreviewed. Next: cedargate mcp diff {name}")
    return Report(done, lines)


def _report(server: dict[str, Any], what: str) -> Report:
    for advice in server["notes"]:
        note(f"note: {advice}")
    lines = [f'MCP server "{server["name"]}" {what} ({server["detail"]})', *_warnings(server)]
    if server.get("confined"):
        given = [f"  {line}" for line in labelled(_confinement(server))]
        lines += [f"It is confined{':' if given else ', with no folder and no host'}", *given]
    if server["next_step"]:
        lines.append(f"Its status is {server['status']}. Next: {server['next_step']}")
    return Report(server, lines)


def _full_names(server: str, tools: Iterable[str]) -> str:
    return ", ".join(join_tool(server, tool) for tool in tools)


def _warnings(server: dict[str, Any]) -> list[str]:
    return [f"warning: {text}" for text in server.get("warnings", ())]


def _warn_of_unconfined(servers: list[dict[str, Any]]) -> None:
    if any(server["command"] and not server.get("confined") for server in servers):
        note(
            "warning: a local server runs on the gateway's host, with the gateway user's rights, "
            "unless it has --confine"
        )


def _confined(server: dict[str, Any]) -> str:
    return "-" if server["type"] == "remote" else "yes" if server.get("confined") else "no"


def _confinement(server: dict[str, Any]) -> dict[str, str]:
    return {
        "Reads": shlex.join(server.get("read_folders", ())),
        "Writes": shlex.join(server.get("write_folders", ())),
        "Hosts": ", ".join(server.get("allowed_hosts", ())),
        "Tag roots": ", ".join(map("=".join, server.get("tag_roots", {}).items())),
    }


def _with_values(names: list[str], plain: dict[str, str], separator: str) -> str:
    """Sealed ones by name alone, and plain ones as they are typed in a shell."""
    return ", ".join(
        shlex.quote(f"{name}{separator}{plain[name]}") if name in plain else name for name in names
    )


def _tool_lines(server: str, tool: dict[str, Any]) -> list[str]:
    traits = ["read-only" if tool["read_only"] else "may write"]
    traits += [] if tool["reviewed"] else ["not reviewed"]
    rows = [
        (
            one["name"],
            one["type"],
            ", ".join(one["kinds"]),
            "required" if one["required"] else _json_or_nothing(one["default"]),
            " ".join(one["description"].split()),
        )
        for one in tool.get("arguments", ())
    ]
    body = [f"Note: it {tool['note']}"] if tool.get("note") else []
    body += [f"Exempt from review: {field}" for field in tool.get("exempt", ())]
    body += tool["description"].strip().splitlines()
    body += table(("ARGUMENT", "TYPE", "KIND", "DEFAULT", "DESCRIPTION"), rows) if rows else []
    heading = f"Tool {join_tool(server, tool['name'])} ({', '.join(traits)})"
    return [heading, *(f"  {line}" for line in body)]


def _json_or_nothing(value: Any) -> str:
    return "" if value is None else json.dumps(value, ensure_ascii=False)


def _summary(description: str) -> str:
    line = " ".join(description.split())
    return line if len(line) <= _SUMMARY_CHARACTERS else line[: _SUMMARY_CHARACTERS - 3] + "..."

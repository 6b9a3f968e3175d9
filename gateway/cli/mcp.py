"""`cedargate mcp`: registered servers."""

import shlex
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gateway.cli.client import connect
from gateway.cli.commands import Force, Report, confirm, group, reports
from gateway.cli.output import labelled, note, table
from gateway.text import check_name, count_of

app = group("Register MCP servers, and see how they are.")

Name = Annotated[str, Argument(metavar="NAME", help="The server's name.")]
_SUMMARY_CHARACTERS = 80


@app.command()
@reports
def add(
    name: Name,
    command_line: Annotated[
        list[str] | None, Argument(metavar="[-- CMD ARG...]", help="A local server, as typed.")
    ] = None,
    command: Annotated[str | None, Option(help="The program of a local server.")] = None,
    args: Annotated[
        list[str] | None, Option(help="Its arguments, split on commas. Repeatable.")
    ] = None,
    folder: Annotated[
        str | None, Option("--dir", help="Its working folder. By default, this one.")
    ] = None,
    url: Annotated[str | None, Option(help="The endpoint of a remote server.")] = None,
    shared: Annotated[
        bool, Option("--shared", help="Let all sandboxes use one connection.")
    ] = False,
    description: Annotated[str, Option(help="What the server is for.")] = "",
    timeout: Annotated[
        float | None, Option(help="Seconds that a call may go without progress.")
    ] = None,
    disable_http2: Annotated[
        bool, Option("--disable-http2", help="Speak HTTP/1.1 to a remote server.")
    ] = False,
) -> Report:
    """Register a server. It is started or reached once, to pin its tools."""
    if sum(map(bool, (command_line, command, url))) != 1:
        raise typer.BadParameter("give exactly one of --command, --url and -- CMD ARG...")
    if args and not command:
        raise typer.BadParameter("--args goes with --command")
    arguments = [part for value in args or () for part in value.split(",")]
    if command_line:
        command, *arguments = command_line
    with connect() as api:
        if command:
            note(
                "warning: a local server runs on the gateway's host, with the gateway user's rights"
            )
            if api.is_local:
                folder = str(Path(folder or ".").absolute())
        spec = {
            "name": name,
            "command": command,
            "args": arguments,
            "dir": folder,
            "url": url,
            "shared": shared,
            "description": description,
            "timeout": timeout,
            "disable_http2": disable_http2,
        }
        server = api.post("/servers", spec)
    return Report(server, [f'MCP server "{name}" registered ({server["detail"]})'])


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
def inspect(name: Name) -> Report:
    """Show a server and its pinned tools."""
    with connect() as api:
        server = api.get(f"/servers/{check_name('server', name)}")
    lines = labelled(
        {
            "Name": server["name"],
            "Description": server["description"],
            "Transport": server["transport"],
            "URL": server["url"],
            "Command": shlex.join(server["command"] or ()),
            "Folder": server["dir"],
            "Identity": server["identity_url"],
            "Shared": server["shared"] and "yes",
            "Timeout": server["timeout"] and f"{server['timeout']:g} s",
            "Status": f"{server['status']} ({server['detail']})",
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
def rm(name: Name, force: Force = False) -> Report:
    """Remove a server, and detach it from every sandbox."""
    confirm(f'Remove MCP server "{name}" and detach it from every sandbox?', force)
    with connect() as api:
        api.delete(f"/servers/{check_name('server', name)}")
    return Report({"name": name, "removed": True}, [f'MCP server "{name}" removed'])


def _summary(description: str) -> str:
    line = " ".join(description.split())
    return line if len(line) <= _SUMMARY_CHARACTERS else line[: _SUMMARY_CHARACTERS - 3] + "..."

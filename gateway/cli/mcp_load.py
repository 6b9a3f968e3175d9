"""`cedargate mcp load` and `unload`: change a sandbox's servers while its agent is connected."""

from typing import Annotated

from typer import Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, ServerName, reports, server_path
from gateway.cli.sandbox import sandbox_path

Sandbox = Annotated[str, Option(help="The sandbox's name.")]


@reports
def load(name: ServerName, sandbox: Sandbox) -> Report:
    """Attach a server to a sandbox. Its connected clients are told."""
    with connect() as api:
        api.put(sandbox_path(sandbox) + server_path(name), None)
    line = f'MCP server "{name}" loaded into sandbox "{sandbox}" (live)'
    return Report({"name": name, "sandbox": sandbox, "loaded": True}, [line])


@reports
def unload(name: ServerName, sandbox: Sandbox) -> Report:
    """Detach a server from a sandbox. Its connected clients are told."""
    with connect() as api:
        api.delete(sandbox_path(sandbox) + server_path(name))
    line = f'MCP server "{name}" unloaded from sandbox "{sandbox}" (live)'
    return Report({"name": name, "sandbox": sandbox, "loaded": False}, [line])

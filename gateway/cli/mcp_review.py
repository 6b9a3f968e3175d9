"""`cedargate mcp diff` and `accept`: tools that have changed since they were pinned."""

from typing import Annotated

from typer import Option

from gateway.cli.client import connect
from gateway.cli.commands import Report, ServerName, reports, server_path
from gateway.text import count_of


@reports
def diff(name: ServerName) -> Report:
    """Show the tools that are new or have changed since they were pinned."""
    with connect() as api:
        found = api.get(f"{server_path(name)}/changes", fresh=True)
    if not found["changes"]:
        return Report(found, [f'No tool of "{name}" is new or changed'])
    lines = []
    for change in found["changes"]:
        lines += [f"{change['tool']} ({change['change']})", *change["diff"], ""]
    next_step = f"To accept exactly this: cedargate mcp accept {name} --digest {found['digest']}"
    return Report(found, [*lines, next_step])


@reports
def accept(
    name: ServerName,
    digest: Annotated[
        str | None, Option(help="From `mcp diff`. Refuse if the changes are no longer those.")
    ] = None,
) -> Report:
    """Pin the new and changed tools, so that they count as reviewed."""
    with connect() as api:
        done = api.post(f"{server_path(name)}/accept", {"digest": digest})
    tools = done["accepted"]
    line = f'{count_of(len(tools), "tool")} of "{name}" accepted: {", ".join(tools)}'
    return Report(done, [line if tools else f'No tool of "{name}" is new or changed'])

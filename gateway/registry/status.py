"""Says how a server is, and what to do about it."""

import os
from typing import Literal, NamedTuple

from gateway.registry.server import Server
from gateway.text import count_of

State = Literal["ready", "needs-auth", "needs-secret", "disabled", "changed", "failed"]


class Status(NamedTuple):
    status: State
    detail: str
    next_step: str = ""


def status_of(server: Server) -> Status:
    name, executable = server.name, server.definition.executable
    if not server.enabled:
        return Status("disabled", "no sandbox can use it", f"cedargate mcp enable {name}")
    if executable and not os.access(executable, os.X_OK):
        return Status("failed", f"{executable} is missing", f"cedargate mcp inspect {name}")
    if server.failure:
        return Status("failed", server.failure.message, f"cedargate mcp inspect {name}")
    if changed := {tool["name"] for tool in server.unreviewed.values()}:
        detail = f"{count_of(len(changed), 'tool')} new or changed"
        return Status("changed", detail, f"cedargate mcp diff {name}")
    listings = server.listings.values()
    tools = {tool["name"] for listing in listings for tool in listing.of("tools")}
    problems = {problem for listing in listings for problem in listing.problems.values()}
    return Status("ready", "; ".join([count_of(len(tools), "tool"), *sorted(problems)]))

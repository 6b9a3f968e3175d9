"""Says how a server is, and what to do about it."""

import os
from collections.abc import Collection
from typing import Literal, NamedTuple

from gateway.registry.oauth.service import OAuth
from gateway.registry.server import Server
from gateway.registry.targets import cannot_run
from gateway.secrets.vault import SecretUnusable, Vault
from gateway.text import count_of

State = Literal["ready", "needs-auth", "needs-secret", "disabled", "changed", "failed"]


class Status(NamedTuple):
    status: State
    detail: str
    next_step: str = ""


class Statuses:
    def __init__(self, vault: Vault, oauth: OAuth) -> None:
        self._vault = vault
        self._oauth = oauth

    def of(self, server: Server) -> Status:
        if obstacle := self.obstacle(server):
            return obstacle
        name, executable = server.name, server.definition.executable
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

    def obstacle(
        self, server: Server, holder: str | None = None, unstored: Collection[str] = ()
    ) -> Status | None:
        """What keeps the server from being started or reached at all."""
        name, definition = server.name, server.definition
        if not server.enabled:
            return Status("disabled", "no sandbox can use it", f"cedargate mcp enable {name}")
        if definition.image:
            fix = f"cedargate mcp edit {name} --url {definition.source} --local"
            return Status("failed", cannot_run(definition), fix)
        stored = self._vault.stored.current
        try:
            for secret in definition.secret_names():
                if secret not in unstored:
                    self._vault.usable(secret, stored.get(secret), definition.destination)
            if definition.oauth and not self._oauth.is_authorized(server, holder):
                return Status("needs-auth", "it needs authorization", f"cedargate mcp auth {name}")
        except SecretUnusable as unusable:
            return Status("needs-secret", unusable.problem, unusable.next_step)
        return None

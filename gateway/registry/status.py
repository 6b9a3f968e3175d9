"""Computes a server's status, and records what sandboxes' connections learn about it."""

import os
from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import GatewayError
from gateway.protocol import Json
from gateway.registry.oauth.service import OAuth
from gateway.registry.scanning import item_label
from gateway.registry.server import (
    Failure,
    SandboxOverrides,
    Server,
    hidden_in_record,
    names_in_record,
    tools_by_digest,
)
from gateway.registry.state import replaced
from gateway.registry.targets import cannot_run
from gateway.secrets.vault import SecretUnusable, Vault
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.tasks import Tasks
from gateway.text import count_of
from gateway.upstream.listing import Listing

State = Literal["ready", "needs-auth", "needs-secret", "disabled", "changed", "failed"]
_MAX_VERSIONS_OF_A_TOOL = 4
_MAX_NOTES = 10


class Status(NamedTuple):
    """A server's state, the reason for it, and the command to run next."""

    status: State
    detail: str
    next_step: str = ""


class Statuses:
    """Computes a server's status from what is stored, without contacting it."""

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
        if changed := server.unreviewed_names:
            detail = "; ".join(
                [f"{count_of(len(changed), 'tool')} new or changed", *_notes(server)]
            )
            return Status("changed", detail, f"cedargate mcp diff {name}")
        tools = {tool["name"] for one in server.listings.values() for tool in one.of("tools")}
        left_out = {
            key for key, mended in server.mending_notes.items() if mended.definition is None
        }
        usable = sum(("tools", tool) not in left_out for tool in tools)
        return Status("ready", "; ".join([count_of(usable, "tool"), *_notes(server)]))

    def obstacle(
        self, server: Server, token_owner: str | None = None, unstored: Collection[str] = ()
    ) -> Status | None:
        """The status that prevents starting or reaching the server, if there is one."""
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
            if definition.oauth and not self._oauth.is_authorized(server, token_owner):
                if definition.wants_key:
                    fix = f"cedargate mcp edit {name} --header 'Authorization: Bearer ${{key}}'"
                    return Status("needs-auth", "it wants a key, and offers no OAuth", fix)
                return Status("needs-auth", "it needs authorization", f"cedargate mcp auth {name}")
        except SecretUnusable as unusable:
            return Status("needs-secret", unusable.problem, unusable.next_step)
        return None


class ServerStatusRecorder:
    """Stores, in the background, the failures and changed tools that connections report."""

    def __init__(self, servers: Documents[Server], log: AuditLog, settings: Settings) -> None:
        self._servers = servers
        self._log = log
        self._settings = settings
        self._tasks = Tasks()

    def record_health(self, server: Server, error: GatewayError | None) -> None:
        failure = Failure(error.message, error.details.get("stderr", [])) if error else None

        def change(stored: Server) -> tuple[Json, Json] | None:
            if _message(stored.failure) == _message(failure):
                return None
            return {"failure": failure}, {"change": "failed" if failure else "recovered"}

        self._store(server, change)

    def record_listing(
        self, server: Server, listing: Listing, overrides: SandboxOverrides | None = None
    ) -> None:
        seen = tools_by_digest([listing])

        def change(stored: Server) -> tuple[Json, Json] | None:
            # Bounded, because a server can list any number of different definitions.
            known = Counter(tool["name"] for tool in stored.unreviewed.values())
            new = {
                digest: tool
                for digest, tool in stored.known.lacking(seen).items()
                if known[tool["name"]] < _MAX_VERSIONS_OF_A_TOOL
            }
            if not new or known.total() >= self._settings.max_server_tools:
                return None
            names = names_in_record(tool["name"] for tool in new.values())
            seen_with = stored.seen_with | (dict.fromkeys(new, overrides) if overrides else {})
            fields = {"unreviewed": stored.unreviewed | new, "seen_with": seen_with}
            return fields, {"change": "changed", "tools": names} | hidden_in_record(new.values())

        self._store(server, change)

    async def settled(self) -> None:
        """Wait for the pending writes."""
        await self._tasks.wait()

    def _store(self, server: Server, change: Callable[[Server], tuple[Json, Json] | None]) -> None:
        def write(connection: Connection) -> list[Record]:
            stored = self._servers.get(connection, server.name)
            if not stored or stored.version != server.version:
                return []
            if (found := change(stored)) is None:
                return []
            fields, details = found
            self._servers.put(connection, server.name, new := structs.replace(stored, **fields))
            details = {"server": server.name, **details}
            if "unreviewed" in fields:
                details["previous"] = replaced(stored, new)
            return [records.management("server_status", "cedargate", server.name, **details)]

        if change(server) or len(self._tasks):  # With a write under way, `server` may be stale.
            self._tasks.start(self._log.change(write))


def _notes(server: Server) -> list[str]:
    """The lists that failed, and the items that clients do not get as the server gave them."""
    problems = {text for listing in server.listings.values() for text in listing.problems.values()}
    noted = sorted(server.mending_notes.items(), key=lambda one: one[1].definition is not None)
    notes = [
        f"{item_label(server.name, kind, name)} {mended.note}"
        for (kind, name), mended in noted[:_MAX_NOTES]
    ]
    if more := noted[_MAX_NOTES:]:
        notes.append(f"{len(more)} more in `cedargate mcp inspect {server.name}`")
    if server.warnings:
        notes.append(f"{count_of(len(server.warnings), 'warning')} about what it lists")
    return [*sorted(problems), *notes]


def _message(failure: Failure | None) -> str | None:
    return failure.message if failure else None

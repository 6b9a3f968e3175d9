"""Changes what a sandbox has: its servers, their config, and the tools that `code-mode` made."""

from collections.abc import Callable
from typing import Any

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Forbidden, InvalidInput, NotFound
from gateway.protocol import Json
from gateway.registry.server import Server, stored_server
from gateway.revisions.service import Revisions
from gateway.sandboxes.sandbox import Config, Sandbox, is_dynamic, obstacle
from gateway.settings import Settings
from gateway.store.documents import Documents


class SandboxChanges:
    """Stores a change to a sandbox together with its record."""

    def __init__(self, sandboxes: Documents[Sandbox], log: AuditLog) -> None:
        self._sandboxes = sandboxes
        self._log = log

    def stored(self, connection: Connection, sandbox: Sandbox) -> Sandbox:
        """The stored sandbox with this id. A newer one of the same name is not it."""
        stored = self._sandboxes.get(connection, sandbox.name)
        if stored is None or stored.id != sandbox.id:
            raise NotFound(f'sandbox "{sandbox.name}" was removed meanwhile')
        return stored

    async def update(
        self,
        sandbox: Sandbox,
        what: str,
        change: Callable[[Connection, Sandbox], Json],
        who: Json,
        **details: Any,
    ) -> Sandbox:
        """Store the fields that `change` gives. With none, nothing is stored or recorded."""

        def store(connection: Connection) -> list[Record]:
            nonlocal sandbox
            sandbox = self.stored(connection, sandbox)
            if not (fields := change(connection, sandbox)):
                return []
            sandbox = structs.replace(sandbox, **fields)
            self._sandboxes.put(connection, sandbox.name, sandbox)
            return [change_record(what, sandbox, who, **details)]

        await self._log.change(store)
        return sandbox


def change_record(change: str, sandbox: Sandbox, who: Json, **more: Any) -> Record:
    details = {"change": change, "mode": sandbox.mode, "servers": sandbox.servers, **more}
    if sandbox.expires_at:
        details["expires_at"] = sandbox.expires_at
    if sandbox.lease:
        details["lease_seconds"] = sandbox.lease.seconds
        details["lease_ends_at"] = sandbox.lease.ends_at
    if sandbox.job:
        details["entry_version"] = sandbox.job.entry_version
    details["created_by"] = sandbox.created_by
    held = {
        "user": sandbox.user,
        "teams": sandbox.teams,
        "repos": sandbox.repos,
        "tags": sandbox.tags,
    }
    details |= {key: value for key, value in held.items() if value}
    entry = records.management("sandbox_change", who["username"], sandbox.name, **details)
    return entry | sandbox.who | who


class Contents:
    """Attaches, detaches and configures servers, for an operator or for the agent."""

    def __init__(
        self,
        changes: SandboxChanges,
        servers: Documents[Server],
        revisions: Revisions,
        settings: Settings,
    ) -> None:
        self._changes = changes
        self._servers = servers
        self._revisions = revisions
        self._settings = settings

    async def load(self, sandbox: Sandbox, server: str, username: str) -> Sandbox:
        return await self._attach(sandbox, server, {"username": username}, by_agent=False)

    async def attach(self, sandbox: Sandbox, server: str, who: Json) -> None:
        await self._attach(sandbox, server, who, by_agent=True)

    async def unload(self, sandbox: Sandbox, server: str, username: str) -> Sandbox:
        def detach(_: Connection, stored: Sandbox) -> Json:
            if server not in stored.servers:
                raise NotFound(f'server "{server[:80]}" is not loaded in sandbox "{stored.name}"')
            return {"servers": tuple(other for other in stored.servers if other != server)}

        who = {"username": username}
        return await self._changes.update(sandbox, "unloaded", detach, who, server=server)

    async def configure(
        self,
        sandbox: Sandbox,
        server: Server,
        values: dict[str, str],
        who: Json,
        masked: dict[str, str] | None = None,
    ) -> None:
        """`masked` has the values as they are recorded."""

        def change(_: Connection, stored: Sandbox) -> Json:
            definition = server.definition
            config = Config(definition.destination, values, not definition.has_credentials)
            return {"config": stored.config | {server.name: config}}

        details = {"server": server.name, "keys": sorted(values), "values": masked or {}}
        await self._changes.update(sandbox, "configured", change, who, **details)

    async def keep_script_tool(
        self, sandbox: Sandbox, name: str, tools: tuple[str, ...], who: Json
    ) -> None:
        def change(_: Connection, stored: Sandbox) -> Json:
            scripts = stored.scripts | {name: tools}
            if len(scripts) > self._settings.max_script_tools:
                raise self._settings.exceeded("max_script_tools", "code-mode made too many tools")
            return {"scripts": scripts}

        await self._changes.update(sandbox, "tool_made", change, who, tool=name)

    async def _attach(self, sandbox: Sandbox, name: str, who: Json, *, by_agent: bool) -> Sandbox:
        def change(connection: Connection, stored: Sandbox) -> Json:
            profile = self._revisions.policy.profiles.get(stored.profile)
            if by_agent and not is_dynamic(stored, profile):
                raise Forbidden("this sandbox is static, so only an operator can load a server")
            if problem := obstacle(stored, profile, stored_server(self._servers, connection, name)):
                raise InvalidInput(problem, field="server")
            return {} if name in stored.servers else {"servers": (*stored.servers, name)}

        return await self._changes.update(sandbox, "loaded", change, who, server=name)

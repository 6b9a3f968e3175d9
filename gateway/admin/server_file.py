"""Routes that export the registry as a YAML file, and make it match one."""

import asyncio
from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, needs
from gateway.registry.changes import Addition, Edit, Removal, ServerChange, Switch
from gateway.registry.server_file.apply import apply
from gateway.registry.server_file.entries import read_entries
from gateway.registry.server_file.export import export
from gateway.registry.server_file.plan import unset_exported_secrets
from gateway.registry.service import Registry
from gateway.registry.status import State, Statuses
from gateway.text import printable

Action = Literal["add", "edit", "enable", "disable", "remove"]


class ExportedServers(BaseModel):
    """Every server as YAML, with placeholders for secrets."""

    text: str
    notes: list[str]


class ServerFile(BaseModel):
    """A file for the registry to match."""

    model_config = ConfigDict(extra="forbid")

    text: str = Field(repr=False, description="The file's YAML.")
    file: str = Field("servers.yaml", max_length=4096, description="Its name, for errors.")
    prune: bool = Field(False, description="Remove the servers that are not in it.")
    dry_run: bool = Field(False, description="Only plan: start, change and record nothing.")
    allow_missing_secrets: bool = Field(False, description="Store such servers as needs-secret.")


class ServerChangeView(BaseModel):
    """What was done to one server, or in a dry run would be."""

    name: str
    action: Action
    fields: list[str] = Field(default=[], description="The keys that an edit changes.")
    notes: list[str] = []
    status: State | None = Field(default=None, description="Null in a dry run, and for a removal.")
    detail: str = ""
    next_step: str = ""
    warnings: list[str] = Field(
        default=[], description="Hidden text and suspect wording in its lists."
    )


class AppliedServers(BaseModel):
    """The result of applying a file."""

    dry_run: bool
    changes: list[ServerChangeView]
    unchanged: list[str] = Field(description="The file's servers that matched already.")
    unlisted: list[str] = Field(description="Servers that stay, although the file lacks them.")
    notes: list[str] = Field(description="What the file says that has no effect yet.")


def add_routes(router: APIRouter, registry: Registry, statuses: Statuses) -> None:
    @router.get("/server-file", dependencies=[needs("mcp_servers.read")])
    async def export_servers() -> ExportedServers:
        exported = await asyncio.to_thread(export, registry.servers.values())
        return ExportedServers(**exported._asdict())

    @router.put("/server-file", dependencies=[needs("mcp_servers.manage")])
    async def apply_servers(given: ServerFile, caller: Caller) -> AppliedServers:
        """Add, edit and remove servers until they match the file: all in one step, or none."""
        entries = await asyncio.to_thread(read_entries, printable(given.file), given.text)
        changes = await apply(
            registry,
            entries,
            caller.entity,
            caller.require_local_if_command,
            prune=given.prune,
            dry_run=given.dry_run,
            allow_missing_secrets=given.allow_missing_secrets,
        )
        listed, changed = {entry.spec.name for entry in entries}, {one.name for one in changes}
        return AppliedServers(
            dry_run=given.dry_run,
            changes=[_view(one) if given.dry_run else with_status(_view(one)) for one in changes],
            unchanged=sorted(listed - changed),
            unlisted=sorted(registry.servers.keys() - listed - changed),
            notes=list(unset_exported_secrets(registry, entries)),
        )

    def with_status(view: ServerChangeView) -> ServerChangeView:
        if server := registry.servers.get(view.name):
            view.status, view.detail, view.next_step = statuses.of(server)
            view.warnings = server.warnings
        return view


def _view(change: ServerChange) -> ServerChangeView:
    match change:
        case Addition(draft):
            return ServerChangeView(name=change.name, action="add", notes=draft.notes)
        case Edit(draft, fields=fields):
            return ServerChangeView(
                name=change.name, action="edit", fields=fields, notes=draft.notes
            )
        case Switch(name, enabled):
            return ServerChangeView(name=name, action="enable" if enabled else "disable")
        case Removal(name):
            return ServerChangeView(name=name, action="remove")

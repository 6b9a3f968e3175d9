"""A server as the API shows it. Headers and variables show only their names."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from gateway.protocol import as_object
from gateway.registry.server import Server, tools_by_digest
from gateway.registry.status import State, Status


class ServerSummary(BaseModel):
    name: str
    transport: Literal["remote http", "local stdio"]
    type: Literal["remote", "local"]
    status: State
    detail: str
    next_step: str


class ToolView(BaseModel):
    name: str
    description: str
    read_only: bool
    reviewed: bool


class ServerView(ServerSummary):
    description: str
    enabled: bool
    url: str | None
    command: list[str] | None
    dir: str | None
    source: str | None
    identity_url: str
    shared: bool
    timeout: float | None
    requires_oauth: bool
    has_env: bool
    has_headers: bool
    env_names: list[str]
    header_names: list[str]
    config_keys: dict[str, str]
    repos: list[str]
    revision: int
    tools: list[ToolView]
    stderr: list[str]
    notes: list[str]


def summary_of(server: Server, status: Status) -> ServerSummary:
    remote = server.definition.url is not None
    return ServerSummary(
        name=server.name,
        transport="remote http" if remote else "local stdio",
        type="remote" if remote else "local",
        **status._asdict(),
    )


def view_of(server: Server, status: Status, notes: Sequence[str] = ()) -> ServerView:
    definition = server.definition
    return ServerView(
        **summary_of(server, status).model_dump(),
        description=definition.description,
        enabled=server.enabled,
        url=definition.url,
        command=[definition.command, *definition.args] if definition.command else None,
        dir=definition.dir,
        source=definition.source,
        identity_url=definition.identity_url,
        shared=definition.shared,
        timeout=definition.timeout,
        requires_oauth=definition.oauth is not None,
        has_env=bool(definition.env),
        has_headers=bool(definition.headers),
        env_names=list(definition.env),
        header_names=list(definition.headers),
        config_keys=definition.config_keys,
        repos=list(definition.repos),
        revision=server.revision,
        tools=_tools(server),
        stderr=server.failure.stderr if server.failure else server.stderr,
        notes=list(notes),
    )


def _tools(server: Server) -> list[ToolView]:
    unreviewed = {tool["name"] for tool in server.unreviewed.values()}
    by_name = {tool["name"]: tool for tool in tools_by_digest(server.listings.values()).values()}
    return [
        ToolView(
            name=name,
            description=str(tool.get("description") or ""),
            read_only=as_object(tool.get("annotations")).get("readOnlyHint") is True,
            reviewed=name not in unreviewed,
        )
        for name, tool in by_name.items()
    ]

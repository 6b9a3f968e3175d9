"""Finding a server by name, and naming one in a record."""

from collections.abc import Mapping
from typing import Any

from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.records import Record
from gateway.errors import NotFound, did_you_mean
from gateway.registry.server import Server
from gateway.store.documents import Documents


def no_such_server(name: str, known: Mapping[str, Server]) -> NotFound:
    advice = did_you_mean(name, known) or "; `cedargate mcp ls` lists them"
    return NotFound(f'there is no server "{name[:80]}"{advice}')


def stored_server(servers: Documents[Server], connection: Connection, name: str) -> Server:
    if (server := servers.get(connection, name)) is None:
        raise no_such_server(name, servers.current)
    return server


def change_record(change: str, server: Server, username: str, **more: Any) -> Record:
    return records.management(
        "server_change",
        username,
        server.name,
        change=change,
        server=server.name,
        revision=server.revision,
        identity_url=server.definition.identity_url,
        **more,
    )

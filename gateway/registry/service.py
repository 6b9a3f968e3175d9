"""Adds and removes servers."""

import uuid
from collections.abc import Callable, Mapping

from msgspec import structs
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, Forbidden, NotFound, did_you_mean
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import Entity
from gateway.registry.server import Definition, Server, tools_by_digest
from gateway.registry.spec import ServerSpec, define
from gateway.registry.targets import Targets
from gateway.revisions.service import Revisions
from gateway.settings import Settings
from gateway.store.documents import Documents
from gateway.upstream.probe import probe
from gateway.upstream.processes import Processes


class Registry:
    def __init__(
        self,
        servers: Documents[Server],
        revisions: Revisions,
        log: AuditLog,
        targets: Targets,
        processes: Processes,
        settings: Settings,
    ) -> None:
        # Run in the transaction that removes a server, by whoever else refers to it.
        self.on_remove: list[Callable[[Connection, str], None]] = []
        self._servers = servers
        self._revisions = revisions
        self._log = log
        self._targets = targets
        self._processes = processes
        self._settings = settings

    @property
    def servers(self) -> Mapping[str, Server]:
        return self._servers.current

    def get(self, name: str) -> Server:
        if name not in self.servers:
            raise no_such_server(name, self.servers)
        return self.servers[name]

    async def add(self, spec: ServerSpec, user: Entity) -> Server:
        definition = define(spec)
        name = definition.name
        if name in self.servers:
            raise _name_taken(name)
        decision_id = await self.decide_registration(definition, user)
        probed = await probe(
            await self._targets.resolve(definition), self._processes, self._settings
        )
        server = Server(
            id=str(uuid.uuid4()),
            definition=structs.replace(definition, transport=probed.transport),
            listings=probed.listings,
            pinned=tools_by_digest(probed.listings.values()),
            stderr=probed.stderr,
        )

        def store(connection: Connection) -> list[Record]:
            if self._servers.get(connection, name):
                raise _name_taken(name)
            self._servers.put(connection, name, server)
            entry = _change_record("added", server, user.uid.id)
            return [entry | {"parent_event_id": decision_id}]

        await self._log.change(store)
        return server

    async def remove(self, name: str, username: str) -> None:
        def delete(connection: Connection) -> list[Record]:
            if (server := self._servers.get(connection, name)) is None:
                raise no_such_server(name, self.servers)
            self._servers.delete(connection, name)
            for forget in self.on_remove:
                forget(connection, name)
            return [_change_record("removed", server, username)]

        await self._log.change(delete)

    async def decide_registration(self, definition: Definition, user: Entity) -> str:
        """Decide and record, before the server is ever started. Returns the record's id."""
        server = definition.entity()
        decision = decide(self._revisions.policy, Request(user, "register", server))
        details = {
            "server": definition.name,
            "action": "register",
            "principal": user.to_record(),
            "resource": server.to_record(),
        }
        who = {"username": user.uid.id, "resource_id": definition.name}
        entry = records.evaluation("server_registration", decision, details, who)
        await self._log.commit(entry)
        if decision.outcome is not Outcome.ALLOW:
            raise Forbidden(
                f"policy denied registering {definition.name}: {decision.reason}",
                rule=decision.rule,
                audit_event_id=entry["audit_event_id"],
            )
        return str(entry["audit_event_id"])


def no_such_server(name: str, known: Mapping[str, Server]) -> NotFound:
    advice = did_you_mean(name, known) or "; `cedargate mcp ls` lists them"
    return NotFound(f'there is no server "{name[:80]}"{advice}')


def _name_taken(name: str) -> Conflict:
    return Conflict(f'a server named "{name}" exists; choose another name', field="name")


def _change_record(change: str, server: Server, username: str) -> Record:
    return records.management(
        "server_change",
        username,
        server.name,
        change=change,
        server=server.name,
        revision=server.revision,
        identity_url=server.definition.identity_url,
    )

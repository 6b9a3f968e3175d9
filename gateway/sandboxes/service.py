"""Creates and removes sandboxes, and finds one by its token."""

import uuid
from collections.abc import Mapping

from msgspec import structs
from pydantic import BaseModel, ConfigDict
from sqlalchemy import Connection, delete

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, InvalidInput, NotFound, did_you_mean
from gateway.keys import new_token, token_hash
from gateway.policy.profiles import Profile
from gateway.registry.checks import check_repositories
from gateway.registry.lookup import no_such_server
from gateway.registry.server import Server
from gateway.revisions.service import Revisions
from gateway.sandboxes.access import obstacle
from gateway.sandboxes.sandbox import Sandbox
from gateway.store import tables
from gateway.store.documents import Documents
from gateway.text import check_name


class SandboxSpec(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    profile: str = "default"
    static_mcp: list[str] | None = None
    repos: list[str] = []


class Sandboxes:
    def __init__(
        self,
        sandboxes: Documents[Sandbox],
        servers: Documents[Server],
        revisions: Revisions,
        log: AuditLog,
    ) -> None:
        self._sandboxes = sandboxes
        self._servers = servers
        self._revisions = revisions
        self._log = log
        self._indexed: Mapping[str, Sandbox] | None = None
        self._by_token: dict[str, Sandbox] = {}
        self._by_id: dict[str, Sandbox] = {}

    @property
    def all(self) -> Mapping[str, Sandbox]:
        return self._sandboxes.current

    def get(self, name: str) -> Sandbox:
        if name not in self.all:
            raise self._no_such_sandbox(name)
        return self.all[name]

    def by_token(self, token: str) -> Sandbox | None:
        self._index()
        return self._by_token.get(token_hash(token))

    def by_id(self, sandbox_id: str) -> Sandbox | None:
        self._index()
        return self._by_id.get(sandbox_id)

    def profile_of(self, sandbox: Sandbox) -> Profile | None:
        return self._revisions.policy.profiles.get(sandbox.profile)

    def usable_servers(self, sandbox: Sandbox) -> list[Server]:
        """The attached servers, less those that have since been taken away."""
        profile, known = self.profile_of(sandbox), self._servers.current
        attached = (known[name] for name in sandbox.servers if name in known)
        return [server for server in attached if not obstacle(sandbox, profile, server)]

    async def create(self, spec: SandboxSpec, username: str) -> tuple[Sandbox, str]:
        """The sandbox, and its token. Only the token's hash is kept."""
        profiles = self._revisions.policy.profiles
        if (profile := profiles.get(spec.profile)) is None:
            advice = did_you_mean(spec.profile, profiles) or "; add it to entities/profiles.yaml"
            raise InvalidInput(f'there is no profile "{spec.profile}"{advice}', field="profile")
        token = new_token("cgs")
        sandbox = Sandbox(
            id=str(uuid.uuid4()),
            name=check_name("sandbox", spec.name),
            token_hash=token_hash(token),
            created_at=clock.timestamp(),
            created_by=username,
            profile=spec.profile,
            repos=check_repositories(spec.repos),
            mode=profile.mode if spec.static_mcp is None else "static",
        )

        def store(connection: Connection) -> list[Record]:
            nonlocal sandbox
            if self._sandboxes.get(connection, spec.name):
                raise Conflict(f'a sandbox named "{spec.name}" exists', field="name")
            servers = self._first_servers(connection, sandbox, profile, spec.static_mcp)
            sandbox = structs.replace(sandbox, servers=servers)
            self._sandboxes.put(connection, spec.name, sandbox)
            return [_change_record("created", sandbox, username)]

        await self._log.change(store)
        return sandbox, token

    async def remove(self, name: str, username: str) -> None:
        def remove(connection: Connection) -> list[Record]:
            if (sandbox := self._sandboxes.get(connection, name)) is None:
                raise self._no_such_sandbox(name)
            self._sandboxes.delete(connection, name)
            for table in (tables.exposed_names, tables.ended_sessions):
                connection.execute(delete(table).where(table.c.sandbox_id == sandbox.id))
            return [_change_record("removed", sandbox, username)]

        await self._log.change(remove)

    def detach_everywhere(self, connection: Connection, server: str) -> None:
        """So that a later server of the same name does not appear in these sandboxes."""
        for name, sandbox in self._sandboxes.all(connection).items():
            if server in sandbox.servers:
                others = tuple(other for other in sandbox.servers if other != server)
                self._sandboxes.put(connection, name, structs.replace(sandbox, servers=others))

    def _first_servers(
        self, connection: Connection, sandbox: Sandbox, profile: Profile, chosen: list[str] | None
    ) -> tuple[str, ...]:
        if chosen is None:
            known = self._servers.all(connection) if profile.mode == "static" else {}
            candidates = sorted(known) if profile.servers is None else profile.servers
            usable = (name for name in candidates if name in known)
            return tuple(name for name in usable if not obstacle(sandbox, profile, known[name]))
        for name in chosen:
            if (server := self._servers.get(connection, name)) is None:
                raise no_such_server(name, self._servers.current)
            if problem := obstacle(sandbox, profile, server):
                raise InvalidInput(problem, field="static_mcp")
        return tuple(dict.fromkeys(chosen))

    def _index(self) -> None:
        if self._indexed is not self.all:
            self._indexed = self.all
            self._by_token = {sandbox.token_hash: sandbox for sandbox in self.all.values()}
            self._by_id = {sandbox.id: sandbox for sandbox in self.all.values()}

    def _no_such_sandbox(self, name: str) -> NotFound:
        advice = did_you_mean(name, self.all) or "; `cedargate sandbox ls` lists them"
        return NotFound(f'there is no sandbox "{name[:80]}"{advice}')


def _change_record(change: str, sandbox: Sandbox, username: str) -> Record:
    details = {"change": change, "mode": sandbox.mode, "servers": sandbox.servers}
    entry = records.management("sandbox_change", username, sandbox.name, **details)
    return entry | sandbox.who | {"username": username}

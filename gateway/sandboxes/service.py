"""Creates and removes sandboxes, and finds one by its token."""

import hashlib
import re
import uuid
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from msgspec import structs
from sqlalchemy import Connection, delete

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, InvalidInput, NotFound, Unauthenticated, did_you_mean
from gateway.keys import new_token, token_hash
from gateway.policy.compile.profiles import Profile
from gateway.policy.engine.policy import Policy
from gateway.protocol import Json
from gateway.registry.checks import check_repositories
from gateway.registry.server import Server, stored_server
from gateway.revisions.service import Revisions
from gateway.sandboxes.contents import Contents, SandboxChanges, change_record
from gateway.sandboxes.creation import require_allowed
from gateway.sandboxes.leases import Leases, new_lease
from gateway.sandboxes.sandbox import Sandbox, obstacle
from gateway.sandboxes.spec import SandboxSpec, expiry, ttl_seconds
from gateway.settings import Settings
from gateway.store import tables
from gateway.store.documents import Documents
from gateway.text import check_name, quotable

_CHECK_DIGITS = 6


class Sandboxes:
    """All sandboxes."""

    def __init__(
        self,
        sandboxes: Documents[Sandbox],
        servers: Documents[Server],
        revisions: Revisions,
        log: AuditLog,
        settings: Settings,
        granted_teams: Callable[[str], list[str]] = lambda _: [],
    ) -> None:
        # Callbacks that delete what refers to a sandbox, in the transaction that removes it.
        self.on_remove: list[Callable[[Connection, Sandbox], None]] = []
        self._changes = SandboxChanges(sandboxes, log)
        self.contents = Contents(self._changes, servers, revisions, settings)
        self.leases = Leases(sandboxes, log)
        self._sandboxes = sandboxes
        self._servers = servers
        self._revisions = revisions
        self._log = log
        self._granted_teams = granted_teams
        self._indexed: tuple[object, object] = None, None  # The documents, and the policy.
        self._by_name: dict[str, Sandbox] = {}
        self._by_token: dict[str, Sandbox] = {}
        self._by_id: dict[str, Sandbox] = {}

    @property
    def all(self) -> Mapping[str, Sandbox]:
        self._index()
        return self._by_name

    @property
    def cut_off(self) -> list[Sandbox]:
        """Those whose entry has left entities/issuers.yaml. Nothing else finds them."""
        known = self.all
        return [one for name, one in self._sandboxes.current.items() if name not in known]

    def get(self, name: str, may_suggest: Callable[[Sandbox], bool] | None = None) -> Sandbox:
        if name not in self.all:
            known = (one.name for one in filter(may_suggest, self.all.values()))
            advice = did_you_mean(name, known) or "; `cedargate sandbox ls` lists them"
            raise NotFound(f'there is no sandbox "{name[:80]}"{advice}')
        return self.all[name]

    def by_token(self, token: str) -> Sandbox | None:
        self._index()
        sandbox = self._by_token.get(token_hash(token))
        return None if sandbox is None or sandbox.is_expired else sandbox

    def by_id(self, sandbox_id: str) -> Sandbox | None:
        self._index()
        return self._by_id.get(sandbox_id)

    def own_teams(self, sandbox: Sandbox) -> tuple[str, ...]:
        """Without those that are granted to its user, which a request's copy of it has too."""
        if (stored := self.by_id(sandbox.id)) is None:
            raise Unauthenticated("this sandbox was removed")
        return stored.teams

    def profile_of(self, sandbox: Sandbox) -> Profile | None:
        return self._revisions.policy.profiles.get(sandbox.profile)

    def entry_of(self, sandbox: Sandbox) -> str | None:
        """The entry of entities/issuers.yaml that made a job's sandbox."""
        if sandbox.job is None:
            return None
        labels = {one.version: one.label for one in self._revisions.policy.issuers}
        return labels.get(sandbox.job.entry_version)

    def tags_of(self, sandbox: Sandbox) -> Json:
        """The tags that rules see: its own, and those that the policy in force gives it."""
        return self._revisions.policy.entities.tags_of(sandbox.entity)

    def usable_servers(self, sandbox: Sandbox) -> list[Server]:
        """The attached servers, except those that are now disabled or not allowed."""
        profile, known = self.profile_of(sandbox), self._servers.current
        attached = (known[name] for name in sandbox.servers if name in known)
        return [server for server in attached if not obstacle(sandbox, profile, server)]

    def attachable_servers(self, sandbox: Sandbox) -> list[Server]:
        profile = self.profile_of(sandbox)
        return [
            one for one in self._servers.current.values() if not obstacle(sandbox, profile, one)
        ]

    def attachable(self, sandbox: Sandbox, name: str) -> Server:
        """For an agent. The message suggests no other name, since the policy may hide it."""
        if (server := self._servers.current.get(name)) is None:
            raise NotFound(f'there is no server "{quotable(name, 80)}"; mcp-find lists them')
        if problem := obstacle(sandbox, self.profile_of(sandbox), server):
            raise InvalidInput(problem)
        return server

    async def create(self, spec: SandboxSpec, username: str) -> tuple[Sandbox, str]:
        """The sandbox, and its token. Only the token's hash is kept."""
        sandbox, token, _ = await self.create_with_lease(spec, username)
        return sandbox, token

    async def create_with_lease(
        self, spec: SandboxSpec, username: str, own_teams: Iterable[str] = ()
    ) -> tuple[Sandbox, str, str | None]:
        """As `create`, and also the token that renews the lease, if `spec` asks for one.

        `own_teams` are the operator's.
        """
        if is_derived_name(spec.name):
            problem = "this name is kept for a job or for a person who signs in"
            raise InvalidInput(problem, field="name")
        token, lifetime = new_token("cgs"), ttl_seconds(spec.ttl)
        lease, lease_token = new_lease(spec.lease)
        sandbox = self.draft(
            spec,
            username,
            id=str(uuid.uuid4()),
            token_hash=token_hash(token),
            ttl_seconds=lifetime,
            expires_at=expiry(lifetime),
            lease=lease,
        )
        decided = await self.require_allowed(sandbox, username, own_teams)

        def store(connection: Connection) -> list[Record]:
            nonlocal sandbox
            if self._sandboxes.get(connection, spec.name):
                raise Conflict(f'a sandbox named "{spec.name}" exists', field="name")
            sandbox = self.with_first_servers(connection, sandbox, spec.static_mcp)
            self._sandboxes.put(connection, spec.name, sandbox)
            return [*decided, change_record("created", sandbox, {"username": username})]

        await self._log.change(store)
        return sandbox, token, lease_token

    def draft(self, spec: SandboxSpec, created_by: str, **fields: Any) -> Sandbox:
        """A sandbox that has no servers, and is not stored yet."""
        profile = self._profile(spec.profile)
        return Sandbox(
            name=check_name("sandbox", spec.name),
            created_at=clock.timestamp(),
            created_by=created_by,
            user=spec.user or None,
            teams=tuple(dict.fromkeys(filter(None, spec.teams))),
            agent=spec.agent,
            profile=spec.profile,
            repos=check_repositories(spec.repos),
            tags=spec.tags,
            mode=profile.mode if spec.static_mcp is None else "static",
            **fields,
        )

    async def require_allowed(
        self, sandbox: Sandbox, username: str, own_teams: Iterable[str] = ()
    ) -> list[Record]:
        """Decide `createSandbox`. Returns the records to commit with the sandbox."""
        policy, granted = self._revisions.policy, self._granted_teams(sandbox.who["username"])
        return await require_allowed(policy, self._log, sandbox, username, own_teams, granted)

    def with_first_servers(
        self, connection: Connection, sandbox: Sandbox, chosen: list[str] | None = None
    ) -> Sandbox:
        """The sandbox with the chosen servers, or else with those of its profile."""
        profile = self._profile(sandbox.profile)
        if chosen is None:
            known = self._servers.all(connection) if profile.mode == "static" else {}
            candidates = sorted(known) if profile.servers is None else profile.servers
            usable = (name for name in candidates if name in known)
            chosen = [name for name in usable if not obstacle(sandbox, profile, known[name])]
        else:
            for name in chosen:
                server = stored_server(self._servers, connection, name)
                if problem := obstacle(sandbox, profile, server):
                    raise InvalidInput(problem, field="static_mcp")
        return structs.replace(sandbox, servers=tuple(dict.fromkeys(chosen)))

    async def remove(self, sandbox: Sandbox, username: str) -> None:
        def remove(connection: Connection) -> list[Record]:
            return [self.delete(connection, self._changes.stored(connection, sandbox), username)]

        await self._log.change(remove)

    def delete(
        self, connection: Connection, stored: Sandbox, username: str, **details: str
    ) -> Record:
        """Delete a sandbox with all that refers to it. The caller commits the record."""
        self._sandboxes.delete(connection, stored.name)
        for table in (tables.exposed_names, tables.ended_sessions):
            connection.execute(delete(table).where(table.c.sandbox_id == stored.id))
        for forget in self.on_remove:
            forget(connection, stored)
        return change_record("removed", stored, {"username": username}, **details)

    async def rotate_token(
        self, sandbox: Sandbox, ttl: str | None, username: str, own_teams: Iterable[str] = ()
    ) -> tuple[Sandbox, str]:
        """The new token lasts for `ttl`, or else as long as the old one was meant to."""
        require_own_token(sandbox)
        token, seconds = new_token("cgs"), ttl_seconds(ttl) or sandbox.ttl_seconds
        new: Json = {
            "token_hash": token_hash(token),
            "ttl_seconds": seconds,
            "expires_at": expiry(seconds),
        }
        # Or else a rule on `lifetime` would hold only for the first token.
        decided = await self.require_allowed(structs.replace(sandbox, **new), username, own_teams)

        def store(connection: Connection) -> list[Record]:
            nonlocal sandbox
            sandbox = structs.replace(self._changes.stored(connection, sandbox), **new)
            self._sandboxes.put(connection, sandbox.name, sandbox)
            return [*decided, change_record("token_rotated", sandbox, {"username": username})]

        await self._log.change(store)
        return sandbox, token

    def detach_everywhere(self, connection: Connection, server: str) -> None:
        """So that a later server of the same name does not appear in these sandboxes."""
        for name, sandbox in self._sandboxes.all(connection).items():
            if server in sandbox.servers or server in sandbox.config:
                others = tuple(other for other in sandbox.servers if other != server)
                config = {key: value for key, value in sandbox.config.items() if key != server}
                without = structs.replace(sandbox, servers=others, config=config)
                self._sandboxes.put(connection, name, without)

    def _profile(self, name: str) -> Profile:
        profiles = self._revisions.policy.profiles
        if name not in profiles:
            advice = did_you_mean(name, profiles) or "; add it to entities/profiles.yaml"
            raise InvalidInput(f'there is no profile "{name}"{advice}', field="profile")
        return profiles[name]

    def _index(self) -> None:
        stored = self._sandboxes.current
        policy: Policy | None = self._revisions.policy if self._revisions.has_policy else None
        if self._indexed[0] is stored and self._indexed[1] is policy:
            return
        versions = policy.issuer_versions if policy else set()
        live = [one for one in stored.values() if not one.job or one.job.entry_version in versions]
        self._by_name = {sandbox.name: sandbox for sandbox in live}
        self._by_token = {sandbox.token_hash: sandbox for sandbox in live}
        self._by_id = {sandbox.id: sandbox for sandbox in live}
        self._indexed = stored, policy


def derived_identity(digest: str, label: str) -> tuple[str, str]:
    """The id and name of a job's or a person's sandbox, from a digest of who they are."""
    readable = re.sub(r"[^A-Za-z0-9._]+", "-", label).strip(".-")[:46].rstrip(".-")
    name = _with_check_digits(f"{readable or 'sandbox'}--{digest[:10]}")
    return str(uuid.UUID(digest[:32])), name


def is_derived_name(name: str) -> bool:
    return name == _with_check_digits(name[:-_CHECK_DIGITS])


def _with_check_digits(stem: str) -> str:
    """They mark a derived name, so that no operator takes one, and may still choose any other."""
    return stem + hashlib.sha256(stem.encode()).hexdigest()[:_CHECK_DIGITS]


def require_own_token(sandbox: Sandbox) -> None:
    if sandbox.origin != "operator":
        how = "its job's JWT" if sandbox.job else "signing in, given only the gateway's URL"
        raise InvalidInput(f'sandbox "{sandbox.name}" has no token; it is reached by {how}')

"""The revision in force, and how another takes its place."""

import asyncio
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from sqlalchemy import Connection, insert, select

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import InvalidInput, NotFound, Unavailable
from gateway.policy.findings import Finding
from gateway.policy.revision import files_in_role
from gateway.policy.selection import Policy
from gateway.protocol import decode, encode
from gateway.revisions import folder
from gateway.revisions.compiler import RevisionRejected, check_limits, compile_in_child
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot, next_generation
from gateway.store.tables import policy_activations, policy_revisions


@dataclass(frozen=True)
class Applied:
    policy: Policy
    changed: bool
    warnings: list[Finding]


class Revisions:
    def __init__(
        self, settings: Settings, database: Database, snapshot: Snapshot, log: AuditLog
    ) -> None:
        self._settings = settings
        self._database = database
        self._log = log
        self._policy: Policy | None = None
        self._candidate: Policy | None = None  # Saves compiling what was just checked again.
        snapshot.add(self)

    @property
    def policy(self) -> Policy:
        if self._policy is None:
            raise Unavailable("no policy is in force")
        return self._policy

    async def ensure_starter(self) -> None:
        if self._policy is None:
            files = folder.read_folder(folder.starter_folder(), self._settings)
            await self.apply(files, "cedargate", only_if_first=True)

    async def apply(
        self, files: Mapping[str, str], username: str, *, only_if_first: bool = False
    ) -> Applied:
        """Check the files, then store and activate them whole. A failure changes nothing."""
        files = folder.normalized(files)
        revision = folder.revision_id(files)
        try:
            policy, warnings = await asyncio.to_thread(self._check, revision, files)
        except RevisionRejected as rejection:
            details = {"status": "rejected", "findings": rejection.details["findings"][:20]}
            await self._log.commit(records.management("policy_sync", username, revision, **details))
            raise
        changed = False

        def activate(connection: Connection) -> list[Record]:
            nonlocal changed
            previous = active_revision(connection)
            if previous == revision or (previous and only_if_first):
                return []
            changed = True
            _store(connection, revision, files, username)
            details = {"status": "applied", "previous": previous, "rules": len(policy.rules)}
            entry = records.management("policy_sync", username, revision, **details)
            return [entry | {"policy_id": revision}]

        self._candidate = policy
        await self._log.change(activate)
        return Applied(policy, changed, warnings)

    def load(self, connection: Connection) -> Callable[[], None]:
        revision = active_revision(connection)
        if revision is None or (self._policy and self._policy.revision == revision):
            return lambda: None
        policy = self._candidate
        if policy is None or policy.revision != revision:
            policy = compile_stored(connection, revision)

        def swap() -> None:
            self._policy, self._candidate = policy, None

        return swap

    def _check(self, revision: str, files: Mapping[str, str]) -> tuple[Policy, list[Finding]]:
        if not files_in_role(files, "rules"):
            raise InvalidInput("there is no .cedar file in policies/; `cedargate init` writes one")
        check_limits(files, self._settings)
        compiled = compile_in_child(files)
        if compiled.errors:
            raise RevisionRejected(compiled.findings)
        policy = Policy(revision, compiled)
        policy.prepare()
        return policy, compiled.findings


def active_revision(connection: Connection) -> str | None:
    newest = select(policy_activations.c.revision).order_by(policy_activations.c.stamp.desc())
    revision: str | None = connection.scalar(newest.limit(1))
    return revision


def stored_files(connection: Connection, revision: str) -> dict[str, str]:
    query = select(policy_revisions.c.files).where(policy_revisions.c.id == revision)
    if (stored := connection.scalar(query)) is None:
        raise NotFound(f'there is no revision "{revision}"')
    files: dict[str, str] = decode(stored)
    if folder.revision_id(files) != revision:
        raise Unavailable(f"the stored files of revision {revision} were changed")
    return files


def compile_stored(connection: Connection, revision: str) -> Policy:
    compiled = compile_in_child(stored_files(connection, revision))
    if compiled.errors:
        raise Unavailable(f"revision {revision} cannot be loaded: {compiled.errors[0]}")
    policy = Policy(revision, compiled)
    policy.prepare()
    return policy


def _store(connection: Connection, revision: str, files: Mapping[str, str], username: str) -> None:
    known = select(policy_revisions.c.id).where(policy_revisions.c.id == revision)
    if connection.scalar(known) is None:
        row = {"id": revision, "files": encode(files).decode()}
        connection.execute(insert(policy_revisions).values(row))
    activation = {"revision": revision, "timestamp": clock.timestamp(), "username": username}
    connection.execute(
        insert(policy_activations).values(stamp=next_generation(connection), **activation)
    )

"""Holds the revision in force, and checks, applies and rolls back revisions."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, InvalidInput, Unavailable
from gateway.policy.compile.findings import Finding, grouped
from gateway.policy.compile.revision import files_in_role
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.runner import run_cases
from gateway.protocol import Json
from gateway.revisions import folder, history
from gateway.revisions.compiler import RevisionRejected, check_limits, compile_in_child
from gateway.revisions.history import Event, Status, active_revision, stored_files
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot

SYSTEM_USER = "cedargate"
_MAX_STORED_FINDINGS = 20


@dataclass(frozen=True)
class Checked:
    """A revision that passed the checks, with its normalized files and its warnings."""

    policy: Policy
    files: dict[str, str]
    warnings: list[Finding]


@dataclass(frozen=True)
class Applied:
    """The result of activating a revision. `changed` is False if it was already in force."""

    policy: Policy
    changed: bool
    warnings: list[Finding]


class Revisions:
    """The policy in force, and the operations that replace it."""

    def __init__(
        self, settings: Settings, database: Database, snapshot: Snapshot, log: AuditLog
    ) -> None:
        self.followed: Path | None = None  # While it is set, only that folder changes the policy.
        # Each registered server's tools, so that a check can warn of names that match none.
        self.known_tools: Callable[[], Mapping[str, list[Json]] | None] = lambda: None
        # Callbacks that run in the transaction which puts another revision in force.
        self.on_activate: list[Callable[[Connection, Policy], None]] = []
        self._settings = settings
        self._database = database
        self._log = log
        self._policy: Policy | None = None
        self._candidate: Policy | None = None  # Saves `load` from compiling it again.
        snapshot.add(self)

    @property
    def policy(self) -> Policy:
        if self._policy is None:
            raise Unavailable("no policy is in force")
        return self._policy

    @property
    def has_policy(self) -> bool:
        return self._policy is not None

    def starter_files(self) -> dict[str, str]:
        return folder.normalized(folder.read_folder(folder.starter_folder(), self._settings))

    async def ensure_starter(self) -> None:
        if self._policy is None:
            files = self.starter_files()
            policy = await asyncio.to_thread(_compiled, folder.revision_id(files), files)
            await self._activate(Checked(policy, files, []), "applied", SYSTEM_USER, first=True)

    async def history(self, limit: int) -> list[Event]:
        return await self._database.read(lambda connection: history.events(connection, limit))

    async def files_of(self, start_of_id: str) -> tuple[str, dict[str, str]]:
        def read(connection: Connection) -> tuple[str, dict[str, str]]:
            revision = history.full_id(connection, start_of_id)
            return revision, stored_files(connection, revision)

        return await self._database.read(read)

    async def check(self, files: Mapping[str, str], *, run_tests: bool = False) -> Checked:
        """Raises RevisionRejected with the findings. Nothing is stored."""
        return await asyncio.to_thread(self._check, files, self.known_tools(), run_tests)

    async def apply(
        self, files: Mapping[str, str], username: str, based_on: str | None = None
    ) -> Applied:
        """Check and test the files, then activate them whole. A failure changes nothing."""
        self.require_unfollowed()
        return await self.sync(files, username, based_on)

    async def sync(
        self, files: Mapping[str, str], username: str, based_on: str | None = None
    ) -> Applied:
        try:
            checked = await self.check(files, run_tests=True)
        except RevisionRejected as rejection:
            findings = msgspec.convert(rejection.details["findings"], list[Finding])
            await self.note_rejection(
                folder.revision_id(folder.normalized(files)), findings, username
            )
            raise
        return await self._activate(checked, "applied", username, based_on)

    async def roll_back(
        self, start_of_id: str, username: str, based_on: str | None = None
    ) -> Applied:
        """Activate an earlier revision without checks, which may have become stricter since."""
        self.require_unfollowed()
        revision, files = await self.files_of(start_of_id)
        policy = await asyncio.to_thread(_compiled, revision, files)
        return await self._activate(Checked(policy, files, []), "rolled_back", username, based_on)

    async def note_rejection(
        self, revision: str, findings: Sequence[Finding], username: str
    ) -> None:
        errors = [finding for finding in findings if finding.severity == "error"][
            :_MAX_STORED_FINDINGS
        ]

        def store(connection: Connection) -> list[Record]:
            history.add_event(connection, revision, "rejected", username, errors)
            details = {"status": "rejected", "findings": msgspec.to_builtins(errors)}
            return [records.management("policy_sync", username, revision, **details)]

        await self._log.change(store)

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

    async def _activate(
        self,
        checked: Checked,
        status: Status,
        username: str,
        based_on: str | None = None,
        *,
        first: bool = False,
    ) -> Applied:
        policy, revision, changed = checked.policy, checked.policy.revision, False

        def activate(connection: Connection) -> list[Record]:
            nonlocal changed
            previous = active_revision(connection)
            if based_on not in (None, previous):
                problem = f"the policy was changed meanwhile, and is now at revision {previous}"
                raise Conflict(problem, field="revision")
            # After a rejection, record even the revision in force, to show the error is fixed.
            is_unchanged = (
                previous == revision and history.events(connection, 1)[0].status != "rejected"
            )
            if is_unchanged or (previous and first):
                return []
            changed = previous != revision
            for callback in self.on_activate if changed else ():
                callback(connection, policy)
            history.store_files(connection, revision, checked.files)
            history.add_event(connection, revision, status, username)
            details = {"status": status, "previous": previous, "rules": len(policy.rules)}
            entry = records.management("policy_sync", username, revision, **details)
            return [entry | {"policy_id": revision}]

        self._candidate = policy
        await self._log.change(activate)
        return Applied(policy, changed, checked.warnings)

    def _check(
        self, files: Mapping[str, str], known: Mapping[str, list[Json]] | None, run_tests: bool
    ) -> Checked:
        files = folder.normalized(files)
        revision = folder.revision_id(files)
        if not files_in_role(files, "rules"):
            raise InvalidInput("there is no .cedar file in policies/; `cedargate init` writes one")
        check_limits(files, self._settings)
        compiled = compile_in_child(files, check=True, known=known)
        if compiled.errors:
            raise RevisionRejected(compiled.findings)
        policy = Policy(revision, compiled)
        run = run_cases(policy, files if run_tests else {})
        if run.findings:
            raise RevisionRejected([*run.findings, *compiled.findings])
        policy.prepare()
        return Checked(policy, files, compiled.findings + grouped(run.warnings))

    def require_unfollowed(self) -> None:
        if self.followed:
            raise Conflict(
                f"this gateway follows the folder {self.followed}; change the files there"
            )


def compile_stored(connection: Connection, revision: str) -> Policy:
    return _compiled(revision, stored_files(connection, revision))


def _compiled(revision: str, files: Mapping[str, str]) -> Policy:
    compiled = compile_in_child(files)
    if compiled.errors:
        raise Unavailable(f"revision {revision} cannot be loaded: {compiled.errors[0]}")
    policy = Policy(revision, compiled)
    policy.prepare()
    return policy

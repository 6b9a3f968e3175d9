"""Holds the revision in force, and checks, applies and rolls back revisions."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.children.child import as_json
from gateway.children.pool import ChildPool
from gateway.errors import Conflict, NotFound, Unavailable
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.revision import files_in_role
from gateway.policy.engine.policy import Policy
from gateway.protocol import Json, encode
from gateway.revisions import child, comparison, folder, history, merging
from gateway.revisions.child import Checked, RevisionRejected, Submission
from gateway.revisions.comparison import FileChange, TextComparison
from gateway.revisions.compiler import compile_in_child, limits_of, rejecting_crashes
from gateway.revisions.history import Event, Status, active_revision, stored_files
from gateway.revisions.merging import Merge
from gateway.revisions.provenance import UNKNOWN, Provenance
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot

SYSTEM_USER = "cedargate"
_MAX_STORED_FINDINGS = 20

Guard = Callable[[], None]  # Raises if the operator may not make the change.


@dataclass(frozen=True)
class Applied:
    """The result of activating a revision. `changed` is False if it was already in force."""

    policy: Policy
    changed: bool
    warnings: list[Finding]


class Revisions:
    """The policy in force, and the operations that replace it."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        snapshot: Snapshot,
        log: AuditLog,
        analyses: ChildPool | None = None,
    ) -> None:
        self.followed: Path | None = None  # While it is set, only that folder changes the policy.
        # Each registered server's tools, so that a check can warn of names that match none.
        self.known_tools: Callable[[], Mapping[str, list[Json]] | None] = lambda: None
        # Callbacks that run in the transaction which puts another revision in force.
        self.on_activate: list[Callable[[Connection, Policy], None]] = []
        self._settings = settings
        self._database = database
        self._log = log
        self.analyses = analyses or ChildPool.for_analysis(settings)
        # Pools of their own, so that no analysis delays a change. What is stored must always load.
        self._applying = ChildPool.for_compiling(settings)
        self._loading = ChildPool.for_compiling(settings, is_capped=False)
        self._policy: Policy | None = None
        self._candidate: Policy | None = None  # Saves `load` from compiling it again.
        snapshot.add(self)

    @property
    def policy(self) -> Policy:
        return self.require_policy()

    @property
    def has_policy(self) -> bool:
        return self._policy is not None

    def require_policy(self) -> Policy:
        if self._policy is None:
            raise Unavailable("no policy is in force; run `cedargate policy apply`")
        return self._policy

    def starter_files(self) -> dict[str, str]:
        return folder.normalized(folder.read_folder(folder.starter_folder(), self._settings))

    async def ensure_starter(self) -> None:
        if self._policy is None:
            files = self.starter_files()
            policy = await asyncio.to_thread(
                _compiled, folder.revision_id(files), files, self._loading
            )
            await self._activate(Checked(policy, files, []), "applied", SYSTEM_USER, first=True)

    async def has_only_starter(self) -> bool:
        """Whether nobody ever applied a policy. A followed folder is applied by the gateway too."""
        accepted = [one for one in await self.history(1000) if one.status != "rejected"]
        if self.followed or [one.username for one in accepted] != [SYSTEM_USER]:
            return False
        # By names, since an earlier release wrote another starter.
        _, files = await self.files_of(accepted[0].revision)
        return files.keys() <= (await asyncio.to_thread(self.starter_files)).keys()

    async def history(self, limit: int, before: int | None = None) -> list[Event]:
        return await self._database.read(
            lambda connection: history.events(connection, limit, before)
        )

    async def files_of(self, start_of_id: str) -> tuple[str, dict[str, str]]:
        def read(connection: Connection) -> tuple[str, dict[str, str]]:
            revision = history.full_id(connection, start_of_id)
            return revision, stored_files(connection, revision)

        return await self._database.read(read)

    async def compare(self, old: str, new: str) -> TextComparison:
        return await self.analyses.run(comparison.compare, self._database, old, new)

    async def changes_from(self, revision: str, files: Mapping[str, str]) -> list[FileChange]:
        """How files that are not stored differ from a revision."""
        _, stored = await self.files_of(revision)
        return await self.analyses.run(comparison.file_changes, stored, dict(files))

    async def merge(self, files: Mapping[str, str], based_on: str, active: str) -> Merge:
        return await self.analyses.run(merging.merge, self._database, files, based_on, active)

    def submission(self, files: Mapping[str, str], *, run_tests: bool = False) -> Submission:
        """What a child process needs to check these files."""
        tools = self.known_tools()
        known = None if tools is None else {name: as_json(own) for name, own in tools.items()}
        return Submission(dict(files), limits_of(self._settings), known, run_tests)

    async def check(self, files: Mapping[str, str], *, run_tests: bool = False) -> Checked:
        """Raises RevisionRejected with the findings. Nothing is stored."""
        async with rejecting_crashes(self._applying, files):
            submission = self.submission(files, run_tests=run_tests)
            checked = await self._applying.run(child.check, submission)
        await asyncio.to_thread(checked.policy.prepare)
        return checked

    async def findings_json(self, files: Mapping[str, str]) -> bytes:
        """Like `check`, but only the findings leave the child process."""
        try:
            async with rejecting_crashes(self.analyses, files):
                return await self.analyses.run(child.findings_json, self.submission(files))
        except RevisionRejected as rejection:
            return encode(rejection.details)

    async def id_of(self, files: Mapping[str, str]) -> str:
        """The id that these files would get."""
        return await self._applying.run(child.revision_id, dict(files))

    async def apply(
        self,
        files: Mapping[str, str],
        username: str,
        based_on: str | None = None,
        if_issuers_change: Guard | None = None,
        provenance: Provenance = UNKNOWN,
    ) -> Applied:
        """Check and test the files, then activate them whole. A failure changes nothing."""
        self.require_unfollowed()
        return await self.sync(files, username, based_on, if_issuers_change, provenance)

    async def sync(
        self,
        files: Mapping[str, str],
        username: str,
        based_on: str | None = None,
        if_issuers_change: Guard | None = None,
        provenance: Provenance = UNKNOWN,
    ) -> Applied:
        try:
            checked = await self.check(files, run_tests=True)
        except RevisionRejected as rejection:
            await self.note_rejection(
                await self.id_of(files), rejection.findings, username, provenance
            )
            raise
        return await self._activate(
            checked, "applied", username, based_on, if_issuers_change, provenance
        )

    async def roll_back(
        self,
        start_of_id: str,
        username: str,
        based_on: str | None = None,
        if_issuers_change: Guard | None = None,
        provenance: Provenance = UNKNOWN,
    ) -> Applied:
        """Activate an earlier revision without checks, which may have become stricter since."""
        self.require_unfollowed()
        revision, files = await self.files_of(start_of_id)
        policy = await asyncio.to_thread(_compiled, revision, files, self._loading)
        checked = Checked(policy, files, [])
        return await self._activate(
            checked, "rolled_back", username, based_on, if_issuers_change, provenance
        )

    async def note_rejection(
        self,
        revision: str,
        findings: Sequence[Finding],
        username: str,
        provenance: Provenance = UNKNOWN,
    ) -> None:
        errors = [finding for finding in findings if finding.severity == "error"][
            :_MAX_STORED_FINDINGS
        ]

        def store(connection: Connection) -> list[Record]:
            history.add_event(connection, revision, "rejected", username, errors, provenance)
            details = {"status": "rejected", "findings": msgspec.to_builtins(errors)}
            details |= provenance.in_record()
            return [records.management("policy_sync", username, revision, **details)]

        await self._log.change(store)

    def load(self, connection: Connection) -> Callable[[], None]:
        history.events(connection, 1)  # Reports an event that was added to choose a revision.
        revision = active_revision(connection)
        if revision is None or (self._policy and self._policy.revision == revision):
            return lambda: None
        policy = self._candidate
        if not history.has_files(connection, revision):
            policy = None  # Calls are refused, and operators can still apply a policy.
        elif policy is None or policy.revision != revision:
            policy = _compiled(revision, stored_files(connection, revision), self._loading)

        def swap() -> None:
            self._policy, self._candidate = policy, None

        return swap

    async def _activate(
        self,
        checked: Checked,
        status: Status,
        username: str,
        based_on: str | None = None,
        if_issuers_change: Guard | None = None,
        provenance: Provenance = UNKNOWN,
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
                previous == revision
                and history.has_files(connection, revision)
                and all(last.status != "rejected" for last in history.events(connection, 1))
            )
            if is_unchanged or (previous and first):
                return []
            if if_issuers_change and _changes_issuers(connection, previous, checked.files):
                if_issuers_change()
            changed = previous != revision or not self.has_policy
            for callback in self.on_activate if changed else ():
                callback(connection, policy)
            history.store_files(connection, revision, checked.files)
            history.add_event(connection, revision, status, username, provenance=provenance)
            details = {"status": status, "previous": previous, "rules": len(policy.rules)}
            details |= provenance.in_record()
            entry = records.management("policy_sync", username, revision, **details)
            return [entry | {"policy_id": revision}]

        self._candidate = policy
        await self._log.change(activate)
        return Applied(policy, changed, checked.warnings)

    def close(self) -> None:
        """End the child processes that still compile."""
        self._applying.close()
        self._loading.close()

    def require_unfollowed(self) -> None:
        if self.followed:
            raise Conflict(
                f"this gateway follows the folder {self.followed}; change the files there"
            )


def compile_stored(connection: Connection, revision: str) -> Policy:
    return _compiled(revision, stored_files(connection, revision))


def _changes_issuers(
    connection: Connection, previous: str | None, files: Mapping[str, str]
) -> bool:
    before: Mapping[str, str] = {}
    with suppress(NotFound, Unavailable):  # Files that were tampered with admit nobody.
        before = stored_files(connection, previous or "")
    old, new = (list(files_in_role(one, "issuers").values()) for one in (before, files))
    return old != new


def _compiled(revision: str, files: Mapping[str, str], pool: ChildPool | None = None) -> Policy:
    compiled = compile_in_child(files, pool=pool)
    if compiled.errors:
        raise Unavailable(f"revision {revision} cannot be loaded: {compiled.errors[0]}")
    policy = Policy(revision, compiled)
    policy.prepare()
    return policy

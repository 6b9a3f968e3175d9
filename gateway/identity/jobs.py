"""Gives each job that brings a JWT its sandbox, and removes the sandbox once it is unused."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial

from cachetools import TTLCache
from msgspec import structs
from sqlalchemy import Connection

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Forbidden, Unauthenticated, Unavailable
from gateway.identity import claims as job_claims
from gateway.identity.issuers import Issuers
from gateway.keys import Keys, new_token, token_hash
from gateway.policy.compile.issuers import IssuerEntry
from gateway.policy.engine.policy import Policy
from gateway.protocol import Json, encode
from gateway.revisions.history import active_revision
from gateway.revisions.service import SYSTEM_USER, Revisions
from gateway.sandboxes.contents import change_record
from gateway.sandboxes.sandbox import Credential, Job, Sandbox
from gateway.sandboxes.service import Sandboxes, derived_identity
from gateway.sandboxes.spec import SandboxSpec
from gateway.settings import Settings
from gateway.store.documents import Documents

_CACHED_TOKENS = 4096
_CACHED_SECONDS = 60  # Then it is verified again, since its key may have been withdrawn.
_SWEEP_SECONDS = 1
_SWEPT_AT_ONCE = 100
_LAG = 0.1  # The share of a sandbox's idle time by which its stored `used_at` may be behind.


class PolicyChanged(Unavailable):
    """Another revision came into force while a JWT was being handled."""

    def __init__(self) -> None:
        super().__init__("the policy has just changed; try again")


@dataclass
class VerifiedJob:
    """What a verified JWT stands for."""

    policy: Policy
    entry: IssuerEntry
    sandbox_id: str
    spec: SandboxSpec
    claims: Json  # Those that the entry uses.
    expires: float
    denial: str | None = None  # Of `createSandbox`, which is recorded once and not on each try.


class Jobs:
    """The sandboxes of jobs."""

    def __init__(
        self,
        sandboxes: Sandboxes,
        stored: Documents[Sandbox],
        revisions: Revisions,
        log: AuditLog,
        keys: Keys,
        settings: Settings,
    ) -> None:
        self._sandboxes = sandboxes
        self._stored = stored
        self._revisions = revisions
        self._log = log
        self._keys = keys
        self._settings = settings
        self._policy: Policy | None = None  # That `_issuers` was made from.
        self._issuers = Issuers([])
        self._verified: TTLCache[str, VerifiedJob] = TTLCache(_CACHED_TOKENS, _CACHED_SECONDS)
        self._creating = asyncio.Lock()
        self._used: dict[str, float] = {}  # By sandbox id: uses that are not stored yet.

    async def authenticate(self, token: str) -> Credential:
        job = await self.verify(token)
        sandbox = self._sandboxes.by_id(job.sandbox_id) or await self._create(job)
        if job.policy is not self._revisions.policy:
            raise PolicyChanged
        if differing := _difference(sandbox, job.spec):
            raise Unauthenticated(
                f"the JWT has the key of a sandbox with other {differing}; add the claims that "
                "differ to the entry's `key`"
            )
        self.note_use(sandbox)
        return Credential(sandbox, job.expires)

    async def verify(self, token: str) -> VerifiedJob:
        """Changes nothing. Raises Unauthenticated."""
        policy, key = self._revisions.policy, token_hash(token)
        job = self._verified.get(key)
        if job and job.policy is policy and job.expires > time.time():
            return job
        if self._policy is not policy:
            self._policy, self._issuers = policy, Issuers(policy.issuers, self._issuers)
            self._verified.clear()
        entry, claims = await self._issuers.verify(token)
        identity = encode(["job", entry.issuer, entry.id, job_claims.key_of(entry.sandbox, claims)])
        label = job_claims.filled(entry.sandbox.key, claims)
        sandbox_id, name = derived_identity(self._keys.digest(identity), label)
        spec = job_claims.spec_of(entry.sandbox, claims, name)
        used = job_claims.used_claims(entry, claims)
        job = VerifiedJob(policy, entry, sandbox_id, spec, used, float(claims["exp"]))
        self._verified[key] = job
        return job

    def failing_issuers(self) -> list[str]:
        """Those of the policy in force whose keys this process last failed to fetch."""
        entries = self._revisions.policy.issuers if self._revisions.has_policy else []
        return sorted(self._issuers.failing & {entry.issuer for entry in entries})

    def note_use(self, sandbox: Sandbox) -> None:
        self._used[sandbox.id] = time.time()

    async def keep_swept(self) -> None:
        """Runs until cancelled."""
        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            with suppress(Unavailable):  # Requests report that.
                await self._store_uses()
                await self._remove_ended()

    async def _create(self, job: VerifiedJob) -> Sandbox:
        async with self._creating:
            if job.denial:
                raise Forbidden(job.denial)
            if job.policy is self._revisions.policy and not self._sandboxes.by_id(job.sandbox_id):
                await self._log.require_writable()
                draft = self._draft(job)
                try:
                    decided = await self._sandboxes.require_allowed(draft, draft.who["username"])
                except Forbidden as denial:
                    job.denial = denial.message
                    raise
                await self._log.change(partial(self._store, job, draft, decided))
        if (sandbox := self._sandboxes.by_id(job.sandbox_id)) is None:
            raise PolicyChanged
        return sandbox

    def _draft(self, job: VerifiedJob) -> Sandbox:
        version = job.entry.version
        jobs = (one.job for one in self._sandboxes.all.values() if one.job)
        if sum(one.entry_version == version for one in jobs) >= self._settings.max_job_sandboxes:
            problem = "this entry of entities/issuers.yaml has too many sandboxes"
            raise self._settings.exceeded("max_job_sandboxes", problem)
        return self._sandboxes.draft(
            job.spec,
            job.entry.issuer,
            id=job.sandbox_id,
            token_hash=token_hash(new_token("cgs")),
            ttl_seconds=job.entry.sandbox.ttl_seconds,
            job=Job(version, clock.timestamp()),
        )

    def _store(
        self, job: VerifiedJob, draft: Sandbox, decided: list[Record], connection: Connection
    ) -> list[Record]:
        if active_revision(connection) != job.policy.revision:
            return []
        removed = []
        if stored := self._stored.get(connection, draft.name):
            if stored.id != draft.id:
                raise Unauthenticated(f"another sandbox has the name {draft.name}; remove it")
            if stored.job and stored.job.entry_version == job.entry.version:
                return []  # Another replica was first.
            removed = [self._sandboxes.delete(connection, stored, SYSTEM_USER, cause="cut_off")]
        sandbox = self._sandboxes.with_first_servers(connection, draft)
        self._stored.put(connection, sandbox.name, sandbox)
        who = {"username": sandbox.who["username"]}
        details = {"issuer": job.entry.issuer, "entry": job.entry.label, "claims": job.claims}
        return [*removed, *decided, change_record("created", sandbox, who, **details)]

    async def _store_uses(self) -> None:
        """All replicas must know of a use, but a write for each would be too many."""
        due: dict[str, float] = {}
        for sandbox_id, used in list(self._used.items()):
            sandbox = self._sandboxes.by_id(sandbox_id)
            if sandbox is None or used <= _used_at(sandbox):
                del self._used[sandbox_id]
            elif time.time() - _used_at(sandbox) > _LAG * (sandbox.ttl_seconds or 0):
                due[sandbox.name] = used

        def store(connection: Connection) -> list[Record]:
            for name, used in due.items():
                stored = self._stored.get(connection, name)
                if stored and stored.job and _used_at(stored) < used:
                    rounded_up = clock.timestamp(datetime.fromtimestamp(used + 0.001, UTC))
                    job = structs.replace(stored.job, used_at=rounded_up)
                    self._stored.put(connection, name, structs.replace(stored, job=job))
            return []

        if due:
            await self._log.change(store)

    async def _remove_ended(self) -> None:
        policy = self._revisions.policy
        idle = [one for one in self._sandboxes.all.values() if one.job and self._is_idle(one)]
        ended = [*self._sandboxes.cut_off, *idle]
        for start in range(0, len(ended), _SWEPT_AT_ONCE):
            batch = ended[start : start + _SWEPT_AT_ONCE]
            await self._log.change(partial(self._remove, policy, batch))

    def _remove(
        self, policy: Policy, ended: Sequence[Sandbox], connection: Connection
    ) -> list[Record]:
        """Judges each again as it is stored, since this replica may be behind."""
        if active_revision(connection) != policy.revision:
            return []
        removed = []
        for stored in filter(None, (self._stored.get(connection, one.name) for one in ended)):
            is_cut_off = stored.job and stored.job.entry_version not in policy.issuer_versions
            if is_cut_off or (stored.job and self._is_idle(stored)):
                cause = "cut_off" if is_cut_off else "unused"
                removed.append(self._sandboxes.delete(connection, stored, SYSTEM_USER, cause=cause))
        return removed

    def _is_idle(self, sandbox: Sandbox) -> bool:
        used = max(_used_at(sandbox), self._used.get(sandbox.id, 0))
        return time.time() - used > (sandbox.ttl_seconds or 0) + _SWEEP_SECONDS


def _used_at(sandbox: Sandbox) -> float:
    return datetime.fromisoformat(sandbox.job.used_at).timestamp() if sandbox.job else 0


def _difference(sandbox: Sandbox, spec: SandboxSpec) -> str:
    pairs = {
        "user": (sandbox.user or "", spec.user),
        "teams": (list(sandbox.teams), spec.teams),
        "repositories": (list(sandbox.repos), spec.repos),
        "tags": (sandbox.tags, spec.tags),
    }
    return " and ".join(name for name, (has, wants) in pairs.items() if has != wants)

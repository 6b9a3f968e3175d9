"""Freezes: an operator stops sandboxes or a server, whatever the policy says."""

import hashlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Literal, get_args

from sqlalchemy import Connection

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import InvalidInput, NotFound, did_you_mean
from gateway.grants import Grants
from gateway.policy.decision import Decision, DenialCode, Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import TEAM, USER
from gateway.registry.server import Server, no_such_server
from gateway.revisions.service import SYSTEM_USER, Revisions
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.masking import Masker
from gateway.store import tables
from gateway.store.documents import Documents
from gateway.store.snapshot import Snapshot
from gateway.text import check_label, check_reason, quotable

Scope = Literal["sandbox", "user", "team", "profile", "server", "all"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
# In an emergency, a name that is typed in another letter case should still stop them.
_ANY_CASE = {"user": USER, "team": TEAM}


@dataclass(frozen=True)
class Freeze:
    """What is frozen, and why. Freezing the same again replaces it."""

    id: str
    scope: Scope
    name: str  # Empty for `all`.
    reason: str
    created_by: str
    created_at: str
    # A job or a person keeps their sandbox's id, though its name or their own may change.
    sandbox_ids: tuple[str, ...] = ()

    @property
    def target(self) -> str:
        return "all sandboxes" if self.scope == "all" else f"the {self.scope} {self.name}"

    @property
    def message(self) -> str:
        return f"an operator has frozen {self.target}: {self.reason}"

    def denial(self, revision: str) -> Decision:
        rules = (f"freeze:{self.id}",)
        return Decision(Outcome.DENY, revision, rules, self.message, code=DenialCode.FROZEN)


class Freezes:
    """Makes and lifts freezes, and says which one stops a sandbox or a server."""

    def __init__(
        self,
        snapshot: Snapshot,
        log: AuditLog,
        revisions: Revisions,
        servers: Documents[Server],
        sandboxes: Sandboxes,
        grants: Grants,
        masker: Callable[[], Masker],
    ) -> None:
        self._stored = Documents(tables.freezes, Freeze, snapshot, if_refused=_stand_in)
        self._log = log
        self._revisions = revisions
        self._servers = servers
        self._sandboxes = sandboxes
        self._grants = grants
        self._masker = masker

    @property
    def all(self) -> Collection[Freeze]:
        return self._stored.current.values()

    def on(self, sandbox: Sandbox | None, server: str | None = None) -> Freeze | None:
        """A freeze that stops this sandbox, or its use of this server."""
        if not (frozen := self._stored.current):
            return None
        return freeze_among(frozen, sandbox and self._with_grants(sandbox), server, self._policy)

    def binding(self, sandboxes: Collection[Sandbox]) -> list[Freeze]:
        """The freezes that stop any of these sandboxes, or one of their servers."""
        return [freeze for freeze in self.all if any(self._binds(freeze, one) for one in sandboxes)]

    def bound_by(self, freeze: Freeze) -> list[Sandbox]:
        return [one for one in self._sandboxes.all.values() if self._binds(freeze, one)]

    async def add(self, scope: Scope, name: str, reason: str, username: str) -> Freeze:
        name = self._checked(scope, name)
        key, reason = _key(scope, name), self._masker().value(check_reason(reason))
        freeze = Freeze(_id_of(key), scope, name, reason, username, clock.timestamp())
        bound = self.bound_by(freeze) if scope in ("sandbox", "user") else []
        ids = {one.id for one in bound if scope == "sandbox" or one.origin == "sign-in"}

        def store(connection: Connection) -> list[Record]:
            earlier = self._stored.get(connection, key)
            kept = tuple(sorted(ids.union(earlier.sandbox_ids if earlier else ())))
            self._stored.put(connection, key, stored := replace(freeze, sandbox_ids=kept))
            entry = _record("created", stored, username, reason)
            if earlier:
                entry["freeze_change"]["previous"] = {"sandbox_ids": earlier.sandbox_ids}
            return [entry]

        await self._log.change(store)
        return self._stored.current.get(key, freeze)

    async def remove(self, freeze_id: str, reason: str, username: str) -> None:
        reason = reason.strip() and self._masker().value(check_reason(reason))

        def delete(connection: Connection) -> list[Record]:
            for key, freeze in self._stored.all(connection).items():
                if freeze.id == freeze_id:
                    self._stored.delete(connection, key)
                    return [_record("removed", freeze, username, reason)]
            advice = "`cedargate freeze ls` lists those in force"
            raise NotFound(f'there is no freeze "{quotable(freeze_id, 80)}"; {advice}')

        await self._log.change(delete)

    def _binds(self, freeze: Freeze, sandbox: Sandbox) -> bool:
        if freeze.scope == "server":
            return freeze.name in sandbox.servers
        keys = _keys_of(self._with_grants(sandbox), None, self._policy)
        return sandbox.id in freeze.sandbox_ids or _key(freeze.scope, freeze.name) in keys

    def _checked(self, scope: Scope, name: str) -> str:
        """A slip must not pass for a stop. Only users and teams may be yet to come."""
        if scope == "all":
            return ""
        name = check_label(scope, name)
        if scope == "sandbox":
            self._sandboxes.get(name)
        elif scope == "server" and name not in self._servers.current:
            raise no_such_server(name, self._servers.current)
        elif scope == "profile":
            known = {one.profile for one in self._sandboxes.all.values()}
            known.update(self._revisions.policy.profiles if self._revisions.has_policy else ())
            if name not in known:
                raise NotFound(f'there is no profile "{name}"{did_you_mean(name, known)}')
        return name

    @property
    def _policy(self) -> Policy | None:
        return self._revisions.policy if self._revisions.has_policy else None

    def _with_grants(self, sandbox: Sandbox) -> Sandbox:
        sandbox = self._sandboxes.by_id(sandbox.id) or sandbox
        return sandbox.in_teams(self._grants.teams_of(sandbox.user))


def by_key(freezes: Iterable[Freeze]) -> dict[str, Freeze]:
    return {_key(one.scope, one.name): one for one in freezes}


def freeze_among(
    frozen: Mapping[str, Freeze], sandbox: Sandbox | None, server: str | None, policy: Policy | None
) -> Freeze | None:
    """One of these that stops the sandbox or the server. The sandbox has its granted teams."""
    for key in _keys_of(sandbox, server, policy):
        if key in frozen:
            return frozen[key]
    return next((one for one in frozen.values() if sandbox and sandbox.id in one.sandbox_ids), None)


def target_in(given: Mapping[str, object]) -> tuple[Scope, str]:
    """The one scope that a request names, and the name that it gives."""
    named = [scope for scope in SCOPES if given.get(scope) not in (None, False)]
    if len(named) != 1:
        raise InvalidInput(f"give exactly one of {', '.join(SCOPES)}")
    return named[0], str(given[named[0]])


def _keys_of(sandbox: Sandbox | None, server: str | None, policy: Policy | None) -> Iterator[str]:
    """Those of all the freezes that would apply."""
    yield _key("all", "")
    if server:
        yield _key("server", server)
    if sandbox is None:
        return
    yield _key("sandbox", sandbox.name)
    yield _key("profile", sandbox.profile)
    yield _key("user", sandbox.who["username"])
    # The policy can put a user, a profile or a repository in a team.
    groups = policy.entities.ancestors(sandbox.entity) if policy else set(sandbox.entity.parents)
    for scope, kind in _ANY_CASE.items():
        yield from (_key(scope, uid.id) for uid in groups if uid.type == kind)


def _key(scope: str, name: str) -> str:
    return f"{scope}:{name.casefold() if scope in _ANY_CASE else name}"


def _id_of(key: str) -> str:
    return hashlib.sha256(key.encode()).hexdigest()[:12]


def _stand_in(key: str) -> Freeze:
    """A freeze whose row was changed or deleted outside the gateway still holds."""
    scope, name = next((one, key[len(one) + 1 :]) for one in SCOPES if key.startswith(one))
    reason = "its reason is lost, since the database was changed outside the gateway"
    return Freeze(_id_of(key), scope, name, reason, SYSTEM_USER, clock.timestamp())


def _record(change: str, freeze: Freeze, username: str, reason: str) -> Record:
    details = {"id": freeze.id, "scope": freeze.scope, "name": freeze.name, "reason": reason}
    held = details | {"sandbox_ids": freeze.sandbox_ids}
    given = {key: value for key, value in held.items() if value}
    subject = f"{freeze.scope} {freeze.name}".strip()
    entry = records.management("freeze_change", username, subject, change=change, **given)
    # So that a search for the sandbox or the server finds it.
    if freeze.scope == "sandbox":
        entry["sandbox"] = freeze.name
    elif freeze.scope == "server":
        entry["freeze_change"]["server"] = freeze.name
    return entry

"""Stores the approvals that wait for an operator's answer, or for their call to come again."""

import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from datetime import timedelta
from functools import partial
from typing import Literal

from sqlalchemy import ColumnElement, Connection, delete, func, select

from gateway import clock
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, Forbidden, NotFound
from gateway.keys import Keys
from gateway.protocol import Json, decode, encode
from gateway.settings import Settings
from gateway.store.authentication import authenticator_of
from gateway.store.database import Database
from gateway.store.tables import approvals

_PREVIEW_CHARACTERS = 4096
_column = approvals.c


@dataclass(frozen=True, kw_only=True)
class Approval:
    """A call that needs an operator's approval, and their answer if there is one."""

    id: str
    binding: str  # A digest of the sandbox, the tool, its server, the arguments, the revision.
    state: Literal["pending", "approved", "denied"] = "pending"
    sandbox_id: str
    sandbox: str
    username: str
    user: str | None  # Who the sandbox acts for. They may not approve it.
    server: str
    tool: str
    resource_id: str
    reason: str
    rule: str
    arguments: str
    arguments_cut: bool = False
    event_id: str
    created_at: str
    expires_at: str
    decided_by: str | None = None
    # Every rule that asks, starting with `rule`. Empty in what an earlier release stored.
    rules: Sequence[str] = ()

    def answers(self, rules: Collection[str]) -> bool:
        """Whether it stands for a call that these rules ask about. A refusal always does."""
        is_covered = set(rules) <= set(self.rules) if self.rules else self.rule in rules
        return is_covered or self.state == "denied"

    def in_record(self) -> Json:
        named = {"approval_request_id": self.id, "context_digest": self.binding}
        return (
            named
            | {"method": "operator", "rules": self.rules or [self.rule]}
            | ({"decided_by": self.decided_by} if self.decided_by else {})
        )


def new_approval_id() -> str:
    return secrets.token_hex(8)


class ApprovalQueue:
    """The table of approvals. Replicas share it."""

    def __init__(self, database: Database, log: AuditLog, keys: Keys, settings: Settings) -> None:
        self._database = database
        self._log = log
        self._keys = keys
        self._settings = settings

    def deadline(self) -> str:
        return clock.timestamp(clock.now() + timedelta(seconds=self._settings.approval_timeout))

    async def pending(self) -> list[Approval]:
        def read(connection: Connection) -> list[Approval]:
            found = []
            for approval in self._live(connection, _column.state == "pending"):
                preview = approval.arguments[:_PREVIEW_CHARACTERS]
                is_cut = preview != approval.arguments
                found.append(replace(approval, arguments=preview, arguments_cut=is_cut))
            return sorted(found, key=lambda approval: approval.created_at)

        return await self._database.read(read)

    async def get(self, approval_id: str) -> Approval:
        return await self._database.read(lambda connection: self._by_id(connection, approval_id))

    async def for_call(self, binding: str) -> Approval | None:
        return await self._database.read(lambda connection: self._for_call(connection, binding))

    def enqueue(self, new: Approval, connection: Connection, entry: Record) -> Record:
        """Queue the call in its record's transaction. A repeat adds no second approval."""
        connection.execute(delete(approvals).where(_column.expires_at <= clock.timestamp()))
        stored = self._for_call(connection, new.binding)
        if stored and not stored.answers(new.rules or [new.rule]):  # Now other rules ask too.
            authenticator_of(connection).delete(connection, approvals, stored.id)
            stored = None
        return entry | {"approval": (stored or self._insert(connection, new)).in_record()}

    async def request(self, new: Approval, entry: Record) -> Approval:
        """Queue the call and commit its record. Gives the approval that is now stored."""
        committed = await self._log.commit_with(entry, partial(self.enqueue, new))
        return await self.get(committed["approval"]["approval_request_id"])

    async def decide(self, approval_id: str, approve: bool, username: str) -> Approval:
        decided: list[Approval] = []

        def store(connection: Connection) -> list[Record]:
            approval = self._by_id(connection, approval_id)
            if approval.state != "pending":
                raise Conflict(f"{approval.decided_by} has already {approval.state} this call")
            if approve and (approval.user or "").casefold() == username.casefold():
                problem = (
                    f'sandbox "{approval.sandbox}" acts for you, so another person must approve'
                )
                raise Forbidden(problem)
            approval = replace(
                approval,
                state="approved" if approve else "denied",
                decided_by=username,
                expires_at=self.deadline(),
            )
            self._forget_deleted(connection)
            authenticator_of(connection).put(connection, approvals, self._row(approval))
            decided.append(approval)
            return [_decision_record(approval, username)]

        await self._log.change(store)
        return decided[0]

    async def use(self, approval: Approval) -> bool:
        """Use up an approval. True for exactly one caller, however many race for it."""
        was_approved = False

        def remove(connection: Connection) -> list[Record]:
            nonlocal was_approved
            if was_approved := self._has_state(connection, approval, "approved"):
                authenticator_of(connection).delete(connection, approvals, approval.id)
            return []

        await self._log.change(remove)  # As a change, so that the row cannot be put back.
        return was_approved

    async def withdraw(self, approval: Approval) -> None:
        """Remove it once the client has answered, or an operator's yes would run it again."""

        def remove(connection: Connection) -> None:
            if not self._has_state(connection, approval, "denied"):
                authenticator_of(connection).delete(connection, approvals, approval.id)

        await self._database.write(remove)

    def forget_sandbox(self, connection: Connection, sandbox_id: str) -> None:
        connection.execute(delete(approvals).where(_column.sandbox_id == sandbox_id))

    def _insert(self, connection: Connection, approval: Approval) -> Approval:
        waiting = select(func.count()).select_from(approvals)
        waiting = waiting.filter_by(sandbox_id=approval.sandbox_id, state="pending")
        if (connection.scalar(waiting) or 0) >= self._settings.max_pending_approvals:
            raise self._settings.exceeded("max_pending_approvals", "too many approvals are pending")
        authenticator_of(connection).put(connection, approvals, self._row(approval))
        return approval

    def _has_state(self, connection: Connection, approval: Approval, state: str) -> bool:
        return any(one.state == state for one in self._live(connection, _column.id == approval.id))

    def _forget_deleted(self, connection: Connection) -> None:
        """Take the approvals that lapsed unused, or lost their sandbox, out of the manifest."""
        stored = set(connection.scalars(select(_column.id)))
        with authenticator_of(connection).changing_manifest(connection) as manifest:
            for approval_id in manifest.of(approvals).keys() - stored:
                manifest.discard(approvals, approval_id)

    def _row(self, approval: Approval) -> Json:
        # Sealed, since it holds the arguments.
        sealed = self._keys.state.seal(encode(asdict(approval)), f"approval\n{approval.id}")
        searched = ("id", "binding", "sandbox_id", "state", "expires_at")
        return {name: getattr(approval, name) for name in searched} | {"sealed": sealed}

    def _live(self, connection: Connection, condition: ColumnElement[bool]) -> Iterator[Approval]:
        for row in authenticator_of(connection).select(connection, approvals, condition):
            if plain := self._keys.state.open(row.sealed, f"approval\n{row.id}"):
                approval = Approval(**decode(plain))
                if approval.expires_at > clock.timestamp():
                    yield approval

    def _for_call(self, connection: Connection, binding: str) -> Approval | None:
        found = list(self._live(connection, _column.binding == binding))
        return next((approval for approval in found if approval.binding == binding), None)

    def _by_id(self, connection: Connection, approval_id: str) -> Approval:
        wanted = approval_id.strip().lower()
        found = list(self._live(connection, _column.id == wanted)) if wanted.isalnum() else []
        if not found:
            advice = (
                "it was used, was answered by the client, or has lapsed; "
                "`cedargate approval ls` lists those that wait"
            )
            raise NotFound(f'there is no approval "{approval_id[:80]}": {advice}')
        return found[0]


def _decision_record(approval: Approval, username: str) -> Record:
    details = {"server": approval.server or None, "tool": approval.tool, "change": approval.state}
    details = {key: value for key, value in details.items() if value}
    verdict = "ALLOW" if approval.state == "approved" else "DENY"
    return records.management("approval_decision", username, approval.resource_id, **details) | {
        "decision": f"{records.DECISION_PREFIX}APPROVAL_{verdict}",
        "sandbox_id": approval.sandbox_id,
        "sandbox": approval.sandbox,
        "policy_rule": approval.rule,
        "approval": approval.in_record(),
        "parent_event_id": approval.event_id,
    }

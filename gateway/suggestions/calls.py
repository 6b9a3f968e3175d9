"""Reads the audit log's decisions as calls: what each was for, and what became of it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.records import DECISION_PREFIX, FROZEN, Record, details_of
from gateway.policy.decision import DEFAULT_DENY
from gateway.policy.vocabulary import ACTIONS, RESOURCE, SERVER
from gateway.protocol import Json
from gateway.store.database import Database
from gateway.suggestions.quoting import shown

_APPROVED = DECISION_PREFIX + "APPROVAL_ALLOW"
_DECLINED = DECISION_PREFIX + "APPROVAL_DENY"
_ERRORS = ("tool_error", "protocol_error")
_MAX_RUNNING = 1000
_MAX_UNSTORED = 20_000  # One `mcp apply` decides on all of its servers before it stores any.


class Target(NamedTuple):
    """What a call was for. All the resources of a server are one target."""

    profile: str  # Empty for a registration, which a user makes.
    server: str  # Empty for a built-in tool.
    action: str
    name: str  # Of a tool or a prompt, or of the server that is registered.


@dataclass(frozen=True)
class Call:
    """A recorded request that needs a permit."""

    record: Record
    failed: bool = False  # The server answered it with an error.

    @property
    def details(self) -> Json:
        return details_of(self.record)

    @property
    def target(self) -> Target | None:
        """None if it was refused before the gateway knew that."""
        if "resource" not in self.details:
            return None
        action, resource = self.details["action"], self.details["resource"]
        if action == "register":
            return Target("", "", action, resource["id"])
        action = "readResource" if resource["type"] == RESOURCE else action  # Also to subscribe.
        name = "" if resource["type"] in (RESOURCE, SERVER) else resource["id"]
        return Target(self.record["profile"], self.details.get("server", ""), action, name)

    @property
    def ran(self) -> bool:
        is_enforced = self.record.get("enforcement_mode") != "audit"
        return self.record["decision"] in queries.ALLOWED or not is_enforced

    @property
    def was_approved(self) -> bool:
        return bool(self.record["decision"] == _APPROVED)

    @property
    def waits(self) -> bool:
        """Whether it asks for approval. A later record has the answer, if there was one."""
        return not self.ran and self.record["decision"] == queries.HELD

    @property
    def approval(self) -> Json:
        approval: Json = self.record.get("approval", {})
        return approval

    @property
    def was_frozen(self) -> bool:
        return self.record.get("policy_denial_code") == FROZEN

    @property
    def is_reviewed(self) -> bool:
        return bool(self.details["resource"]["attributes"].get("reviewed", True))

    @property
    def objection(self) -> str:
        """What the gateway had against it, or "" if it was allowed or approved."""
        decision, rule = self.record["decision"], self.record.get("policy_rule")
        if decision in queries.ALLOWED:
            return ""
        if self.was_frozen:
            return "a freeze stopped it"
        if rule is None:
            return "it is malformed, or names nothing that the sandbox has"
        if decision == _DECLINED:
            return "approval was declined"
        if decision == queries.HELD:
            return f"rule {shown(rule)} asks for approval" + ("" if self.ran else ", and got none")
        return "no rule permits it" if rule == DEFAULT_DENY else f"rule {shown(rule)} denies it"


def calls_in(database: Database, period: Filters, profile: str | None) -> Iterator[Call]:
    """Those of one profile or of all, and registrations. Each comes once its outcome is known.

    An operator's registration that was allowed counts only if its change was stored.
    """
    running: dict[str, Record] = {}  # By event id.
    unstored: dict[str, Record] = {}
    for page in queries.records_in_period(database, period):
        for record in page:
            kind = record["action_type"]
            if profile is not None and record.get("profile", profile) != profile:
                continue
            if kind in queries.OUTCOMES:
                if started := running.pop(record["parent_event_id"], None):
                    yield Call(started, failed=record[kind]["status"] in _ERRORS)
            elif kind == "server_change":
                if decided := unstored.pop(record.get("parent_event_id", ""), None):
                    yield Call(decided)
            elif kind == "server_registration" and "profile" not in record and Call(record).ran:
                unstored[record["audit_event_id"]] = record
                if len(unstored) > _MAX_UNSTORED:
                    del unstored[next(iter(unstored))]
            elif queries.was_forwarded(record):
                running[record["audit_event_id"]] = record
                if len(running) > _MAX_RUNNING:
                    yield Call(running.pop(next(iter(running))))
            elif _needs_permit(record):
                yield Call(record)
    yield from map(Call, running.values())


def _needs_permit(record: Record) -> bool:
    kind = record["action_type"]
    if kind in queries.CALLS:
        return "profile" in record
    action = ACTIONS.get(record[kind].get("action")) if "decision" in record else None
    return action is not None and action.needs_permit

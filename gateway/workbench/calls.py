"""A call that two revisions may judge differently, and what the real engine says of it."""

from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from gateway.policy.compile.rules import Rule
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.context.past import Past
from gateway.policy.decide import Request, hidden_because
from gateway.policy.decision import DenialCode, Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.vocabulary import (
    ACTIONS,
    COUNTABLE,
    PRIMORDIAL,
    RECEIVE_RESULT,
    SANDBOX,
    SERVER,
    Entity,
    actions_for,
)
from gateway.protocol import Json
from gateway.workbench.inventory import profile_obstacle
from gateway.workbench.normalized import Level

_LEVELS = {
    Outcome.ALLOW: Level.ALLOW,
    Outcome.APPROVAL: Level.APPROVAL,
    Outcome.MASK: Level.MASK,
    Outcome.DENY: Level.DENY,
}


@dataclass(frozen=True)
class Answer:
    """What one revision says of a call."""

    outcome: str  # A decision's; or "listed" or "hidden".
    level: Level
    rules: tuple[str, ...] = ()
    reason: str = ""
    masks: tuple[str, ...] = ()  # The detectors whose matches are masked.
    past: dict[str, Json] = field(default_factory=dict)  # The figures that rules read.
    counted_by: tuple[str, ...] = ()
    enforcement: str = "enforce"
    code: DenialCode | None = None


@dataclass(frozen=True)
class Call:
    """A request, with the figures that each revision's trackers would have."""

    principal: Entity
    action: str
    resource: Entity
    time: datetime
    arguments: Json = field(default_factory=dict)
    input_schema: Any = None
    result: Any = None
    pasts: tuple[Past, Past] = ({}, {})
    is_listing: bool = False  # The question is whether the item is listed.
    any_uri: bool = False  # It is a resource template.

    @property
    def sandbox(self) -> Entity | None:
        return next(
            (one for one in (self.principal, self.resource) if one.uid.type == SANDBOX), None
        )

    def answers(self, old: Policy, new: Policy) -> tuple[Answer, Answer]:
        return self._answer(old, self.pasts[0]), self._answer(new, self.pasts[1])

    def rules_in(self, policy: Policy, actions: tuple[str, ...]) -> list[Rule]:
        """Those that can bear on it."""
        found = (
            policy.residual_rules(self.principal, one, self.resource, any_uri=self.any_uri)
            for one in actions
        )
        return [one.rule for residuals in found for one in residuals]

    def _answer(self, policy: Policy, past: Past) -> Answer:
        sandbox = self.sandbox
        profile = policy.profiles.get(dict(sandbox.attributes)["profile"]) if sandbox else None
        kind, name = (self.resource.server or self.resource).uid
        server, built_in = (name if kind == one else "" for one in (SERVER, PRIMORDIAL))
        if sandbox and (problem := profile_obstacle(profile, server, built_in)):
            return Answer("hidden" if self.is_listing else Outcome.DENY, Level.DENY, reason=problem)
        enforcement = profile.enforcement if profile and sandbox is self.principal else "enforce"
        if self.is_listing:
            why = hidden_because(
                policy, self.principal, self.action, self.resource, any_uri=self.any_uri
            )
            outcome, level = ("hidden", Level.DENY) if why else ("listed", Level.ALLOW)
            return Answer(outcome, level, reason=why or "", enforcement=enforcement)
        payload = Payload(self.result) if self.action == RECEIVE_RESULT else None
        given = (self.resource, self.arguments, self.input_schema, self.time)
        actions = actions_for(self.action)
        requests = [Request(self.principal, one, *given, payload=payload) for one in actions]
        call = TrackedCall(policy, requests, is_countable=self.action in COUNTABLE)
        decided = call.decide({} if ACTIONS[self.action].is_by_user else past)
        decision = apply_masks(decided.decision, payload) if payload else decided.decision
        return Answer(
            decision.outcome,
            Level.OPERATOR if decision.approver == "operator" else _LEVELS[decision.outcome],
            decision.rules,
            decision.reason,
            tuple(name for name in decision.masks if payload and name in (payload.found or ())),
            call.shown(past),
            tuple(tracker.name for tracker in decided.counted_by),
            enforcement,
            decision.code,
        )


def is_looser(before: Answer, after: Answer) -> bool:
    if (before.enforcement, after.enforcement) == ("enforce", "audit"):
        return before.level > Level.ALLOW
    is_less_masked = after.level is not Level.DENY and not set(before.masks) <= set(after.masks)
    return after.level < before.level or is_less_masked


class Counterexample(NamedTuple):
    """A call that the real engine has confirmed."""

    call: Call
    before: Answer
    after: Answer
    note: str = ""  # Why the figures of trackers differ between the revisions.


class Unknown(NamedTuple):
    """There is neither a proof nor an example."""

    reason: str


Verdict = Counterexample | Unknown | None  # None means that there is a proof.


def label_of(resource: Entity) -> str:
    return f"{resource.server.uid.id}/{resource.uid.id}" if resource.server else resource.uid.id

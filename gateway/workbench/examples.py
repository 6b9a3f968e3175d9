"""A call that two revisions may judge differently, and what the real engine says of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from gateway import clock
from gateway.policy import vocabulary
from gateway.policy.compile.rules import Rule
from gateway.policy.content.masking import apply_masks
from gateway.policy.content.payload import Payload
from gateway.policy.context.past import Past
from gateway.policy.decide import Request, hidden_because
from gateway.policy.decision import Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import TrackedCall
from gateway.policy.vocabulary import (
    ACTIONS,
    PRIMORDIAL,
    RECEIVE_RESULT,
    SANDBOX,
    SERVER,
    TEAM,
    USER,
    Entity,
)
from gateway.protocol import Json
from gateway.workbench.inventory import profile_obstacle
from gateway.workbench.normalized import Level

COUNTABLE = ("invokeTool", "readResource", "getPrompt", RECEIVE_RESULT)
_VERBS = {
    **dict.fromkeys(("invokeTool", "invokePrimordial", RECEIVE_RESULT), "calls"),
    "readResource": "reads",
    "subscribeResource": "subscribes to",
    "getPrompt": "gets the prompt",
    "sample": "is asked for a sample by",
    "listRoots": "is asked for its roots by",
    "register": "registers",
    "createSandbox": "creates",
}
# The attributes that go without saying, besides those that are empty or false.
_PLAIN = {"mode": "dynamic", "destructive": True, "openWorld": True, "reviewed": True}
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

    @property
    def sandbox(self) -> Entity | None:
        return next(
            (one for one in (self.principal, self.resource) if one.uid.type == SANDBOX), None
        )

    def answers(self, old: Policy, new: Policy) -> tuple[Answer, Answer]:
        return self._answer(old, self.pasts[0]), self._answer(new, self.pasts[1])

    def rules_in(self, policy: Policy, actions: tuple[str, ...]) -> list[Rule]:
        """Those that can bear on it."""
        found = (policy.residual_rules(self.principal, one, self.resource) for one in actions)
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
            why = hidden_because(policy, self.principal, self.action, self.resource)
            outcome, level = ("hidden", Level.DENY) if why else ("listed", Level.ALLOW)
            return Answer(outcome, level, reason=why or "", enforcement=enforcement)
        payload = Payload(self.result) if self.action == RECEIVE_RESULT else None
        given = (self.resource, self.arguments, self.input_schema, self.time)
        # A subscription needs `readResource`, and no forbid on `subscribeResource`.
        actions = ["readResource"] * (self.action == "subscribeResource") + [self.action]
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
        )


def is_looser(before: Answer, after: Answer) -> bool:
    if (before.enforcement, after.enforcement) == ("enforce", "audit"):
        return before.level > Level.ALLOW
    is_less_masked = after.level is not Level.DENY and not set(before.masks) <= set(after.masks)
    return after.level < before.level or is_less_masked


@dataclass(frozen=True)
class Found:
    """A call that the real engine has confirmed."""

    call: Call
    before: Answer
    after: Answer
    note: str = ""  # Why the figures of trackers differ between the revisions.


class Unknown(NamedTuple):
    """There is neither a proof nor an example."""

    reason: str


Verdict = Found | Unknown | None  # None means that there is a proof.


@dataclass(frozen=True)
class Example:
    """A call that the candidate revision treats more loosely, as `policy diff` shows it."""

    subject: str  # That of its cause.
    text: str  # Who does what, in a sentence.
    sandbox: Json | None  # The one that calls, or that is made.
    user: Json | None  # For `register` and `createSandbox`.
    action: str
    item: str  # Such as `SERVER/TOOL`.
    attributes: Json  # The item's.
    arguments: Json
    input_schema: Any
    result: Any
    time: str
    before: Answer
    after: Answer
    note: str

    @classmethod
    def of(
        cls, subject: str, found: Found, policies: Sequence[Policy], *, is_known: bool, exists: bool
    ) -> "Example":
        """`is_known` says that the tool is registered, and `exists` that the sandbox does."""
        call = found.call
        who, sandbox = call.principal, call.sandbox
        slices = (one.select(who, call.action, call.resource) for one in policies)
        has_time = not call.is_listing and any(one.reads_time for one in slices)
        parts = (
            _described(who, is_named=exists),
            "lists" if call.is_listing else _VERBS[call.action],
            label_of(call.resource) if is_known else _described(call.resource),
            f"with {_json(call.arguments)}" if call.arguments else "",
            f"and gets {_json(call.result)}" if call.result else "",
            f"at {clock.timestamp(call.time)}" if has_time else "",
        )
        return cls(
            subject,
            " ".join(filter(None, parts)),
            _fields(sandbox) if sandbox else None,
            None if who is sandbox else _fields(who),
            (ACTIONS[call.action].hidden_by if call.is_listing else None) or call.action,
            label_of(call.resource),
            dict(call.resource.attributes),
            call.arguments,
            call.input_schema,
            call.result,
            clock.timestamp(call.time),
            found.before,
            found.after,
            found.note,
        )


def label_of(resource: Entity) -> str:
    return f"{resource.server.uid.id}/{resource.uid.id}" if resource.server else resource.uid.id


def _fields(entity: Entity) -> Json:
    """Its attributes; and for a sandbox or a user, its parents as a test case names them."""
    fields = dict(entity.attributes)
    if entity.uid.type in (SANDBOX, USER):
        fields |= {
            "name": entity.uid.id,
            "teams": [one.id for one in entity.parents if one.type == TEAM],
        }
    if entity.uid.type == SANDBOX:
        derived = vocabulary.derived_attributes(entity)
        fields |= {
            "user": derived["user"] or None,
            "repos": derived["repositories"],
            "tags": dict(entity.tags),
        }
    return fields


def _described(entity: Entity, *, is_named: bool = False) -> str:
    """Its name, and what sets it apart from the plainest of its type."""
    kind, fields = entity.uid.type, _fields(entity)
    noun = {SANDBOX: "sandbox ", USER: "user ", SERVER: "server "}.get(kind, "")
    shown = (
        f"{key}: {one if isinstance(one, str) else _json(one)}"
        for key, one in fields.items()
        if key not in ("name", "server", "uri") and (one != _PLAIN[key] if key in _PLAIN else one)
    )
    details = "" if is_named else ", ".join(shown)
    return noun + label_of(entity) + (f" ({details})" if details else "")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

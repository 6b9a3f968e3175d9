"""Turns a call that the prover found into an example, with real names where they fit."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta
from itertools import chain, islice
from typing import Any

from gateway import clock
from gateway.policy import vocabulary
from gateway.policy.decision import DenialCode
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import (
    ACTIONS,
    RECEIVE_RESULT,
    SANDBOX,
    SERVER,
    TEAM,
    USER,
    Entity,
)
from gateway.protocol import Json
from gateway.workbench.calls import Answer, Call, Counterexample, is_looser, label_of
from gateway.workbench.cell_changes import CellChange, can_use
from gateway.workbench.inventory import Inventory

_MAX_TRIED = 40  # Known tools, and existing sandboxes, for one example.
_UNUSABLE = "no rule reads that argument in the same way now, so it is no longer refused"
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


class Examples:
    """Makes the examples of one comparison."""

    def __init__(
        self, policies: Sequence[Policy], inventory: Inventory, cells: Iterable[CellChange]
    ) -> None:
        self._policies, self._inventory = policies, inventory
        self._looser = [one for one in cells if one.direction != "does not widen"]

    def of(self, subject: str, found: Counterexample) -> Example:
        found = self._first_alike(found, self._with_known_tools(found.call)) or found
        existing = self._first_alike(found, self._from_existing_sandboxes(found.call))
        call, before, after, note = existing or found
        sandbox, hidden_by = call.sandbox, ACTIONS[call.action].hidden_by
        return Example(
            subject,
            self._text(call, exists=existing is not None),
            _fields(sandbox) if sandbox else None,
            None if call.principal is sandbox else _fields(call.principal),
            hidden_by if call.is_listing and hidden_by else call.action,
            label_of(call.resource),
            dict(call.resource.attributes),
            call.arguments,
            call.input_schema,
            call.result,
            clock.timestamp(call.time),
            before,
            after,
            note or (_UNUSABLE if before.code is DenialCode.INVALID_REQUEST else ""),
        )

    def _with_known_tools(self, call: Call) -> Iterator[Call]:
        """The likeliest first: those of its name, those whose access changes, then its server's."""
        tools, label = self._inventory.tools, label_of(call.resource)
        labels = chain(
            [label],
            (one for one, tool in tools.items() if tool.name == call.resource.uid.id),
            (one.item for one in self._looser),
            (one for one, tool in tools.items() if label.startswith(f"{tool.server}/")),
            tools,
        )
        for tool in filter(None, map(tools.get, dict.fromkeys(labels))):
            if tool.entity.uid.type == call.resource.uid.type:
                schema = tool.definition.get("inputSchema")
                yield replace(call, resource=tool.entity, input_schema=schema)

    def _from_existing_sandboxes(self, call: Call) -> Iterator[Call]:
        sandboxes, owner = self._inventory.sandboxes, call.resource.server
        server = self._inventory.servers.get(owner.uid.id) if owner else None
        changed = {one.who for one in self._looser}
        for name in sorted(sandboxes, key=lambda one: f"sandbox {one}" not in changed):
            if call.principal is call.sandbox and (not server or can_use(sandboxes[name], server)):
                yield replace(call, principal=sandboxes[name].entity)

    def _first_alike(self, found: Counterexample, calls: Iterable[Call]) -> Counterexample | None:
        """One that is let through, after the same rules had stopped it."""
        for call in islice(calls, _MAX_TRIED):
            before, after = call.answers(*self._policies)
            if is_looser(before, after) and (before.rules, before.code) == (
                found.before.rules,
                found.before.code,
            ):
                return Counterexample(call, before, after, found.note)
        return None

    def _text(self, call: Call, *, exists: bool) -> str:
        who, item = call.principal, call.resource
        known = self._inventory.tools.get(label_of(item))
        slices = (one.select(who, call.action, item) for one in self._policies)
        has_time = not call.is_listing and any(one.reads_time for one in slices)
        parts = (
            _described(who, who if exists else None),
            "lists" if call.is_listing else _VERBS[call.action],
            _described(item, known.entity if known and known.entity.uid == item.uid else None),
            f"of schema {_json(call.input_schema)}" if call.input_schema and not known else "",
            f"with {_json(call.arguments)}" if call.arguments else "",
            f"and gets {_json(call.result)}" if call.result else "",
            f"at {clock.timestamp(call.time)}" * has_time,
            "(which has passed)" * (has_time and call.time < clock.now() - timedelta(hours=1)),
        )
        return " ".join(filter(None, parts))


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


def _described(entity: Entity, real: Entity | None) -> str:
    """Its name, and what sets it apart from the real one, or else from the plainest of its type."""
    usual = _fields(real) if real else _PLAIN
    details = ", ".join(
        f"{key}: {one if isinstance(one, str) else _json(one)}"
        for key, one in _fields(entity).items()
        if key not in ("name", "server", "uri") and (one != usual[key] if key in usual else one)
    )
    noun = {SANDBOX: "sandbox ", USER: "user ", SERVER: "server "}.get(entity.uid.type, "")
    return noun + label_of(entity) + (f" ({'if it had ' * bool(real)}{details})" if details else "")


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)

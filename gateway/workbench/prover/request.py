"""An unknown request, as each revision sees it, and the calls that a solution stands for."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from functools import partial
from itertools import product
from random import Random
from typing import Any

from rstr.xeger import Xeger

from gateway import clock
from gateway.policy import vocabulary
from gateway.policy.context.keys import ARGS, DECIMAL_ARGS, FOUND, KEYS, PAST, REQUEST_TIME
from gateway.policy.trackers.tally import Figures
from gateway.policy.vocabulary import ACTION, CREATE_SANDBOX, RECEIVE_RESULT, RESOURCE, TOOL
from gateway.protocol import Json
from gateway.workbench.calls import Call
from gateway.workbench.edits import Edits
from gateway.workbench.prover.declared import DeclaredItems
from gateway.workbench.prover.entities import UnknownEntity
from gateway.workbench.prover.figures import Drift, TrackerFigures
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
)
from gateway.workbench.prover.literals import EPOCH
from gateway.workbench.prover.queries import Query
from gateway.workbench.prover.solver import Model, Priority, Solver
from gateway.workbench.prover.values import (
    KnownSet,
    Reference,
    UnknownJson,
    Value,
    is_a,
    plain,
    record,
)

OLD, NEW = SIDES = 0, 1

_LAST_TIME = 253_402_300_800_000  # The year 10000.
# A made-up text that each built-in detector matches.
_SAMPLES = {
    "secret": "AKIA" + "Z" * 8 + "Q7" * 4,
    "card": "4111 1111 1111 1111",
    "iban": "DE89 3704 0044 0532 0130 00",
    "us-ssn": "123-45-6780",
    "hidden-text": "a" + "".join(chr(0xE0000 + ord(letter)) for letter in "hidden"),
}
_CONTENT = "content"  # The argument that holds the samples.


class UnknownRequest:
    """A principal, a resource and a context. Each part of the context is made at first use."""

    def __init__(
        self,
        solver: Solver,
        edits: Edits,
        query: Query,
        drift_of: Callable[[str], Drift],
    ) -> None:
        action, resource_type, self.any_uri = query.action, query.resource_type, query.any_uri
        self._solver = solver
        self._drift_of = drift_of
        revisions = edits.old, edits.new
        self.policies = edits.old.policy, edits.new.policy
        self.principal = UnknownEntity(solver, vocabulary.ACTIONS[action].principal_type, revisions)
        self.resource = UnknownEntity(
            solver, resource_type, revisions, is_new=action == CREATE_SANDBOX
        )
        self.arguments = UnknownJson(solver)
        self._decimals = UnknownJson(solver, copy_of=self.arguments)
        solver.add(is_a("Record", self.arguments.value), is_a("Record", self._decimals.value))
        now = clock.milliseconds(clock.now().replace(minute=0, second=0, microsecond=0))
        self._time = solver.integer(now)
        solver.add(self._time >= 0, self._time < _LAST_TIME)
        solver.prefer(
            all_of(self._time >= now, self._time < now + 400 * 86_400_000), Priority.READABLE
        )
        self._items: dict[str, DeclaredItems] = {}
        self._figures: dict[str, TrackerFigures] = {}
        self._found: dict[tuple[str, str | None], Formula] = {}  # By detector and pattern.

    def variables(self, side: int, action: str) -> dict[str, Value]:
        entities = {"principal": self.principal, "resource": self.resource}
        return {
            **{
                name: plain("Entity", Reference(one.kind, one.id)) for name, one in entities.items()
            },
            "action": plain("Entity", Reference(ACTION, action)),
            "context": plain("Record", partial(self.context, side, action)),
        }

    def context(self, side: int, action: str, key: str) -> Value:
        if key not in KEYS or action not in KEYS[key].actions:
            return []
        policy, varies = self.policies[side], action in KEYS[key].varies_in
        if key in (ARGS, DECIMAL_ARGS):
            given = self.arguments if key == ARGS else self._decimals
            return given.value if varies else record({})
        if key == REQUEST_TIME:
            return plain("datetime", self._time)
        if key == PAST:
            return plain("Record", partial(self._past, side), bool(policy.trackers))
        if key == FOUND:
            found = self.found(side) if varies else {}
            return plain(
                "Set",
                KnownSet(self._solver, [plain("String", name, one) for name, one in found.items()]),
            )
        return self.items(key).values[side] if self.resource.kind == TOOL else []

    def items(self, kind: str) -> DeclaredItems:
        if kind not in self._items:
            self._items[kind] = DeclaredItems(self._solver, kind, self.resource, self.policies)
        return self._items[kind]

    def found(self, side: int) -> dict[str, Formula]:
        """Whether each detector matches. Nothing is known of how two patterns relate."""
        scanner = self.policies[side].scanner
        patterns = dict.fromkeys(scanner.names) | {one.detector: one.regex for one in scanner.own}
        for key in patterns.items():
            if key not in self._found:
                self._found[key] = self._solver.boolean()
        return {key[0]: self._found[key] for key in patterns.items()}

    def _past(self, side: int, name: str) -> Value:
        if name not in self.policies[side].trackers:
            return []
        if name not in self._figures:
            trackers = (one.trackers.get(name) for one in self.policies)
            has_values = [bool(one and one.arguments) for one in trackers]
            self._figures[name] = TrackerFigures(self._solver, has_values, self._drift_of(name))
        return self._figures[name].sides[side].value

    def is_consistent(self) -> Formula:
        """That `context.args` and the items come from the same arguments."""
        pairs = product(self._items.values(), self.arguments.keys.items())
        return all_of(*(items.come_from(name, one.value) for items, (name, one) in pairs))

    def note(self, model: Model) -> str:
        """Why the figures differ between the revisions."""
        return "; ".join(filter(None, (one.note(model) for one in self._figures.values())))

    def calls(self, model: Model, action: str, chance: Random) -> Iterator[Call]:
        """The ways to write a solution as a call."""
        principal, resource = self.principal.to_entity(model), self.resource.to_entity(model)
        time = EPOCH + timedelta(milliseconds=model[self._time])
        pasts = self._past_in(model, OLD), self._past_in(model, NEW)
        call = Call(principal, action, resource, time, pasts=pasts)
        plain_ones = merged(self.arguments.to_json(model), self._decimals.to_json(model))
        of_items: Json = {}
        for name, value in (pair for one in self._items.values() for pair in one.arguments(model)):
            of_items = merged(of_items, nested(name.split("."), value))
        content = " ".join(
            _sample(*key, chance) for key, is_found in self._found.items() if model[is_found]
        )
        if action == RECEIVE_RESULT:
            call = replace(call, result=content or "text")
        elif content and resource.server and resource.uid.type == RESOURCE:
            uri = f"{resource.uid.id}?{content}"
            call = replace(call, resource=vocabulary.resource(resource.server, uri))
        elif content:
            of_items[_CONTENT] = content
        yield replace(call, arguments=merged(plain_ones, of_items))
        yield replace(call, arguments=merged(of_items, plain_ones))

    def _past_in(self, model: Model, side: int) -> dict[str, Figures]:
        read = {name: one.sides[side].given(model) for name, one in self._figures.items()}
        return {name: read.get(name, Figures()) for name in self.policies[side].trackers}


def merged(one: Any, other: Any) -> Any:
    """Two JSON values as one. Where they differ, the second wins."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one | {key: merged(one.get(key), value) for key, value in other.items()}
    return other


def nested(path: Sequence[str], value: Any) -> Any:
    return {path[0]: nested(path[1:], value)} if path else value


def _sample(detector: str, pattern: str | None, chance: Random) -> str:
    if pattern is None:
        return _SAMPLES[detector]
    longest = max([8, *map(int, re.findall(r"\{(\d+)", pattern))])  # A repeat may need so many.
    with suppress(re.error, LookupError, ValueError):  # RE2 has syntax that Python lacks.
        return Xeger(chance, star_plus_limit=longest).xeger(pattern)
    return ""

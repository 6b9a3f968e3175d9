"""Decides one recorded call again under a candidate, as far as its record allows."""

import hashlib
import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import Any

from gateway.audit.records import DECISION_PREFIX, Record
from gateway.builtins import definitions
from gateway.gate.authorize import MAX_KEY_CHARACTERS, MAX_KEYS
from gateway.policy.decide import Request
from gateway.policy.decision import Outcome
from gateway.policy.engine.partial import ERROR, FALSE, TRUE
from gateway.policy.vocabulary import PRIMORDIAL, Entity
from gateway.protocol import Json, canonical, decode, encode
from gateway.text import MASK
from gateway.workbench.inventory import Inventory, profile_obstacle
from gateway.workbench.normalized import KEPT, Level, NormalizedRevision, level_of
from gateway.workbench.residuals import Reducer, Residual

_KEPT_ANSWERS = 32
_MAX_UNKNOWN_TESTS = 7  # Every combination of their three results is tried.
_OUTCOMES = {DECISION_PREFIX + "ALLOW": Outcome.ALLOW, DECISION_PREFIX + "DENY": Outcome.DENY}

# The outcome, or None if the record does not tell; and the rule that decides, or would.
Answer = tuple[Outcome | None, str]


def recorded_outcome(record: Record) -> Outcome:
    return _OUTCOMES.get(record["decision"], Outcome.APPROVAL)


@dataclass(frozen=True, eq=False)
class _Pair:
    principal: Entity
    resource: Entity
    old: Reducer
    new: Reducer
    is_unchanged: bool
    is_masked: bool
    answers: dict[object, Answer] = field(default_factory=dict)


class RecordEvaluator:
    def __init__(
        self,
        candidate: NormalizedRevision,
        inventory: Inventory,
        edition_of: Callable[[str], NormalizedRevision],
    ) -> None:
        self._candidate = candidate
        self._inventory = inventory
        self._edition_of = lru_cache(4)(edition_of)
        self._entities_of = lru_cache(8)(_entities_digest)
        self._entity = lru_cache(KEPT)(lambda text: Entity.from_record(decode(text)))
        self._pair = lru_cache(KEPT)(self._make_pair)
        self._infer = lru_cache(KEPT)(_infer)

    def answer(self, record: Record) -> Answer:
        details = record[record["action_type"]]
        if record["policy_id"] == self._candidate.policy.revision:
            return recorded_outcome(record), record["policy_rule"]
        if problem := self.obstacle(record):
            return Outcome.DENY, problem
        if record["action_type"] != "subscription":
            return self._answer(record, details, details["action"], may_stand=True)
        both = ("readResource", "subscribeResource")  # The record names only the stricter one.
        answers = [self._answer(record, details, one, may_stand=False) for one in both]
        return max(answers, key=lambda one: 1.5 if one[0] is None else one[0].strictness)

    def obstacle(self, record: Record) -> str | None:
        details = record[record["action_type"]]
        if details["action"] == "register":
            return None
        profile, resource = (
            self._candidate.policy.profiles.get(record["profile"]),
            details["resource"],
        )
        built_in = resource["id"] if resource["type"] == PRIMORDIAL else ""
        return profile_obstacle(profile, details.get("server", ""), built_in)

    def _answer(self, record: Record, details: Json, action: str, *, may_stand: bool) -> Answer:
        who, what = encode(details["principal"]), encode(details["resource"])
        pair = self._pair(record["policy_id"], who, action, what)
        recorded = recorded_outcome(record)
        if pair.is_unchanged and (may_stand or pair.is_masked):
            return recorded, record["policy_rule"]
        if pair.is_masked:
            return None, "the resource's name is masked"
        was_unusable = record.get("policy_denial_code", "").endswith("INVALID_REQUEST")
        key = None
        if not ("arguments" in details or pair.old.reads_time or pair.new.reads_time):
            keys = tuple(details.get("argument_keys", ()))
            key = (details.get("tool"), keys, recorded, was_unusable)
            if found := pair.answers.get(key):
                return found
        schema = self._schema(details, pair.resource)
        known, hidden = _arguments(details) if schema is not None else ({}, None)
        time = datetime.fromisoformat(record["timestamp"])
        request = Request(pair.principal, action, pair.resource, known, schema, time)
        after = pair.new.residual(request, hidden)
        found = after.settled or self._infer(
            pair.old.residual(request, hidden), after, recorded, was_unusable
        )
        if key:
            if len(pair.answers) >= _KEPT_ANSWERS:
                pair.answers.clear()
            pair.answers[key] = found
        return found

    def _make_pair(self, revision: str, who: bytes, action: str, what: bytes) -> _Pair:
        principal, resource = self._entity(who), self._entity(what)
        editions = (self._edition_of(revision), self._candidate)
        digests = [self._entities_of(one) for one in editions]
        old, new = (
            Reducer(edition, principal, action, resource, digest)
            for edition, digest in zip(editions, digests, strict=True)
        )
        rules = [old.selection.rules, new.selection.rules]
        if is_masked := MASK in resource.uid.id:
            found = [
                one.policy.prospects(principal, action, resource, any_uri=True) for one in editions
            ]
            rules = [[one.rule for one in prospects] for prospects in found]
            is_masked = any(one.unknown_parts for prospects in found for one in prospects)
        same_rules = editions[0].meanings_of(rules[0]) == editions[1].meanings_of(rules[1])
        is_unchanged = same_rules and digests[0] == digests[1]
        return _Pair(principal, resource, old, new, is_unchanged, is_masked)

    def _schema(self, details: Json, resource: Entity) -> Any:
        """Today's input schema. None if the tool is gone, and its defaults with it."""
        label = "/".join(details[key] for key in ("server", "tool") if key in details)
        if item := self._inventory.tools.get(label):
            return item.definition.get("inputSchema") or {}
        if resource.uid == (PRIMORDIAL, "code-mode"):
            return definitions.script_tool(label, ())["inputSchema"]
        return None


def _entities_digest(edition: NormalizedRevision) -> bytes:
    return hashlib.sha256(canonical(sorted(edition.entities.items()))).digest()


def _arguments(details: Json) -> tuple[Json, frozenset[str] | None]:
    """The values that are known, and the keys of those that are not."""
    values = details.get("arguments")
    keys = details.get("argument_keys", []) if values is None else list(values)
    is_cut = len(keys) >= MAX_KEYS or any(len(key) >= MAX_KEY_CHARACTERS for key in keys)
    if (values is None and is_cut) or any(MASK in key for key in keys):
        return {}, None
    known = {key: one for key, one in (values or {}).items() if MASK.encode() not in encode(one)}
    return known, frozenset(keys) - known.keys()


def _infer(before: Residual, after: Residual, recorded: Outcome, was_unusable: bool) -> Answer:
    """Try each way that the unknown tests could have come out and led to the recorded outcome."""
    unchanged = before.meaning
    differing = (
        rule for rule, formula in after.rules if (level_of(rule), formula) not in unchanged
    )
    rule = next(differing, None) or next((rule for rule, _ in after.rules + before.rules), None)
    if not before.settled and unchanged == after.meaning:
        return recorded, rule.id if rule else ""
    for one, formula in after.rules:
        if level_of(one) is Level.DENY and formula in (TRUE, ERROR):
            return Outcome.DENY, one.id
    names = sorted(before.unknowns | after.unknowns)
    rule_id = rule.id if rule else ""
    if was_unusable and not before.settled and before.unknowns <= after.unknowns:
        return Outcome.DENY, rule_id
    if len(names) > _MAX_UNKNOWN_TESTS:
        return None, rule_id
    possible: dict[Outcome, str] = {}
    for combination in itertools.product((FALSE, TRUE, ERROR), repeat=len(names)):
        results = dict(zip(names, combination, strict=True))
        if was_unusable or before.settled or before.given(results)[0] is recorded:
            possible.setdefault(*after.given(results))
    if after.unknowns - before.unknowns:  # A value that is read in a new way may be unusable.
        possible.setdefault(Outcome.DENY, rule_id)
    return possible.popitem() if len(possible) == 1 else (None, rule_id)

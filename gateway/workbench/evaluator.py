"""Decides a recorded call again under a candidate revision, as far as its record allows."""

import hashlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache
from typing import Any

from gateway.audit.records import DECISION_PREFIX, RESULT, Record, details_of
from gateway.builtins import definitions
from gateway.gate.authorize import MAX_KEY_CHARACTERS, MAX_KEYS
from gateway.gate.symlinks import resolver_for
from gateway.policy.compile.rules import Rule
from gateway.policy.content.detectors import SECRET
from gateway.policy.content.masking import LABEL_START
from gateway.policy.content.payload import Found, Payload
from gateway.policy.content.scanner import Unscannable
from gateway.policy.decide import Request
from gateway.policy.decision import DEFAULT_ALLOW, Outcome
from gateway.policy.engine.partial import ERROR, FALSE, TRUE
from gateway.policy.trackers.call import with_recorded
from gateway.policy.trackers.tally import Figures
from gateway.policy.vocabulary import (
    ACTIONS,
    PRIMORDIAL,
    RECEIVE_RESULT,
    RESOURCE,
    TRACK,
    TRACK_RESULT,
    TRACKING,
    Entity,
    actions_for,
)
from gateway.protocol import Json, canonical, decode, encode
from gateway.text import MASK
from gateway.workbench.inventory import Inventory, profile_obstacle
from gateway.workbench.normalized import (
    CACHE_SIZE,
    Level,
    NormalizedRevision,
    detectors_read,
    level_of,
)
from gateway.workbench.residuals import Bounds, Reducer, Residual, RuleOutcome, figures_in

_OUTCOME_CACHE_SIZE = 32
_MAX_UNKNOWN_TESTS = 7  # Every combination of their three results is tried.
_ENTITIES = ("principal", "resource")
_SUBSCRIBING = actions_for("subscribeResource")  # A record names only the stricter one.
_OF_ITS_CALL = (
    *("seq", "timestamp", "audit_event_id", "policy_id", "enforcement_mode"),
    *("sandbox_id", "sandbox", "profile", "username", "resource_id"),
)
_MASKED = MASK.removesuffix("]")  # How a stored secret's mask starts, and a detector's.
_NO_TRACKERS = Bounds({}, {})
_OUTCOMES = {DECISION_PREFIX + "ALLOW": Outcome.ALLOW, DECISION_PREFIX + "DENY": Outcome.DENY}

# The outcome, or None if the record does not tell; and the rule that decides, or would.
ReplayOutcome = tuple[Outcome | None, str]


def recorded_outcome(record: Record) -> Outcome:
    if "masked" in details_of(record):
        return Outcome.MASK
    return _OUTCOMES.get(record["decision"], Outcome.APPROVAL)


def tracking_action(record: Record) -> str:
    return TRACK_RESULT if record["action_type"] == RESULT else TRACK


def _actions_of(record: Record) -> tuple[str, ...]:
    action = details_of(record)["action"]
    if record["action_type"] == "subscription":
        return _SUBSCRIBING
    return (action,) if ACTIONS[action].is_by_user else (action, tracking_action(record))


@dataclass(frozen=True, eq=False)
class _Reducers:
    """The old and the new revision's reducers for one principal, action and resource."""

    old: Reducer
    new: Reducer
    is_unchanged: bool
    is_masked: bool
    trackers: dict[str, str]  # By the id of each track rule of the old revision.
    outcomes: dict[object, ReplayOutcome] = field(default_factory=dict)


class RecordEvaluator:
    """Finds the outcome that a recorded call would have under a candidate revision."""

    def __init__(
        self,
        candidate: NormalizedRevision,
        inventory: Inventory,
        load_revision: Callable[[str], NormalizedRevision],
    ) -> None:
        self._candidate = candidate
        self._detectors = _detectors_read(candidate, candidate.policy.rules)
        self._inventory = inventory
        self._load_revision = lru_cache(4)(load_revision)
        self._entities_of = lru_cache(8)(_entities_digest)
        self._entity = lru_cache(CACHE_SIZE)(lambda text: Entity.from_record(decode(text)))
        self._reducers = lru_cache(CACHE_SIZE)(self._make_reducers)
        self._infer = lru_cache(CACHE_SIZE)(_infer)

    def evaluate(self, record: Record, bounds: Bounds = _NO_TRACKERS) -> ReplayOutcome:
        """`bounds` has the figures of the candidate's trackers. Its track rules are not judged."""
        details = details_of(record)
        if record["policy_id"] == self._candidate.policy.revision and not bounds.low:
            return recorded_outcome(record), record["policy_rule"]
        if problem := self.obstacle(record):
            return Outcome.DENY, problem
        if record["action_type"] != "subscription":
            return self._evaluate(record, details, details["action"], bounds, reuse_recorded=True)
        outcomes = [
            self._evaluate(record, details, action, bounds, reuse_recorded=False)
            for action in _SUBSCRIBING
        ]
        return max(outcomes, key=lambda one: 1.5 if one[0] is None else one[0].strictness)

    def obstacle(self, record: Record) -> str | None:
        """Why the candidate's profile refuses the call whatever the rules say, or None."""
        details = details_of(record)
        if ACTIONS[details["action"]].is_by_user:
            return None
        profile, resource = (
            self._candidate.policy.profiles.get(record["profile"]),
            details["resource"],
        )
        built_in = resource["id"] if resource["type"] == PRIMORDIAL else ""
        return profile_obstacle(profile, details.get("server", ""), built_in)

    def request_of(self, record: Record) -> tuple[Request, frozenset[str] | None]:
        """The call as far as it was recorded, and the keys whose values are not known."""
        details = details_of(record)
        principal, resource = (self._entity(encode(details[key])) for key in _ENTITIES)
        schema = self._schema(details, resource)
        is_unknown = record["action_type"] == RESULT or (schema is None and "tool" in details)
        known, hidden = ({}, None) if is_unknown else recorded_arguments(details)
        time = datetime.fromisoformat(record["timestamp"])
        real_path = resolver_for(self._inventory.servers.get(details.get("server", "")))
        request = Request(principal, details["action"], resource, known, schema, time, real_path)
        if self._candidate.policy.reads_found:
            request.payload = Payload(None, self._found(record))
        return request, hidden

    def clean_result(self, call: Record, *, has_run: bool = True) -> Record:
        """Stands in for the record that a result does not get if it is delivered as it is."""
        details = details_of(call)
        kept = {key: details[key] for key in (*_ENTITIES, "server", "tool") if key in details}
        slices = (self._reducers_of(call, one).old for one in (RECEIVE_RESULT, TRACK_RESULT))
        if has_run and any(one.policy_slice.reads_found for one in slices):
            kept["found"] = {}
        return {key: value for key, value in call.items() if key in _OF_ITS_CALL} | {
            "action_type": RESULT,
            "decision": DECISION_PREFIX + "ALLOW",
            "policy_rule": DEFAULT_ALLOW,
            "parent_event_id": call["audit_event_id"],
            RESULT: kept | {"action": RECEIVE_RESULT, "part": "result"},
        }

    def reducer_of(self, record: Record, action: str) -> Reducer:
        """The candidate's, for the record's principal and resource."""
        return self._reducers_of(record, action).new

    def figures_read(self, record: Record) -> dict[str, set[str]]:
        """By tracker, the figures that the candidate can read for the recorded call."""
        read: dict[str, set[str]] = {}
        for one in _actions_of(record):
            for name, figures in self.reducer_of(record, one).policy_slice.figures_read.items():
                read[name] = read.get(name, set()) | figures
        return read

    def may_count(self, record: Record) -> bool:
        """Whether a tracker of the candidate may count the call, or what it gets back."""
        if not self._candidate.policy.trackers or ACTIONS[details_of(record)["action"]].is_by_user:
            return False
        return any(self.reducer_of(record, one).policy_slice.rules for one in TRACKING)

    def judges_alike(self, record: Record, revision: str) -> bool:
        """Whether that revision asks the same of the call as the candidate, whatever its values."""
        for action in _actions_of(record):
            reducers = self._reducers_of(record, action, revision)
            slices = reducers.old.policy_slice, reducers.new.policy_slice
            trackers = {name for one in slices for name in one.figures_read}
            trackers.update(
                rule.tracker.name for one in slices for rule in one.rules if rule.tracker
            )
            if not all(self.tracks_alike(revision, name) for name in trackers):
                return False
            if reducers.is_unchanged:
                continue
            if trackers or reducers.is_masked:
                return False
            request, hidden = self.request_of(record)
            request = replace(request, action=action)
            old, new = (one.residual(request, hidden) for one in (reducers.old, reducers.new))
            if (old.settled, old.meaning) != (new.settled, new.meaning):
                return False
        return True

    def edited_rules(self, record: Record, revision: str) -> list[str]:
        """Those that bear on the call: the new or changed since that revision, then the removed."""
        then, now = self._load_revision(revision), self._candidate
        found = [self._reducers_of(record, action, revision) for action in _actions_of(record)]
        old = {then.meanings[rule]: rule for one in found for rule in one.old.policy_slice.rules}
        new = {now.meanings[rule]: rule for one in found for rule in one.new.policy_slice.rules}
        pairs = ((new, old), (old, new))
        return [own[key].id for own, other in pairs for key in own if key not in other]

    def tracks_alike(self, revision: str, tracker: str) -> bool:
        """Whether that revision had the candidate's tracker, and counted the same calls with it."""
        old, new = (
            (
                one.policy.trackers.get(tracker),
                one.meanings_of(one.policy.track_rules.get(tracker, [])),
                "sum" in one.policy.figures_read.get(tracker, ()),
                one.policy.declarations,
                _detectors_read(one, one.policy.track_rules.get(tracker, [])),
                self._entities_of(one),
            )
            for one in (self._load_revision(revision), self._candidate)
        )
        return old == new

    def _found(self, record: Record) -> Found | None:
        """What the candidate's detectors would find. None if the record does not tell."""
        details, scanner = details_of(record), self._candidate.policy.scanner
        then = self._load_revision(record["policy_id"]).policy.scanner
        used = {(one.detector, one.regex) for one in then.own}
        if "found" in details and self._detectors <= used:
            return {name: n for name, n in details["found"].items() if name in scanner.names}
        if record["action_type"] in (RESULT, "completion"):
            return None
        is_read = details["resource"]["type"] == RESOURCE
        sent = details["resource"]["id"] if is_read else details.get("arguments", {})
        text = encode(sent).decode()
        has_secret = (label := f"{LABEL_START}{SECRET}]") in text
        if (details.get("argument_keys") and not sent) or _MASKED in text.replace(label, ""):
            return None
        try:
            return Payload(sent).scan(scanner) | ({SECRET: 1} if has_secret else {})
        except Unscannable:
            return None

    def _reducers_of(self, record: Record, action: str, revision: str = "") -> _Reducers:
        """The old revision is the one that decided the record, unless another is given."""
        principal, resource = (encode(details_of(record)[key]) for key in _ENTITIES)
        return self._reducers(revision or record["policy_id"], principal, action, resource)

    def _evaluate(
        self, record: Record, details: Json, action: str, bounds: Bounds, *, reuse_recorded: bool
    ) -> ReplayOutcome:
        reducers, recorded = self._reducers_of(record, action), recorded_outcome(record)
        past = {
            name: with_recorded(Figures(), one) for name, one in details.get("past", {}).items()
        }
        read = reducers.old.policy_slice.figures_read | reducers.new.policy_slice.figures_read
        is_unchanged = reducers.is_unchanged
        if read:
            figures = [figures_in(one, read) for one in (past, bounds.low, bounds.high)]
            is_unchanged = is_unchanged and figures[0] == figures[1] == figures[2]
        # What a tracker denied says nothing of the other rules.
        tracker = reducers.trackers.get(record["policy_rule"])
        if tracker and self.tracks_alike(record["policy_id"], tracker):
            return recorded, record["policy_rule"]
        if is_unchanged and not tracker and (reuse_recorded or reducers.is_masked):
            return recorded, record["policy_rule"]
        if reducers.is_masked:
            return None, "the resource's name is masked"
        was_unusable = record.get("policy_denial_code", "").endswith("INVALID_REQUEST")
        key = None
        reads_time = reducers.old.reads_time or reducers.new.reads_time
        if not ("arguments" in details or reads_time or read or tracker):
            keys = tuple(details.get("argument_keys", ()))
            names = tuple(details["found"]) if "found" in details else None
            rule = record["policy_rule"] if record["action_type"] == RESULT else None
            key = (
                record["action_type"],
                details.get("tool"),
                keys,
                names,
                rule,
                recorded,
                was_unusable,
            )
            if found := reducers.outcomes.get(key):
                return found
        request, hidden = self.request_of(record)
        then, now = (replace(request, action=action, past=one) for one in (past, bounds.low))
        then.payload = Payload(None, details.get("found"))
        after = reducers.new.residual(now, hidden, bounds.high)
        if not (found := after.settled):
            before = (
                Residual((recorded, tracker)) if tracker else reducers.old.residual(then, hidden)
            )
            found = self._infer(before, after, recorded, was_unusable)
        if found[0] is Outcome.MASK and recorded is Outcome.DENY:
            found = self._after_failed_mask(record, reducers) or found
        if key:
            if len(reducers.outcomes) >= _OUTCOME_CACHE_SIZE:
                reducers.outcomes.clear()
            reducers.outcomes[key] = found
        return found

    def _after_failed_mask(self, record: Record, reducers: _Reducers) -> ReplayOutcome | None:
        """If the result was withheld since it could not be masked: the same mask fails again."""
        old, new = (one.policy_slice.rules for one in (reducers.old, reducers.new))
        rule_id = record["policy_rule"]
        if not any(rule.masks and rule.id == rule_id for rule in old):
            return None
        then, now = self._load_revision(record["policy_id"]), self._candidate
        is_kept = then.meanings_of([one for one in old if one.masks]) <= now.meanings_of(new)
        return Outcome.DENY if is_kept else None, rule_id

    def _make_reducers(
        self, revision: str, principal_json: bytes, action: str, resource_json: bytes
    ) -> _Reducers:
        principal, resource = self._entity(principal_json), self._entity(resource_json)
        revisions = (self._load_revision(revision), self._candidate)
        digests = [self._entities_of(one) for one in revisions]
        old, new = (
            Reducer(normalized, principal, action, resource, digest)
            for normalized, digest in zip(revisions, digests, strict=True)
        )
        rules = [old.policy_slice.rules, new.policy_slice.rules]
        if is_masked := _MASKED in resource.uid.id:
            found = [
                one.policy.residual_rules(principal, action, resource, any_uri=True)
                for one in revisions
            ]
            rules = [[one.rule for one in residuals] for residuals in found]
            is_masked = any(one.unknown_parts for residuals in found for one in residuals)
        same_rules = revisions[0].meanings_of(rules[0]) == revisions[1].meanings_of(rules[1])
        same_kinds = set(old.declared) == set(new.declared)
        detectors = list(map(_detectors_read, revisions, rules))
        is_unchanged = same_rules and same_kinds and digests[0] == digests[1]
        is_unchanged = is_unchanged and detectors[0] == detectors[1]
        tracking = revisions[0].policy.track_rules
        trackers = {rule.id: name for name, own in tracking.items() for rule in own}
        return _Reducers(old, new, is_unchanged, is_masked, trackers)

    def _schema(self, details: Json, resource: Entity) -> Any:
        """Today's input schema. None if the tool is gone, and its defaults with it."""
        label = "/".join(details[key] for key in ("server", "tool") if key in details)
        if item := self._inventory.tools.get(label):
            return item.definition.get("inputSchema") or {}
        if resource.uid == (PRIMORDIAL, "code-mode"):
            return definitions.script_tool(label, ())["inputSchema"]
        return None


def _entities_digest(normalized: NormalizedRevision) -> bytes:
    tags = {name: one.tags for name, one in normalized.policy.profiles.items() if one.tags}
    return hashlib.sha256(canonical([sorted(normalized.entities.items()), tags])).digest()


def _detectors_read(revision: NormalizedRevision, rules: Sequence[Rule]) -> set[tuple[str, str]]:
    return set(detectors_read(revision.policy, (rule.condition for rule in rules)))


def recorded_arguments(details: Json) -> tuple[Json, frozenset[str] | None]:
    """The values that are known, and the keys of the others. None if not even the keys are."""
    values = details.get("arguments")
    keys = details.get("argument_keys", []) if values is None else list(values)
    is_cut = len(keys) >= MAX_KEYS or any(len(key) >= MAX_KEY_CHARACTERS for key in keys)
    if (values is None and is_cut) or any(_MASKED in key for key in keys):
        return {}, None
    known = {key: one for key, one in (values or {}).items() if _MASKED.encode() not in encode(one)}
    return known, frozenset(keys) - known.keys()


def _infer(
    before: Residual, after: Residual, recorded: Outcome, was_unusable: bool
) -> ReplayOutcome:
    """Infer the new outcome from each result of the unknown tests that fits the recorded one."""
    unchanged = before.meaning
    differing = (
        rule
        for rule, formula in after.rules
        if (level_of(rule), rule.effect, formula) not in unchanged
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
    of_other_items: list[RuleOutcome] = []
    for combination in itertools.product((FALSE, TRUE, ERROR), repeat=len(names)):
        results = dict(zip(names, combination, strict=True))
        if was_unusable or before.settled or (was := before.given(results)[0]) is recorded:
            possible.setdefault(*after.given(results))
        elif before.has_items and was.strictness < recorded.strictness:
            of_other_items.append(after.given(results))
    for outcome, other_rule in of_other_items:  # One that fared better then may decide now.
        if any(outcome.strictness > one.strictness for one in possible):
            possible.setdefault(outcome, other_rule)
    if after.unknowns - before.unknowns:  # A value that is read in a new way may be unusable.
        possible.setdefault(Outcome.DENY, rule_id)
    return possible.popitem() if len(possible) == 1 else (None, rule_id)

"""Works out a candidate revision's trackers from the log, one record at a time.

A record may not tell whether a call would have been counted, or with which values. So each tracker
is kept twice: with the calls that are sure to count, and with all that may.
"""

import math
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from functools import lru_cache
from typing import TypeVar

from msgspec import structs

from gateway import clock
from gateway.audit import queries
from gateway.audit.records import RESULT, Record, details_of
from gateway.gate.methods import METHODS
from gateway.policy.compile.trackers import Tracker
from gateway.policy.context.readings import Unusable
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.policy.engine.partial import TRUE
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers import usage
from gateway.policy.trackers.call import with_recorded
from gateway.policy.trackers.tally import Key, Tallies, Values
from gateway.policy.vocabulary import ACTIONS, PRIMORDIAL
from gateway.workbench.evaluator import (
    RecordEvaluator,
    ReplayOutcome,
    recorded_outcome,
    tracking_action,
)
from gateway.workbench.normalized import CACHE_SIZE, NormalizedRevision
from gateway.workbench.residuals import Bounds

K = TypeVar("K")
V = TypeVar("V")
_Hidden = frozenset[str] | None  # The arguments whose values were not recorded. None for any.

_COUNTABLE = {RESULT, *(one.action_type for one in METHODS.values() if one.is_countable)}
_ANY_AMOUNT = 10**14  # More than any budget, and within the range of Cedar's decimals.
_MAX_OPEN_CALLS = 4096


@dataclass(frozen=True)
class _Addition:
    """What a call adds to one tracker. `values` is None if they were not recorded."""

    tracker: Tracker
    owner: str
    values: Values | None
    is_sure: bool


class Recount:
    """The trackers of a candidate revision, as of the last record that it was given."""

    def __init__(self, candidate: NormalizedRevision, evaluator: RecordEvaluator) -> None:
        self._policy = candidate.policy
        self._evaluator = evaluator
        self._is_unchanged = lru_cache(CACHE_SIZE)(evaluator.tracks_alike)
        self._sure, self._possible = Tallies(), Tallies()
        self._unknown = Tallies()  # The possible calls whose values were not recorded.
        self._diverged: dict[Key, float] = {}  # Until when a tally differs from the real one.
        self._depends_on = _read_by_track_rules(self._policy)
        self._running: dict[str, list[_Addition]] = {}  # By event id: what a success adds.
        self._first_rounds: dict[tuple[str, ...], Bounds] = {}
        self._counted_approvals: dict[str, None] = {}
        self._counted_results: dict[tuple[str, str], None] = {}  # A call's event id, and a tracker.
        self._on_result = [one for one in self._policy.trackers.values() if one.on == "result"]

    def evaluate(self, record: Record) -> ReplayOutcome:
        """The call's outcome under the candidate. It is counted if that would forward it."""
        return self._replay(record, is_before_period=False)

    def take(self, record: Record) -> None:
        """Take note of a record that is not replayed: an earlier call, an outcome or a reset."""
        details = record.get(record["action_type"], {})
        if record["action_type"] == RESULT or (
            "principal" in details and queries.was_forwarded(record)
        ):
            self._replay(record, is_before_period=True)
        elif record["action_type"] in queries.OUTCOMES:
            on_success = self._running.pop(record["parent_event_id"], [])
            if details["status"] == "ok" and not details.get("input_required"):
                for addition in on_success:
                    self._add(addition, record)
        elif record["action_type"] == "tracker_reset":
            self._reset(record["resource_id"], details.get("owners"))

    def _replay(self, record: Record, *, is_before_period: bool) -> ReplayOutcome:
        details = details_of(record)
        if ACTIONS[details["action"]].is_by_user:
            return self._evaluator.evaluate(record)
        if record["action_type"] == RESULT:
            return self._replay_result(record, is_before_period=is_before_period)
        request, hidden = self._evaluator.request_of(record)
        call = (record["sandbox_id"], record["resource_id"], details.get("arguments_digest", ""))
        first_round = self._first_rounds.get(call) if details.get("continued") else None
        bounds = first_round or self._bounds(record, request, hidden)
        if queries.was_forwarded(record):
            remember(self._first_rounds, call, bounds)
        additions, obstacle = self._additions(record, request, hidden, bounds)
        found = self._outcome(record, bounds, obstacle, is_before_period)
        is_forwarded = is_before_period or self._is_forwarded(record, found[0])
        if is_forwarded is not False:
            self._count(record, additions, is_sure=bool(is_forwarded), is_repeat=bool(first_round))
            if self._on_result and "server" in details and not queries.was_forwarded(record):
                result = self._evaluator.clean_result(record, has_run=False)
                self._count_result(result, has_run=False)
        self._note_divergence(record, [] if is_before_period else additions, is_forwarded)
        return found

    def _replay_result(self, record: Record, *, is_before_period: bool) -> ReplayOutcome:
        bounds, obstacle = self._count_result(record, has_run=True)
        found = self._outcome(record, bounds, obstacle, is_before_period)
        is_withheld = found[0] is Outcome.DENY and not self._is_forwarded(record, Outcome.DENY)
        if is_withheld and record[RESULT]["part"] == "result":  # Then it is no success.
            self._running.pop(record.get("parent_event_id", ""), None)
        return found

    def _outcome(
        self, record: Record, bounds: Bounds, obstacle: ReplayOutcome | None, is_before_period: bool
    ) -> ReplayOutcome:
        if is_before_period:
            return recorded_outcome(record), ""
        found = self._evaluator.evaluate(record, bounds)
        return obstacle if obstacle and found[0] is not Outcome.DENY else found

    def _count_result(
        self, record: Record, *, has_run: bool
    ) -> tuple[Bounds, ReplayOutcome | None]:
        """A tracker counts a call once, however many of its messages match."""
        request, hidden = self._evaluator.request_of(record)
        bounds = self._bounds(record, request, hidden)
        additions, obstacle = self._additions(record, request, hidden, bounds)
        for one in additions:
            key = (str(record.get("parent_event_id", record["audit_event_id"])), one.tracker.name)
            if key not in self._counted_results:
                remember(self._counted_results, key, None)
                self._add(replace(one, is_sure=one.is_sure and has_run), record)
        return bounds, obstacle

    def _count(
        self, record: Record, additions: list[_Addition], *, is_sure: bool, is_repeat: bool
    ) -> None:
        """Count a call that the candidate forwards, or unless `is_sure`, may forward."""
        # A call that needed approval has two records, and the candidate may forward the first.
        if approval := record.get("approval", {}).get("approval_request_id"):
            is_repeat = is_repeat or approval in self._counted_approvals
            remember(self._counted_approvals, approval, None)
        was_forwarded, on_success = queries.was_forwarded(record), []
        for one in additions:
            surely = is_sure and one.is_sure
            if is_repeat and not (was_forwarded and one.tracker.on == "success"):
                continue
            if not was_forwarded:  # Nobody knows whether it would have succeeded.
                self._add(replace(one, is_sure=surely and one.tracker.on == "call"), record)
            elif one.tracker.on == "success":
                on_success.append(replace(one, is_sure=surely))
            elif not self._counts_alike(record, one.tracker):
                self._add(replace(one, is_sure=surely), record)
            elif one.tracker.name in details_of(record).get("counted", ()):
                self._add(replace(one, is_sure=is_sure), record)  # The record knows best.
        if on_success:
            remember(self._running, record["audit_event_id"], on_success)

    def _note_divergence(
        self, record: Record, additions: list[_Addition], is_forwarded: bool | None
    ) -> None:
        """Once a tally holds other calls than it did, the figures in later records are no guide."""
        is_as_it_was = is_forwarded == queries.was_forwarded(record)
        affected = [one.tracker for one in additions] + ([] if is_as_it_was else self._on_result)
        affected += (one for one in self._depends_on if self._is_as_recorded(record, one))
        for tracker in affected:
            if not (is_as_it_was and self._counts_alike(record, tracker)):
                until = _time_of(record) + (tracker.window or math.inf) * 1.01
                self._diverged[tracker.key(record)] = until

    def _bounds(self, record: Record, request: Request, hidden: _Hidden) -> Bounds:
        recorded, now = details_of(record).get("past", {}), _time_of(record)
        lowest, highest = {}, {}
        for name, read in self._evaluator.figures_read(record).items():
            if (tracker := self._policy.trackers.get(name)) is None:
                continue
            values: Values | None = Values()
            if "seen" in read:
                found = self._values(tracker, request, hidden, is_counted=False)
                values = values if isinstance(found, Unusable) else found
            asked = (tracker, tracker.owner(record), now, values or Values())
            low, high = self._sure.figures(*asked), self._possible.figures(*asked)
            if self._unknown.figures(*asked).count:
                high = structs.replace(high, sum=Decimal(_ANY_AMOUNT), distinct=_ANY_AMOUNT)
            if values is None or (values.digests and high.distinct == _ANY_AMOUNT):
                high = structs.replace(high, seen=high.distinct > 0)
            if self._has_same_figures(record, tracker):
                low, high = (with_recorded(one, recorded.get(name, {})) for one in (low, high))
            lowest[name], highest[name] = low, high
        return Bounds(lowest, highest)

    def _additions(
        self, record: Record, request: Request, hidden: _Hidden, bounds: Bounds
    ) -> tuple[list[_Addition], ReplayOutcome | None]:
        """What the call adds if it is forwarded; and the outcome, if trackers may deny it."""
        counted, obstacle = self._counting(record, request, hidden, bounds)
        read, additions = self._evaluator.figures_read(record), []
        for name in dict.fromkeys([*counted, *(name for name in read if "seen" in read[name])]):
            if (tracker := self._policy.trackers.get(name)) is None:
                continue
            values = self._values(tracker, request, hidden, is_counted=name in counted)
            if isinstance(values, Unusable):
                is_sure = counted.get(name, True)
                obstacle, values = (Outcome.DENY if is_sure else None, values.rule), Values()
            elif values is None and not self._has_passed(record, tracker):
                obstacle = obstacle or (None, self._policy.track_rules[name][0].id)
            if name in counted:
                additions.append(_Addition(tracker, tracker.owner(record), values, counted[name]))
        return additions, obstacle

    def _counting(
        self, record: Record, request: Request, hidden: _Hidden, bounds: Bounds
    ) -> tuple[dict[str, bool], ReplayOutcome | None]:
        """The trackers that may count the call, and whether each surely does."""
        if record["action_type"] not in _COUNTABLE or request.resource.uid.type == PRIMORDIAL:
            return {}, None
        request = replace(request, action=tracking_action(record), past=bounds.low)
        reducer = self._evaluator.reducer_of(record, request.action)
        if reducer.is_decidable(request, hidden, bounds):
            decision = decide(self._policy, request)
            denial = (Outcome.DENY, decision.rule) if decision.outcome is Outcome.DENY else None
            return dict.fromkeys(decision.counted, True), denial
        residual = reducer.residual(request, hidden, bounds.high)
        counted: dict[str, bool] = {}
        obstacle: ReplayOutcome | None = residual.settled
        for rule, formula in residual.rules:
            assert rule.tracker
            counted[rule.tracker.name] = counted.get(rule.tracker.name) or formula == TRUE
            if reducer.needs(hidden) and not self._has_passed(record, rule.tracker):
                obstacle = None, rule.id  # What it reads may be unusable.
        return counted, obstacle

    def _values(
        self, tracker: Tracker, request: Request, hidden: _Hidden, *, is_counted: bool
    ) -> Values | Unusable | None:
        if (reader := self._policy.value_readers.get(tracker.name)) is None:
            return Values()
        if hidden is None or hidden & {name.partition(".")[0] for name in tracker.arguments}:
            return None
        arguments = request.arguments | dict.fromkeys(hidden)  # For their letter case.
        try:
            return reader.read(arguments, request.input_schema, is_counted=is_counted)
        except Unusable as problem:
            return problem

    def _is_forwarded(self, record: Record, outcome: Outcome | None) -> bool | None:
        profile = self._policy.profiles.get(record["profile"])
        if profile is None or self._evaluator.obstacle(record):
            return False
        if profile.lets_through(outcome or Outcome.DENY):
            return True
        if outcome is Outcome.APPROVAL and "approval" in record:
            return queries.was_forwarded(record)
        return False if outcome is Outcome.DENY else None  # Nobody was asked, so nobody knows.

    def _is_as_recorded(self, record: Record, tracker: Tracker) -> bool:
        return self._is_unchanged(record["policy_id"], tracker.name)

    def _has_same_figures(self, record: Record, tracker: Tracker) -> bool:
        is_diverged = self._diverged.get(tracker.key(record), 0) > _time_of(record)
        return self._is_as_recorded(record, tracker) and not is_diverged

    def _counts_alike(self, record: Record, tracker: Tracker) -> bool:
        """Whether its track rules are the same, and so are the figures that they read."""
        alike = (self._has_same_figures(record, one) for one in self._depends_on.get(tracker, ()))
        return self._is_as_recorded(record, tracker) and all(alike)

    def _has_passed(self, record: Record, tracker: Tracker) -> bool:
        """Whether the same tracker found the call's arguments usable at the time."""
        is_denied = recorded_outcome(record) is Outcome.DENY
        return self._is_as_recorded(record, tracker) and not is_denied

    def _reset(self, name: str, owners: list[str] | None) -> None:
        if tracker := self._policy.trackers.get(name):
            for tallies in (self._sure, self._possible, self._unknown):
                tallies.reset(tracker, owners)

    def _add(self, addition: _Addition, record: Record) -> None:
        call = (addition.tracker, addition.owner, _time_of(record), addition.values or Values())
        self._possible.count(*call)
        if addition.is_sure:
            self._sure.count(*call)
        if addition.values is None:
            self._unknown.count(*call)


def _read_by_track_rules(policy: Policy) -> dict[Tracker, list[Tracker]]:
    """For each tracker whose track rules read figures, the trackers that they read."""
    found = {}
    for name, rules in policy.track_rules.items():
        read = usage.figures_read(rule.condition for rule in rules).keys() & policy.trackers.keys()
        if read:
            found[policy.trackers[name]] = [policy.trackers[other] for other in read]
    return found


def remember(kept: dict[K, V], key: K, value: V) -> None:
    """Keep what a later record may need, and drop the oldest, so that memory stays bounded."""
    kept.pop(key, None)
    kept[key] = value
    if len(kept) > _MAX_OPEN_CALLS:
        del kept[next(iter(kept))]


def _time_of(record: Record) -> int:
    return clock.milliseconds(datetime.fromisoformat(record["timestamp"]))

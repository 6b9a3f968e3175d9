"""Asks, for each action that a change bears on, whether it widens."""

import math
import time
from collections.abc import Iterable, Sequence
from functools import cache, cached_property

from gateway.policy.compile.rules import Rule
from gateway.policy.vocabulary import (
    TRACKING,
)
from gateway.workbench.calls import Counterexample, Verdict, label_of
from gateway.workbench.edits import Edit, Edits
from gateway.workbench.prover.figures import Drift
from gateway.workbench.prover.queries import QUERIES, Query
from gateway.workbench.prover.request import NEW, OLD
from gateway.workbench.prover.search import Search

MAX_SECONDS = 60


class Prover:
    """Judges a change as a whole, and each of its edits."""

    def __init__(self, edits: Edits) -> None:
        self._edits = edits
        self._deadline = time.monotonic() + MAX_SECONDS
        self._changed = [*edits.removed, *edits.added, *edits.affected]
        self._drift_of = cache(self._drift)

    @cached_property
    def verdict(self) -> Verdict:
        return _first_example(verdict for _, verdict in self._open)

    def verdict_on(self, edit: Edit, *, wants_example: bool = True) -> Verdict:
        if self._edits.all == [edit]:
            return self.verdict
        searches = (search for search, _ in self._open)
        return _first_example(one.widening(edit, wants_example=wants_example) for one in searches)

    @cached_property
    def _open(self) -> list[tuple[Search, Verdict]]:
        """The searches that do not end in a proof."""
        is_anywhere = any(
            not one.alters and one.direction != "does not widen" for one in self._edits.to_profiles
        )
        searches = (
            Search(
                self._edits, query, rules, self._drift_of, self._deadline, is_anywhere=is_anywhere
            )
            for query in QUERIES
            if (rules := _for(query, self._changed)) or is_anywhere
        )
        return [(one, verdict) for one in searches if (verdict := one.widening())]

    @cached_property
    def _reversed(self) -> Edits:
        return Edits(self._edits.new, self._edits.old)

    def _drift(self, name: str) -> Drift:
        policies = self._edits.old.policy, self._edits.new.policy
        was, now = (one.trackers.get(name) for one in policies)
        if was is None or now is None or ("tracker", name) not in self._edits.altered:
            return Drift()
        if was.id != now.id:
            return Drift(*[f'tracker "{name}" starts afresh'] * 2)
        old, new = (one.window or math.inf for one in (was, now))
        shorter, longer = (f'tracker "{name}" has a {one} window' for one in ("shorter", "longer"))
        return Drift(
            shorter if new < old else self._counts_more(OLD, name),
            longer if new > old else self._counts_more(NEW, name),
        )

    def _counts_more(self, side: int, name: str) -> str | None:
        """Why the tracker can hold more under this revision, as a `Drift` has it."""
        policies = self._edits.old.policy, self._edits.new.policy
        rules = [rule for one in policies for rule in one.track_rules[name]]

        def drift_of(other: str) -> Drift:  # Its own rules may read it.
            return Drift("", "") if ("tracker", other) in self._edits.altered else Drift()

        edits = self._edits if side == OLD else self._reversed
        searches = (
            Search(edits, one, own, drift_of, self._deadline)
            for one in QUERIES
            if one.action in TRACKING and (own := _for(one, rules))
        )
        found = _first_example(one.uncounted(name) for one in searches)
        if isinstance(found, Counterexample):
            how = "no longer" if side == OLD else "now"
            item = label_of(found.call.resource)
            return f'tracker "{name}" {how} counts some calls, such as one of {item}'
        return found and ""


def _for(query: Query, rules: Sequence[Rule]) -> list[Rule]:
    covering = (one for one in rules if query.action in one.actions)
    return [one for one in covering if not one.tracker or one.tracked_type == query.resource_type]


def _first_example(verdicts: Iterable[Verdict]) -> Verdict:
    """Or else the first that is unknown."""
    unknown = None
    for verdict in verdicts:
        if isinstance(verdict, Counterexample):
            return verdict
        unknown = unknown or verdict
    return unknown

"""Compares the outcomes of an unknown request under the two revisions."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property, partial
from typing import NamedTuple

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.vocabulary import ACTIONS
from gateway.workbench.edits import Input, inputs_of
from gateway.workbench.prover.decision import Decider, Effects
from gateway.workbench.prover.evaluator import Result
from gateway.workbench.prover.formulas import Formula, all_of, any_of, negate
from gateway.workbench.prover.lapses import Lapses
from gateway.workbench.prover.reads import TRACKER, Read
from gateway.workbench.prover.request import NEW, OLD, SIDES
from gateway.workbench.prover.texts import same


class Widening(NamedTuple):
    """When the new revision treats a request more loosely."""

    by_rules: Formula
    by_lapses: Formula  # It no longer refuses an unusable argument, or judges a reading.


class Outcomes:
    """The old and the new outcome of one action, by the rules that are encoded so far."""

    def __init__(
        self, decider: Decider, rules: Sequence[Sequence[Rule]], unencoded: Sequence[Rule]
    ) -> None:
        """`rules` has those of each side. The `unencoded` ones are the same on both."""
        self._decider = decider
        self._rules = [list(filter(decider.covers, own)) for own in rules]
        effects = {one.effect for one in filter(decider.covers, unencoded)}
        unknown = partial(decider.solver.boolean, None)
        self.others = Effects(
            stops=bool(effects) and unknown(),
            denies=bool(effects) and unknown(),
            permits="permit" in effects and unknown(),
        )
        self.old, self.new = (
            decider.outcome(side, self._rules[side], self.others) for side in SIDES
        )

    def widening(self) -> Widening:
        is_looser = self.old.is_stricter_than(self.new)
        is_unmasked = any_of(*self._unmasked(self._rules[OLD]))
        return Widening(
            any_of(is_looser, is_unmasked, self._is_unenforced()), self._has_lapse(self.lapses.when)
        )

    def widening_by(self, rules: Sequence[Rule], altered: set[Input]) -> Widening:
        """Where one of these rules has a part in it; with `altered`, by reading one of those."""
        decider, blamed = self._decider, set(rules)
        before, after = ([one for one in own if one in blamed] for own in self._rules)
        lifts = Effects.of(decider.effects(OLD, one) for one in before).is_stricter_than(self.new)
        permits = Effects.of(decider.effects(NEW, one) for one in after).permits
        is_helped = any_of(lifts, all_of(negate(self.old.permits), permits))
        by_rule, by_pattern = self._unmasked(before)
        is_looser = any_of(all_of(self.old.is_stricter_than(self.new), is_helped), by_rule)
        if altered:
            # A track rule is not told from the rest of its tracker.
            is_own = any(one.tracker and ("tracker", one.tracker.name) in altered for one in before)
            is_looser = any_of(
                all_of(is_looser, is_own or negate(self.agree_on(altered))), by_pattern
            )
        pairs = ((side, rule) for side, own in enumerate((before, after)) for rule in own)
        has_lapse = self._has_lapse({read for pair in pairs for read, _ in decider.reads(*pair)})
        return Widening(
            *(all_of(negate(decider.is_obstructed(OLD)), one) for one in (is_looser, has_lapse))
        )

    def agree_on(self, altered: set[Input]) -> Formula:
        """That each test which reads one of these has the same result under both revisions."""
        rules = dict.fromkeys(one for own in self._rules for one in own) if altered else ()
        tests = (test for rule in rules for test in expressions.leaves(rule.condition))
        reading = (test for test in tests if not altered.isdisjoint(inputs_of(test)))
        results = ([one.result(test) for one in self._decider.evaluators] for test in reading)
        return all_of(*(same(a, b) for old, new in results for a, b in zip(old, new, strict=True)))

    def uncounted(self, tracker: str) -> Formula:
        """The old revision counts the call, in a reading in which the new one may not."""
        rules = [
            [one for one in own if one.tracker and one.tracker.name == tracker]
            for own in self._rules
        ]
        old, new = (
            any_of(*(self._decider.result(side, one).true for one in rules[side])) for side in SIDES
        )
        lapses = (when for read, when in self.lapses.when.items() if read.root != TRACKER)
        return all_of(any_of(old, *lapses), negate(new))

    @cached_property
    def results(self) -> list[Result]:
        """Of each rule, under each revision that has it."""
        return [self._decider.result(side, rule) for side in SIDES for rule in self._rules[side]]

    @cached_property
    def lapses(self) -> Lapses:
        reads: list[dict[Read, list[Formula]]] = [defaultdict(list) for _ in SIDES]
        for side in SIDES:
            for rule in self._rules[side]:
                for read, when in self._decider.reads(side, rule):
                    reads[side][read].append(when)
        old, new = ({read: any_of(*when) for read, when in own.items()} for own in reads)
        return Lapses(self._decider.request, self._decider.action, old, new)

    def _has_lapse(self, reads: Collection[Read]) -> Formula:
        lapses = (when for read, when in self.lapses.when.items() if read in reads)
        return all_of(negate(self.new.denies), any_of(*lapses))

    def _is_unenforced(self) -> Formula:
        decider = self._decider
        was, now = (
            decider.has_profile(side, lambda one: one.enforcement == "audit") for side in SIDES
        )
        is_let_in = negate(any_of(*map(decider.is_obstructed, SIDES)))
        applies = not ACTIONS[decider.action].is_by_user
        return all_of(applies, negate(was), now, is_let_in, self.old.stops)

    def _unmasked(self, before: Sequence[Rule]) -> tuple[Formula, Formula]:
        """When a match that these rules mask is delivered, since no new rule names its detector.

        And when it may be, since the detector has another pattern.
        """
        decider, by_rule, by_pattern = self._decider, [], []
        for name in dict.fromkeys(name for rule in before for name in rule.masks):
            was, now = (decider.request.found(side).get(name, False) for side in SIDES)
            old, new = (
                any_of(*(decider.result(side, one).true for one in own if name in one.masks))
                for side, own in enumerate((before, self._rules[NEW]))
            )
            is_delivered = all_of(was, old, negate(self.new.denies))
            by_rule.append(all_of(is_delivered, was is now, negate(new)))
            by_pattern.append(all_of(is_delivered, was is not now))
        return any_of(*by_rule), any_of(*by_pattern)

"""The outcome of an unknown request under each revision, by the steps of policy/decide.py."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import cache, cached_property, partial
from typing import NamedTuple

from gateway.policy.compile.profiles import Profile
from gateway.policy.compile.rules import Rule
from gateway.policy.vocabulary import (
    ACTIONS,
    PRIMORDIAL,
    PROFILE,
    RECEIVE_RESULT,
    SANDBOX,
    SERVER,
    TRACKING,
)
from gateway.workbench.edits import Edits
from gateway.workbench.inventory import profile_obstacle
from gateway.workbench.prover.entities import BUILT_INS, Entities
from gateway.workbench.prover.evaluator import Evaluator, Result
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    negate,
)
from gateway.workbench.prover.reads import Lapses, PartialEvaluator, Read
from gateway.workbench.prover.request import NEW, OLD, SIDES, UnknownRequest
from gateway.workbench.prover.solver import Solver
from gateway.workbench.prover.texts import one_of, same


class Effects(NamedTuple):
    """What some rules do to a request. Each of the first three includes those after it."""

    stops: Formula = False  # It needs approval, or is masked.
    needs_operator: Formula = False
    denies: Formula = False
    permits: Formula = False

    @classmethod
    def of(cls, many: Iterable["Effects"]) -> "Effects":
        return cls(*(any_of(*column) for column in zip(cls(), *many, strict=True)))

    def is_stricter_than(self, other: "Effects") -> Formula:
        return any_of(*(all_of(a, negate(b)) for a, b in zip(self[:3], other[:3], strict=True)))


class Widening(NamedTuple):
    """When the new revision treats a request more loosely."""

    by_rules: Formula
    by_lapses: Formula  # It no longer refuses an unusable argument, or judges a reading.

    def only_if(self, condition: Formula) -> "Widening":
        return Widening(*(all_of(condition, one) for one in self))


class Decider:
    """Encodes each rule of one action once, and puts outcomes together from any set of rules."""

    def __init__(
        self,
        solver: Solver,
        edits: Edits,
        request: UnknownRequest,
        action: str,
        *,
        is_listing: bool,
    ) -> None:
        """With `is_listing`, to deny is to hide, and that goes by partial evaluation."""
        self.solver, self.request, self.action, self.is_listing = (
            solver,
            request,
            action,
            is_listing,
        )
        shared: dict[bytes, Result] = {}

        def evaluator(side: int) -> Evaluator:
            own: dict[bytes, Result] = {}
            entities = Entities(
                solver, (edits.old, edits.new)[side], request.principal, request.resource
            )
            return Evaluator(
                solver,
                request.variables(side, action),
                entities,
                lambda test: own if edits.affects(test) else shared,
            )

        self.evaluators = [evaluator(side) for side in SIDES]
        self._partial = [
            PartialEvaluator(request, side, action, self.evaluators[side]) for side in SIDES
        ]
        self.result = cache(self._result)
        self.effects = cache(self._effects)
        self.reads = cache(
            lambda side, rule: [] if is_listing else list(self._partial[side].reads(rule))
        )

    def covers(self, rule: Rule) -> bool:
        return self.action in rule.actions and (
            rule.effect == "forbid" or ACTIONS[self.action].needs_permit
        )

    def outcome(self, side: int, rules: Sequence[Rule], others: Effects) -> Effects:
        """`others` stands for the rules that are not encoded."""
        stops, needs_operator, denies, permits = Effects.of(
            [others, *(self.effects(side, one) for one in rules)]
        )
        action = ACTIONS[self.action]
        if action.needs_permit and self.action not in TRACKING:
            denies = any_of(denies, negate(permits))
        if action.is_by_user:
            denies = any_of(denies, stops)
        elif self.action != RECEIVE_RESULT:
            needs_operator = any_of(
                needs_operator,
                all_of(stops, self.has_profile(side, lambda one: one.approver == "operator")),
            )
        denies = any_of(denies, self.is_obstructed(side))
        return Effects(any_of(stops, denies), any_of(needs_operator, denies), denies, permits)

    def has_profile(self, side: int, test: Callable[[Profile], Formula]) -> Formula:
        request = self.request
        sandbox = request.principal if request.principal.kind == SANDBOX else request.resource
        profiles = request.policies[side].profiles.items() if sandbox.kind == SANDBOX else ()
        return any_of(
            *(
                all_of(same(sandbox.ids[PROFILE], name), holds)
                for name, one in profiles
                if (holds := test(one)) is not False
            )
        )

    def is_obstructed(self, side: int) -> Formula:
        """As `profile_obstacle` says."""
        resource = self.request.resource

        def lets_in(profile: Profile) -> Formula:
            if resource.kind == PRIMORDIAL:
                return negate(
                    one_of(
                        resource.id,
                        (one for one in BUILT_INS if profile_obstacle(profile, "", one)),
                    )
                )
            return (
                SERVER not in resource.ids
                or profile.servers is None
                or one_of(resource.ids[SERVER], profile.servers)
            )

        return self.action != "register" and negate(self.has_profile(side, lets_in))

    def _result(self, side: int, rule: Rule) -> Result:
        self.solver.check_time()
        return self.evaluators[side].result(rule.condition)

    def _effects(self, side: int, rule: Rule) -> Effects:
        if self.is_listing:
            return self._effects_on_listing(side, rule)
        result = self.result(side, rule)
        denies = any_of(all_of(rule.denies, result.true), all_of(rule.errors_deny, result.error))
        asks = all_of(rule.approval is not None, negate(result.false))
        stops = any_of(asks, all_of(bool(rule.masks), result.true), denies)
        return Effects(
            stops,
            any_of(all_of(rule.operator_only, asks), denies),
            denies,
            all_of(rule.effect == "permit", result.true),
        )

    def _effects_on_listing(self, side: int, rule: Rule) -> Effects:
        true, false, error, _ = self._partial[side].possible(rule.condition)
        if rule.effect == "permit":
            return Effects(permits=true)
        hides = all_of(negate(false), rule.denies or negate(true))
        if self.request.resource.kind == PRIMORDIAL and not ACTIONS[self.action].needs_permit:
            hides = all_of(hides, negate(error))
        return Effects(hides, hides, hides)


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
            bool(effects) and unknown(),
            False,
            bool(effects) and unknown(),
            "permit" in effects and unknown(),
        )
        self.old, self.new = (
            decider.outcome(side, self._rules[side], self.others) for side in SIDES
        )

    @cached_property
    def lapses(self) -> Lapses:
        reads: list[dict[Read, list[Formula]]] = [defaultdict(list) for _ in SIDES]
        for side in SIDES:
            for rule in self._rules[side]:
                for read, when in self._decider.reads(side, rule):
                    reads[side][read].append(when)
        old, new = ({read: any_of(*when) for read, when in own.items()} for own in reads)
        return Lapses(self._decider.request, self._decider.action, old, new)

    def widening(self, blamed: Collection[Rule] | None = None) -> Widening:
        """With `blamed`, only where one of those rules has a part in it."""
        decider, is_let_in = self._decider, negate(self.new.denies)
        before, after = (
            [one for one in own if blamed is None or one in blamed] for own in self._rules
        )
        is_unmasked = all_of(is_let_in, self._is_less_masked(before))
        reads = {
            read
            for side, own in enumerate((before, after))
            for rule in own
            for read, _ in decider.reads(side, rule)
        }
        by_lapses = all_of(
            is_let_in, any_of(*(when for read, when in self.lapses.when.items() if read in reads))
        )
        if blamed is None:
            return Widening(
                any_of(self.old.is_stricter_than(self.new), is_unmasked, self._is_unenforced()),
                by_lapses,
            )
        lifts = Effects.of(decider.effects(OLD, one) for one in before).is_stricter_than(self.new)
        permits = all_of(
            negate(self.old.permits),
            *[any_of(*(decider.effects(NEW, one).permits for one in after))],
        )
        return Widening(
            any_of(
                all_of(self.old.is_stricter_than(self.new), any_of(lifts, permits)), is_unmasked
            ),
            by_lapses,
        )

    def counted(self, side: int, tracker: str) -> Formula:
        own = (one for one in self._rules[side] if one.tracker and one.tracker.name == tracker)
        return any_of(*(self._decider.result(side, one).true for one in own))

    def results(self) -> list[Formula]:
        """Those of each rule. They tell one solution from another."""
        return [
            one
            for side in SIDES
            for rule in self._rules[side]
            for one in self._decider.result(side, rule)
        ]

    def raises_no_error(self) -> Formula:
        pairs = ((side, rule) for side in SIDES for rule in self._rules[side])
        return all_of(*(any_of(*self._decider.result(*pair)) for pair in pairs))

    def _is_unenforced(self) -> Formula:
        decider = self._decider
        is_audited = [
            decider.has_profile(side, lambda one: one.enforcement == "audit") for side in SIDES
        ]
        is_let_in = negate(any_of(*map(decider.is_obstructed, SIDES)))
        applies = not ACTIONS[decider.action].is_by_user
        return all_of(applies, negate(is_audited[OLD]), is_audited[NEW], is_let_in, self.old.stops)

    def _is_less_masked(self, before: Sequence[Rule]) -> Formula:
        """The new revision masks a detector's matches only if it has the same pattern for it."""
        decider, found = self._decider, []
        for name in dict.fromkeys(name for rule in before for name in rule.masks):
            was, now = (decider.request.found(side).get(name, False) for side in SIDES)
            masking = [
                any_of(*(decider.result(side, one).true for one in own if name in one.masks))
                for side, own in enumerate((before, self._rules[NEW]))
            ]
            found.append(all_of(was, masking[OLD], negate(all_of(was is now, masking[NEW]))))
        return any_of(*found)

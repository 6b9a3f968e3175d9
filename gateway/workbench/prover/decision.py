"""The outcome of an unknown request under each revision, by the steps of policy/decide.py."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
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
from gateway.workbench.prover.entities import BUILT_INS
from gateway.workbench.prover.evaluator import Evaluator, Result
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    negate,
)
from gateway.workbench.prover.reads import PartialEvaluator
from gateway.workbench.prover.request import SIDES, UnknownRequest
from gateway.workbench.prover.solver import Solver
from gateway.workbench.prover.store import Entities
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
        self.solver, self.request, self.action = solver, request, action
        self._is_listing = is_listing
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
            PartialEvaluator(request, side, action, self.evaluators[side], edits.retyped)
            for side in SIDES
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
        passing = ((name, test(one)) for name, one in profiles)
        return any_of(*(all_of(same(sandbox.ids[PROFILE], name), one) for name, one in passing))

    def is_obstructed(self, side: int) -> Formula:
        """As `profile_obstacle` says."""
        resource = self.request.resource

        def lets_in(profile: Profile) -> Formula:
            if resource.kind == PRIMORDIAL:
                refused = [one for one in BUILT_INS if profile_obstacle(profile, "", one)]
                return negate(one_of(resource.id, refused))
            if SERVER not in resource.ids or profile.servers is None:
                return True
            return one_of(resource.ids[SERVER], profile.servers)

        return self.action != "register" and negate(self.has_profile(side, lets_in))

    def _result(self, side: int, rule: Rule) -> Result:
        self.solver.check_time()
        return self.evaluators[side].result(rule.condition)

    def _effects(self, side: int, rule: Rule) -> Effects:
        if self._is_listing:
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

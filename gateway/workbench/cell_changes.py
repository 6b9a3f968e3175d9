"""Lists whose access to which known items a change alters.

The rules that changed are tried alone first, so most pairs of a caller and an item cost next to
nothing. Callers that no rule can tell apart are judged once.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import islice

from gateway.gate.views import action_on
from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Profile
from gateway.policy.engine.partial import ResidualRule
from gateway.policy.kinds import KINDS
from gateway.policy.vocabulary import RECEIVE_RESULT, Entity
from gateway.registry.catalog import Item
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox, obstacle
from gateway.workbench.cells import Cell, cell_of, for_any_sandbox
from gateway.workbench.edits import Direction, Edit, Edits, inputs_of
from gateway.workbench.inventory import Inventory, is_built_in, items_of, profile_obstacle
from gateway.workbench.matrix import Grid
from gateway.workbench.normalized import Meaning, NormalizedRevision
from gateway.workbench.signatures import Signatures

MAX_CELLS = 10_000
# Each of the three lists below stops after so much work, counted in rules that are evaluated.
_MAX_WORK = 100_000
_WORK_OF_A_CELL = 60

_Evaluated = tuple[Cell, list[ResidualRule]]


@dataclass(frozen=True)
class CellChange:
    """A change in one principal's access to one item."""

    direction: Direction
    who: str  # Such as "profile default", "sandbox dev", "user ann" or "team ops".
    action: str
    item: str
    before: Cell
    after: Cell


@dataclass(frozen=True, eq=False)
class _Target:
    """An action on a known item."""

    action: str
    label: str
    entity: Entity
    server: str
    tool: Item | None = None


class _OutOfWork(Exception):
    """A list has cost too much."""


def can_use(sandbox: Sandbox, server: Server) -> bool:
    """Whatever the policy says."""
    is_attachable = sandbox.mode == "dynamic" or server.name in sandbox.servers
    return is_attachable and not obstacle(sandbox, Profile(), server)


class CellChanges:
    """Finds the rows for profiles, then for sandboxes, users and teams, then for `register`."""

    def __init__(self, edits: Edits, in_doubt: Sequence[Edit], inventory: Inventory) -> None:
        """`in_doubt` are the edits that are not proved not to widen."""
        self._edits, self._inventory = edits, inventory
        self._revisions = edits.old, edits.new
        rules = [
            [rule for rule in (*own, *edits.affected) if not rule.tracker]
            for own in (edits.removed, edits.added)
        ]
        self._changed = [
            one.with_rules(own) for one, own in zip(self._revisions, rules, strict=True)
        ]
        self._profiles = {
            one.entity.id for one in edits.to_profiles if one.entity and not one.alters
        }
        self._doubted_profiles = {
            one.entity.id for one in edits.to_profiles if one.entity and one in in_doubt
        }
        suspects = {
            rule
            for edit in {one.alters or one: one for one in in_doubt}.values()
            for rule in edits.rules_of(edit)
        }
        self._doubted = {
            meaning
            for one in self._revisions
            for rule, meaning in one.meanings.items()
            if rule in suspects
        }
        self._varied: set[tuple[str, str]] = set()  # Profiles and tools, where the sandbox matters.
        self._registrations = [
            _Target("register", name, one.entity, "") for name, one in inventory.servers.items()
        ]
        self._work = 0
        self._targets_of = cache(self._targets_for)

    def find(self) -> tuple[list[CellChange], bool]:
        """The rows, and whether there may be more."""
        rows: list[CellChange] = []
        is_cut = False
        for changes in (self._of_profiles(), self._of_sandboxes(), self._of_registration()):
            self._work = 0
            try:
                rows.extend(islice(filter(None, changes), MAX_CELLS + 1 - len(rows)))
            except _OutOfWork:  # The rows before it are kept.
                is_cut = True
        return rows[:MAX_CELLS], is_cut or len(rows) > MAX_CELLS

    def _of_profiles(self) -> Iterator[CellChange | None]:
        old, new = (one.policy.profiles for one in self._revisions)
        for name, profile in (old | new).items():
            who, principal = f"profile {name}", vocabulary.sandbox("", name, profile.mode)
            for target in self._targets_of(name):
                if (tool := target.tool) is None:
                    yield self._compare(who, principal, target)
                    continue
                before, after = (grid.at(name, tool) for grid in self._grids)
                yield self._change(who, name, target, before, after)
                if after[0].verdict != "denied" and (before[0].results or after[0].results):
                    residuals = (grid.on_results(name, tool) for grid in self._grids)
                    on_results = ((cell_of(one, RECEIVE_RESULT), one) for one in residuals)
                    yield self._change(
                        who, name, replace(target, action=RECEIVE_RESULT), *on_results
                    )
                if "sandbox" in before[0].depends_on + after[0].depends_on:
                    self._varied.add((name, target.label))

    def _of_sandboxes(self) -> Iterator[CellChange]:
        servers, compare = self._inventory.servers, cache(self._compare)
        named = [
            (f"user {one}", vocabulary.sandbox("", user=one))
            for one in self._named(vocabulary.USER)
        ]
        named += [
            (f"team {one}", vocabulary.sandbox("", teams=[one]))
            for one in self._named(vocabulary.TEAM)
        ]
        callers = [
            (f"sandbox {name}", one.entity) for name, one in self._inventory.sandboxes.items()
        ] + named

        def differs(principal: Entity, change: CellChange, target: _Target) -> bool:
            own = dict(principal.attributes)
            plain = compare("", vocabulary.sandbox("", own["profile"], own["mode"]), target)
            return (own["profile"], target.label) in self._varied or replace(
                change, who=""
            ) != plain

        for principal, target, change in self._of_callers(
            callers, lambda one: self._targets_of(dict(one.attributes)["profile"])
        ):
            sandbox, server = (
                self._inventory.sandboxes.get(principal.uid.id),
                servers.get(target.server),
            )
            if (not sandbox or not server or can_use(sandbox, server)) and differs(
                principal, change, target
            ):
                yield change

    def _of_registration(self) -> Iterator[CellChange]:
        if not any(
            "register" in rule.actions for one in self._changed for rule in one.policy.rules
        ):
            return
        users = [("other users", vocabulary.user(""))]
        users += [(f"user {one}", vocabulary.user(one)) for one in self._named(vocabulary.USER)]
        users += [
            (f"team {one}", vocabulary.user("", [one])) for one in self._named(vocabulary.TEAM)
        ]
        yield from (
            change for _, _, change in self._of_callers(users, lambda _: self._registrations)
        )

    def _of_callers(
        self, callers: Iterable[tuple[str, Entity]], targets_of: Callable[[Entity], list[_Target]]
    ) -> Iterator[tuple[Entity, _Target, CellChange]]:
        by_changed = self._by_changed("principal")
        touched: dict[Hashable, list[_Target]] = {}
        judged: dict[tuple[Hashable, str, str], CellChange | None] = {}
        for who, principal in callers:
            if not (targets := targets_of(principal)):
                continue
            if (key := by_changed.of(principal)) not in touched:
                touched[key] = self._those(targets, partial(self._is_touched, principal))
            signature = self._signatures.of(principal) if touched[key] else None
            for target in touched[key]:
                self._spend(1)
                if (cell := (signature, target.action, target.label)) not in judged:
                    judged[cell] = self._compare("", principal, target)
                if change := judged[cell]:
                    yield principal, target, replace(change, who=who)

    @cached_property
    def _signatures(self) -> Signatures:
        return Signatures(
            self._revisions, (*self._edits.removed, *self._edits.new.policy.rules), "principal"
        )

    @cached_property
    def _grids(self) -> list[Grid]:
        return [Grid(one.policy, self._inventory) for one in self._revisions]

    @cached_property
    def _targets(self) -> list[_Target]:
        tools = self._inventory.tools.items()
        found = [
            _Target(action_on("tools", one), label, one.entity, one.server, one)
            for label, one in tools
        ]
        for name, server in self._inventory.servers.items():
            for kind in ("prompts", "resources"):
                items = items_of(server, kind).values()
                found += (
                    _Target(action_on(kind, one), f"{name}/{one.name}", one.entity, name)
                    for one in items
                )
            found += (
                _Target(action, name, server.entity, name) for action in ("sample", "listRoots")
            )
        return found

    def _targets_for(self, profile: str) -> list[_Target]:
        """Those on which the change can bear, for some sandbox of the profile."""
        if profile in self._profiles:
            return self._targets
        principal = vocabulary.sandbox("", profile)
        policies = [for_any_sandbox(one.policy) for one in self._changed if one.policy.rules]

        def can_apply(target: _Target) -> bool:
            actions = (
                (target.action, RECEIVE_RESULT)
                if target.action == "invokeTool"
                else (target.action,)
            )
            return any(
                one.residual_rules(principal, action, target.entity)
                for one in policies
                for action in actions
            )

        return self._those(self._targets, can_apply) if policies else []

    def _those(self, targets: list[_Target], test: Callable[[_Target], bool]) -> list[_Target]:
        """Filters by a test of the changed rules, which is run once for items that are alike."""
        results: dict[int, bool] = {}
        for target in targets:
            if (group := self._groups[target]) not in results:
                results[group] = test(target)
        self._spend(len(targets) // 100)
        return [one for one in targets if results[self._groups[one]]]

    @cached_property
    def _groups(self) -> dict[_Target, int]:
        signatures, numbers = self._by_changed("resource"), dict[Hashable, int]()
        keys = {
            one: (one.action, signatures.of(one.entity))
            for one in self._targets + self._registrations
        }
        return {target: numbers.setdefault(key, len(numbers)) for target, key in keys.items()}

    def _by_changed(self, variable: str) -> Signatures:
        return Signatures(
            self._revisions, (rule for one in self._changed for rule in one.policy.rules), variable
        )

    def _is_touched(self, principal: Entity, target: _Target) -> bool:
        if dict(principal.attributes).get("profile") in self._profiles:
            return True
        self._spend(_WORK_OF_A_CELL // 2)
        before, after = (
            one.policy.residual_rules(principal, target.action, target.entity)
            for one in self._changed
        )
        return bool(self._differing(target, before, after))

    def _named(self, kind: str) -> list[str]:
        return sorted(
            set().union(*(one.policy.entities.ids_named(kind) for one in self._revisions))
        )

    def _compare(self, who: str, principal: Entity, target: _Target) -> CellChange | None:
        name = dict(principal.attributes).get("profile", "")
        built_in = target.label if target.tool and is_built_in(target.tool) else ""

        def evaluated(revision: NormalizedRevision) -> _Evaluated:
            profile = revision.policy.profiles.get(name)
            if name and (problem := profile_obstacle(profile, target.server, built_in)):
                return Cell("denied", note=problem), []
            residuals = revision.policy.residual_rules(principal, target.action, target.entity)
            return cell_of(residuals, target.action, profile), residuals

        return self._change(who, name, target, *map(evaluated, self._revisions))

    def _change(
        self, who: str, profile: str, target: _Target, before: _Evaluated, after: _Evaluated
    ) -> CellChange | None:
        self._spend(_WORK_OF_A_CELL + len(before[1]) + len(after[1]))
        was, now = before[0], after[0]
        direction: Direction = "does not widen"
        if was.loosest == was.strictest == now.loosest == now.strictest:
            return None
        differing = self._differing(target, before[1], after[1])
        if not differing and (was.loosest, was.strictest) == (now.loosest, now.strictest):
            return None
        if now.strictest < was.loosest:
            direction = "widens"
        elif now.loosest < was.strictest and (
            differing & self._doubted or profile in self._doubted_profiles
        ):
            direction = "may widen"
        return CellChange(direction, who, target.action, target.label, was, now)

    def _differing(
        self, target: _Target, before: list[ResidualRule], after: list[ResidualRule]
    ) -> set[Meaning]:
        """The rules whose results here can differ between the revisions."""
        edits = self._edits
        old, new = (
            {(self._meanings[one.rule.text, one.rule.profile], one.results) for one in own}
            for own in (before, after)
        )
        found = {meaning for meaning, _ in old ^ new}
        if altered := edits.altered:
            if set(edits.old.policy.declared(target.entity)) == set(
                edits.new.policy.declared(target.entity)
            ):
                altered = altered - {("context", kind) for kind in KINDS}
            for one in (
                one
                for one in after
                if self._meanings[one.rule.text, one.rule.profile] in self._affected
            ):
                if any(not altered.isdisjoint(inputs_of(part)) for part in one.unknown_parts):
                    found.add(self._meanings[one.rule.text, one.rule.profile])
        return found

    @cached_property
    def _meanings(self) -> dict[tuple[str, str | None], Meaning]:
        """By a rule's text and profile, since the matrix works on copies of rules."""
        return {
            (rule.text, rule.profile): meaning
            for one in self._revisions
            for rule, meaning in one.meanings.items()
        }

    @cached_property
    def _affected(self) -> set[Meaning]:
        return self._edits.new.meanings_of(self._edits.affected)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _OutOfWork

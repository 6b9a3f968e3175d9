"""Lists whose access to which known items a change alters.

The rules that changed are tried alone first, so most pairs of a caller and an item cost next to
nothing. Callers that no rule can tell apart are judged once.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, islice
from typing import NamedTuple

from gateway.gate.views import action_on
from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Profile
from gateway.policy.engine.partial import ResidualRule
from gateway.policy.vocabulary import RECEIVE_RESULT, TEAM, USER, Entity
from gateway.registry.catalog import Item
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox, obstacle
from gateway.workbench.cells import Cell, cell_of
from gateway.workbench.changed_rules import ChangedRules
from gateway.workbench.edits import Direction, Edit, Edits
from gateway.workbench.inventory import Inventory, is_built_in, items_of, profile_obstacle
from gateway.workbench.matrix import Grid
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.signatures import Signatures

MAX_CELLS = 10_000
# Each of the three lists stops after so much work, which is roughly counted in rules evaluated.
_MAX_WORK = 100_000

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


class _Caller(NamedTuple):
    """A principal, with the items that it may be asked about."""

    who: str
    entity: Entity
    targets: list[_Target]
    sandbox: Sandbox | None = None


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
        self._revisions, self._inventory = (edits.old, edits.new), inventory
        self._rules = [*edits.removed, *edits.new.policy.rules]
        self._changed = ChangedRules(edits, in_doubt)
        edited = [
            (one.entity.id, one) for one in edits.to_profiles if one.entity and not one.alters
        ]
        self._edited_profiles = {name for name, _ in edited}
        self._profiles_in_doubt = {name for name, edit in edited if edit in in_doubt}
        self._varied: set[tuple[str, str]] = set()  # Profiles and tools, where the sandbox matters.
        self._work, self._work_of_a_cell = 0, 5 + len(self._rules) // 100
        self._targets_of = cache(self._targets_for)
        self._signature_of = cache(lambda target: self._changed.resources.of(target.entity))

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
        def caller(who: str, entity: Entity, sandbox: Sandbox | None = None) -> _Caller:
            return _Caller(who, entity, self._targets_of(_profile_of(entity)), sandbox)

        sandboxes, compare = self._inventory.sandboxes.items(), cache(self._compare)
        callers = chain(
            (caller(f"sandbox {name}", one.entity, one) for name, one in sandboxes),
            (caller(f"user {one}", vocabulary.sandbox("", user=one)) for one in self._named(USER)),
            (
                caller(f"team {one}", vocabulary.sandbox("", teams=[one]))
                for one in self._named(TEAM)
            ),
        )
        for (who, entity, _, sandbox), target, change in self._of_callers(callers):
            server, profile = self._inventory.servers.get(target.server), _profile_of(entity)
            if sandbox and server and not can_use(sandbox, server):
                continue
            # The profile's row stands for those that fare as its plainest sandbox does.
            plain = vocabulary.sandbox("", profile, dict(entity.attributes)["mode"])
            if (profile, target.label) in self._varied or change != compare("", plain, target):
                yield replace(change, who=who)

    def _of_registration(self) -> Iterator[CellChange]:
        servers = self._inventory.servers.items() if "register" in self._changed.actions else ()
        if not (targets := [_Target("register", name, one.entity, "") for name, one in servers]):
            return
        callers = chain(
            [_Caller("other users", vocabulary.user(""), targets)],
            (_Caller(f"user {one}", vocabulary.user(one), targets) for one in self._named(USER)),
            (
                _Caller(f"team {one}", vocabulary.user("", [one]), targets)
                for one in self._named(TEAM)
            ),
        )
        yield from (replace(change, who=one.who) for one, _, change in self._of_callers(callers))

    def _of_callers(
        self, callers: Iterable[_Caller]
    ) -> Iterator[tuple[_Caller, _Target, CellChange]]:
        touched: dict[Hashable, list[_Target]] = {}
        judged: dict[tuple[Hashable, _Target], CellChange | None] = {}
        for caller in (one for one in callers if one.targets):
            principal = caller.entity
            if (key := self._changed.principals.of(principal)) not in touched:
                touched[key] = self._those(
                    caller.targets,
                    _profile_of(principal),
                    partial(self._changed.matter_to, principal),
                )
            signature = self._signatures.of(principal) if touched[key] else None
            for target in touched[key]:
                self._spend(1)
                if (signature, target) not in judged:
                    judged[signature, target] = self._compare("", principal, target)
                if change := judged[signature, target]:
                    yield caller, target, change

    @cached_property
    def _signatures(self) -> Signatures:
        return Signatures(self._revisions, self._rules, "principal")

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
        return self._those(self._targets, profile, partial(self._changed.can_apply, profile))

    def _those(
        self, targets: list[_Target], profile: str, test: Callable[[str, Entity], bool]
    ) -> list[_Target]:
        """Filters by a test of the changed rules, which is run once for items that are alike."""
        if profile in self._edited_profiles:
            return targets
        results: dict[Hashable, bool] = {}
        keys = [(one.action, self._signature_of(one)) for one in targets]
        for key, target in zip(keys, targets, strict=True):
            if key not in results:
                results[key] = test(target.action, target.entity)
        self._spend(len(results) + len(targets) // 20)
        return [one for key, one in zip(keys, targets, strict=True) if results[key]]

    def _named(self, kind: str) -> list[str]:
        old, new = (one.policy.entities.ids_named(kind) for one in self._revisions)
        return sorted(old | new)

    def _compare(self, who: str, principal: Entity, target: _Target) -> CellChange | None:
        name = _profile_of(principal)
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
        (was, old_rules), (now, new_rules) = before, after
        self._spend(self._work_of_a_cell + len(old_rules) + len(new_rules))
        if was.loosest == was.strictest == now.loosest == now.strictest:
            return None
        differing = self._changed.differing(target.entity, old_rules, new_rules)
        if not differing and (was.loosest, was.strictest) == (now.loosest, now.strictest):
            return None
        is_in_doubt = differing & self._changed.in_doubt or profile in self._profiles_in_doubt
        direction: Direction = "does not widen"
        if now.strictest < was.loosest:
            direction = "widens"
        elif now.loosest < was.strictest and is_in_doubt:
            direction = "may widen"
        return CellChange(direction, who, target.action, target.label, was, now)

    def _spend(self, work: int) -> None:
        self._work += work
        if self._work > _MAX_WORK:
            raise _OutOfWork


def _profile_of(principal: Entity) -> str:
    """Empty for a user."""
    return str(dict(principal.attributes).get("profile", ""))

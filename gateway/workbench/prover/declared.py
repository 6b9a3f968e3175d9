"""The items of one kind that each revision sees in a call, by its entities/arguments.yaml."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gateway.policy.compile.declarations import Declaration, kind_of
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import SERVER
from gateway.workbench.prover.entities import UnknownEntity
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    implies,
    negate,
)
from gateway.workbench.prover.items import ITEMS, Item
from gateway.workbench.prover.solver import Model, Solver
from gateway.workbench.prover.texts import like, same
from gateway.workbench.prover.values import Value, either, exists


class Source(NamedTuple):
    """A declared argument."""

    name: str
    written_as: str
    option: str | None  # Its entry's `base` or `dialect`. Without one it takes the other entries'.


_Sources = dict[Source, Formula]  # When each is declared for the tool.


class DeclaredItems:
    """A call is judged once for each item. Of all those, one for each revision is enough here.

    The old revision's is the item that it judges most strictly. If both declare its argument alike,
    the new revision sees the same item. Otherwise it sees any item of its own, or none.
    """

    def __init__(
        self,
        solver: Solver,
        kind: str,
        tool: UnknownEntity,
        policies: Sequence[Policy],
    ) -> None:
        self._solver, self._kind, self._tool = solver, kind, tool
        old, new = (self._sources(one.declarations) for one in policies)
        self.is_declared = any_of(*old.values()), any_of(*new.values())
        options = [self._options(one.declarations) for one in policies]
        self.bases = list(options[1]) if kind == "path" else []
        inherits_alike = all_of(
            *(same(*(one.get(name, False) for one in options)) for name in options[0] | options[1])
        )
        kept = {
            one: all_of(old[one], new[one], bool(one.option) or inherits_alike)
            for one in old
            if one in new
        }
        self.lost, gained = (
            {one: all_of(when, negate(kept.get(one, False))) for one, when in own.items()}
            for own in (old, new)
        )
        if policies[0].declarations == policies[1].declarations:
            self.lost, gained = {}, {}
        self._sources_by_side = old, new
        self._items = [(self._item(one), one) for one in (self.lost, kept, gained)]
        only_old, both, only_new = (item for item, _ in self._items)
        self.values: tuple[Value, Value] = _first_of(only_old, both), _first_of(both, only_new)
        if both and only_new:
            solver.assume(negate(all_of(both.is_present, only_new.is_present)))

    def arguments(self, model: Model) -> Iterator[tuple[str, Any]]:
        """The name and the value of each argument that gives an item."""
        for item, sources in self._items:
            if item and model[item.is_present]:
                name, value = model[item.argument], item.written(model)
                is_argv = all(
                    one.written_as == "argv"
                    for one, when in sources.items()
                    if one.name == name and model[when]
                )
                yield name, shlex.split(value) if is_argv else value

    def names(self, side: int) -> dict[str, Formula]:
        """When each argument is declared."""
        own = self._sources_by_side[side]
        return {
            name: any_of(*(when for one, when in own.items() if one.name == name))
            for name in dict.fromkeys(one.name for one in own)
        }

    def no_longer_read(self, model: Model) -> list[str]:
        """The arguments that only the old revision declares, or else all that it does."""
        names = [
            [one.name for one, when in own.items() if model[when]]
            for own in (self.lost, self._sources_by_side[0])
        ]
        return names[0] or names[1]

    def _item(self, sources: _Sources) -> Item | None:
        if not sources:
            return None
        item = ITEMS[self._kind](self._solver, self._kind)
        origins = (all_of(when, same(item.argument, one.name)) for one, when in sources.items())
        self._solver.add(implies(item.is_present, any_of(*origins)))
        return item

    def come_from(self, name: str, argument: Value) -> Formula:
        """That the items agree with this key of `context.args`, as they do in a real call."""
        items = [item for item, _ in self._items if item]
        if (
            is_declared := any_of(*(self.names(side).get(name, False) for side in (0, 1)))
        ) is False:
            return True
        is_from = [all_of(item.is_present, same(item.argument, name)) for item in items]
        agree = (
            implies(one, item.is_given_by(argument))
            for item, one in zip(items, is_from, strict=True)
        )
        return all_of(implies(is_declared, same(exists(argument), any_of(*is_from))), *agree)

    def _sources(self, declarations: list[Declaration]) -> _Sources:
        found = defaultdict(list)
        for entry in declarations:
            for key, names in entry.arguments.items():
                for name in names if kind_of(key) == self._kind else ():
                    found[Source(name, key, self._option(entry))].append(self._covers(entry))
        return {source: any_of(*entries) for source, entries in found.items()}

    def _options(self, declarations: list[Declaration]) -> dict[str, Formula]:
        found = defaultdict(list)
        for entry in declarations:
            if option := self._option(entry):
                found[option].append(self._covers(entry))
        return {option: any_of(*entries) for option, entries in found.items()}

    def _option(self, entry: Declaration) -> str | None:
        return {"path": entry.base, "sql": entry.dialect}.get(self._kind)

    def _covers(self, entry: Declaration) -> Formula:
        server, _, tool = entry.pattern.partition("/")
        return all_of(
            like(self._tool.ids[SERVER], server.split("*")),
            like(self._tool.id, (tool or "*").split("*")),
        )


def _first_of(one: Item | None, other: Item | None) -> Value:
    otherwise = other.value if other else []
    return either(one.is_present, one.value, otherwise) if one else otherwise


def are_nested(name: str, other: str) -> bool:
    return name.startswith(f"{other}.") or other.startswith(f"{name}.")


def has_nested_names(declarations: list[Declaration]) -> bool:
    names = {name for entry in declarations for own in entry.arguments.values() for name in own}
    return any(are_nested(one, other) for one in names if "." in one for other in names)

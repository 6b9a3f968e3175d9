"""When a revision stops refusing a call, or judging a reading, because of what its rules read.

The gateway refuses a call whose argument is unusable, and judges one that is ambiguous in each
reading. It does both only for what the rules of that sandbox and tool read, and by the way in which
they use it. So a revision that stops reading something can allow more, though no permit has grown.
"""

import posixpath
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from gateway.policy.context.keys import ARGS
from gateway.policy.kinds import KINDS
from gateway.policy.vocabulary import TOOL
from gateway.protocol import Json, as_object
from gateway.workbench.calls import Call
from gateway.workbench.prover.declared import are_nested
from gateway.workbench.prover.formulas import (
    Formula,
    all_of,
    any_of,
    negate,
)
from gateway.workbench.prover.items import ITEMS
from gateway.workbench.prover.reads import ELEMENT, KEY, TRACKER, TYPES, Read
from gateway.workbench.prover.request import NEW, OLD, UnknownRequest, merged, nested
from gateway.workbench.prover.solver import Model
from gateway.workbench.prover.values import Value, at_path, exists, is_a

_TOO_LARGE = 1e30


class Lapses:
    """When the old revision refuses a call, or judges a reading of it, and the new one does not."""

    def __init__(
        self,
        request: UnknownRequest,
        action: str,
        old: dict[Read, Formula],
        new: dict[Read, Formula],
    ) -> None:
        """`old` and `new` say when each revision makes each read."""
        self._request, self._action = request, action
        self.when: dict[Read, Formula] = {}
        for read, is_read in old.items():
            is_dropped = negate(new.get(read, False))
            if read.root in KINDS and read.use == KEY and request.resource.kind == TOOL:
                lost = request.items(read.root).lost.values()
                is_dropped = any_of(is_dropped, *lost, *self._reshaped(read.root, old, new))
            self.when[read] = all_of(is_read, is_dropped, self._matters(read))
        # Where a schema gives no type, a value must have one of those that it is compared with.
        for read in (one for one in new if one.is_typed):
            others = (when for one, when in old.items() if one[:2] == read[:2] and one.is_typed)
            is_gained = all_of(new[read], negate(old.get(read, False)), any_of(*others))
            is_given = exists(self._value(read)) if ELEMENT in read.path else self._has_type(read)
            self.when[read] = any_of(self.when.get(read, False), all_of(is_gained, is_given))

    def _reshaped(
        self, kind: str, old: dict[Read, Formula], new: dict[Read, Formula]
    ) -> Iterator[Formula]:
        """To read `files.path` besides `files` lets that be an object, and the reverse."""
        names = self._request.items(kind).names(OLD)
        for read in (one for one in new if one.root in KINDS and one.use == KEY):
            before, after = map(self._request.items(read.root).names, (OLD, NEW))
            for name, other in (pair for pair in product(names, after) if are_nested(*pair)):
                was_read = all_of(old.get(read, False), before.get(other, False))
                yield all_of(names[name], new[read], after[other], negate(was_read))

    def _matters(self, read: Read) -> Formula:
        """What the new revision sees of a call that this read has a bearing on."""
        # A key can have a default, and so be judged, even in an object that the call leaves out.
        if read.root == TRACKER or (read.use == KEY and ELEMENT not in read.path):
            return True
        if ELEMENT in read.path:
            return is_a("Set", self._value(read))
        is_given = exists(
            self._value(read._replace(root=read.root if read.root == "item" else ARGS))
        )
        return all_of(is_given, negate(read.is_typed and self._has_type(read)))

    def _has_type(self, read: Read) -> Formula:
        return any_of(*(is_a(one, self._value(read)) for one in TYPES[str(read.use)]))

    def _value(self, read: Read) -> Value:
        """For the element of a list, the list."""
        return at_path(self._request.context(NEW, self._action, read.root), read.keys)

    def spoiled(self, model: Model, call: Call) -> Iterator[Call]:
        """The call, each time with an argument that only the old revision is likely to refuse."""
        lapsed = [read for read, when in self.when.items() if model[when]]
        lapsed.sort(key=lambda one: (one.use == KEY and one.root == ARGS, repr(one)))
        for read in lapsed:
            for path, value in self._unusable(model, read, call.arguments):
                yield replace(call, arguments=merged(call.arguments, nested(path, value)))
        for read in (one for one in lapsed if one.root == ARGS and len(one.keys) > 1):
            steps = [step for key in read.keys for step in ("properties", key)]
            yield replace(call, input_schema=nested(steps, {"default": _TOO_LARGE}))

    def _unusable(
        self, model: Model, read: Read, arguments: Json
    ) -> Iterator[tuple[list[str], Any]]:
        path = read.keys
        if read.root == TRACKER:
            yield path[0].split("."), -1 if read.use == "number" else {"key": "value"}
        elif read.root in KINDS:
            items = self._request.items(read.root)
            for name in items.no_longer_read(model):
                yield name.split("."), ITEMS[read.root].unusable
                yield name.split("."), {"key": "value"}
                paths = [value for _, value in items.arguments(model)] or items.bases
                yield from (
                    (name.split("."), posixpath.relpath(paths[0], base)) for base in items.bases
                )
        elif ELEMENT in read.path:
            given: Any = arguments
            for key in path:
                given = as_object(given).get(key)
            yield from ((path, [*given, one]) for one in ("text", 1) if isinstance(given, list))
        elif read.use == KEY:
            yield [*path[:-1], path[-1].swapcase()], 1
        else:
            yield path or ["number"], _TOO_LARGE

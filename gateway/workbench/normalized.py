"""A revision as the workbench compares it: rules by their meaning, and the declared entities."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import groupby

from msgspec import structs

from gateway.policy import expressions
from gateway.policy.compile.revision import files_in_role
from gateway.policy.compile.rules import Rule
from gateway.policy.context.accessed import reads_found
from gateway.policy.context.keys import FOUND_PATH
from gateway.policy.engine.entities import uid_of
from gateway.policy.engine.policy import Policy
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import Uid
from gateway.protocol import Json, canonical

CACHE_SIZE = 2048  # Entries in each cache. This bounds a replay's memory.
_MEMBERSHIP = ("contains", "containsAny", "containsAll")


class Level(IntEnum):
    """How restrictive a rule or an outcome is."""

    ALLOW = 0
    APPROVAL = 1
    MASK = 1  # No action has both.
    OPERATOR = 2
    DENY = 3


Meaning = tuple[Level, frozenset[str], bytes, str, str | None]


def level_of(rule: Rule) -> Level:
    """What a match of the rule leads to. An error in a forbid denies, whatever its level."""
    if rule.denies:
        return Level.DENY
    if rule.approval is None:
        return Level.MASK if rule.masks else Level.ALLOW
    return Level.OPERATOR if rule.operator_only else Level.APPROVAL


def conjuncts(rule: Rule) -> list[Expression]:
    return [one for one in expressions.operands("&&", rule.condition) if one != expressions.TRUE]


def may_notice(condition: Expression, detector: str) -> bool:
    """False if it does not read `found`, or only asks it for other detectors by name."""
    nodes, others = list(expressions.walk(condition)), 0
    for test in (node[key] for node in nodes for key in node.keys() & _MEMBERSHIP):
        names = [one.get("Value") for one in test["right"].get("Set", [test["right"]])]
        if expressions.path_of(test["left"]) == FOUND_PATH:
            others += None not in names and detector not in names
    return sum(expressions.path_of(node) == FOUND_PATH for node in nodes) > others


def detectors_read(policy: Policy, conditions: Iterable[Expression]) -> list[tuple[str, str]]:
    """The name and pattern of each of the policy's own detectors that these may notice."""
    own = policy.scanner.own
    reading = [one for one in conditions if reads_found(one)] if own else []
    noticed = (one for one in own if any(may_notice(test, one.detector) for test in reading))
    return sorted((one.detector, one.regex) for one in noticed)


def copy_of(policy: Policy, change: Callable[[Expression], Expression] | None = None) -> Policy:
    """A copy with its own caches, so that a long analysis evicts nothing that live calls need."""
    rules = [
        structs.replace(rule, condition=change(rule.condition)) if change else rule
        for rule in policy.rules
    ]
    return policy.with_rules(rules, CACHE_SIZE)


@lru_cache(1)  # Two revisions mostly have the same files.
def _entities_in(texts: tuple[str, ...]) -> dict[Uid, Json]:
    declared = (one for text in texts for one in json.loads(text.strip() or "[]"))
    return {
        uid_of(one["uid"]): {
            "attrs": one.get("attrs", {}),
            "tags": one.get("tags", {}),
            "parents": sorted(set(map(uid_of, one.get("parents", ())))),
        }
        for one in declared
    }


class NormalizedRevision:
    """A revision in a form that can be compared, ignoring layout, order and ids."""

    def __init__(self, policy: Policy, files: Mapping[str, str]) -> None:
        """`files` are the checked and normalized files that `policy` was compiled from."""
        self.policy = copy_of(policy)
        self.entity_files = tuple(files_in_role(files, "entities").values())

    @cached_property
    def entities(self) -> dict[Uid, Json]:
        return _entities_in(self.entity_files)

    @cached_property
    def meanings(self) -> dict[Rule, Meaning]:
        """Each rule without its id, location, layout, comments and messages."""
        return {
            rule: (
                level_of(rule),
                rule.actions,
                canonical(conjuncts(rule)),
                rule.effect,
                rule.tracker.name if rule.tracker else None,
            )
            for rule in self.policy.rules
        }

    def members(self, group: Uid) -> dict[str, list[str]]:
        """The ids of the group itself and of each declared entity that is `in` it, by type."""
        found, pending = {group}, [group]
        while pending:
            new = self._children.get(pending.pop(), set()) - found
            found |= new
            pending += new
        return {
            kind: [uid.id for uid in own]
            for kind, own in groupby(sorted(found), lambda uid: uid.type)
        }

    @cached_property
    def _children(self) -> dict[Uid, set[Uid]]:
        found: dict[Uid, set[Uid]] = defaultdict(set)
        for uid, entity in self.entities.items():
            for parent in entity["parents"]:
                found[parent].add(uid)
        return found

    def meanings_of(self, rules: Sequence[Rule]) -> set[Meaning]:
        return {self.meanings[rule] for rule in rules}

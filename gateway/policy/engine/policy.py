"""A compiled revision, and its slices: the rules that can apply to a principal and a resource."""

from collections import OrderedDict
from collections.abc import Sequence
from functools import cache, cached_property, lru_cache, partial
from typing import Any, TypeVar

import cedarpy

from gateway.policy import expressions
from gateway.policy.compile.declarations import DeclaredArgument, declared_for
from gateway.policy.compile.revision import Compiled
from gateway.policy.compile.rules import Rule
from gateway.policy.content.scanner import Scanner
from gateway.policy.context import accessed
from gateway.policy.context.comparisons import Comparisons
from gateway.policy.context.items import ItemReader
from gateway.policy.context.keys import (
    COMPUTED_KEYS,
    FOUND,
    KEYS,
    PAST,
    REQUEST_TIME,
    as_written,
    keys_of,
)
from gateway.policy.context.known_strings import KnownStrings
from gateway.policy.decision import Decision
from gateway.policy.engine.entities import EntityStore
from gateway.policy.engine.evaluation import Evaluation, evaluate_all
from gateway.policy.engine.index import ALWAYS, Fact, RuleIndex
from gateway.policy.engine.partial import ERROR, FALSE, TRUE, ResidualRule, RuleGroup, Unknowns
from gateway.policy.expressions import CONTEXT
from gateway.policy.trackers import usage
from gateway.policy.trackers.tally import FIGURES
from gateway.policy.trackers.values import ValueReader
from gateway.policy.vocabulary import (
    ACTION,
    ACTIONS,
    CREATE_SANDBOX,
    RECEIVE_RESULT,
    TOOL,
    TRACK_RESULT,
    Entity,
)
from gateway.protocol import Json, decode

T = TypeVar("T")

_SLICE_CACHE_SIZE = 4096

_EVALUATION_CACHE_SIZE = 16
_MAX_CACHED_CONTEXT = 512  # Characters.


class Policy:
    """A compiled revision that is ready to decide requests. It caches its slices."""

    def __init__(
        self, revision: str, compiled: Compiled, cache_size: int = _SLICE_CACHE_SIZE
    ) -> None:
        self.revision = revision
        self._declared_entities = compiled.entities
        self.rules = compiled.rules
        self.profiles = compiled.profiles
        self.declarations = compiled.declarations
        self.issuers = compiled.issuers
        self.scanner = Scanner(compiled.detectors)
        self.issuer_versions = {entry.version for entry in self.issuers}
        self.trackers = {rule.tracker.name: rule.tracker for rule in self.rules if rule.tracker}
        self._own_keys = frozenset([PAST] if self.trackers else ())
        self._declared_for = lru_cache(cache_size)(partial(declared_for, self.declarations))
        self._literals = cache(lambda rule: expressions.entity_literals(rule.condition))
        self._positions = {rule: position for position, rule in enumerate(self.rules)}
        self._indexes: dict[tuple[str, str, bool], _ActionIndex] = {}
        self._cache_size = cache_size
        self._slices: OrderedDict[tuple[Entity, str, Entity], PolicySlice] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        """For child processes. It is pickled without its caches."""
        compiled = self._compiled(self.rules, self._declared_entities)
        return Policy, (self.revision, compiled, self._cache_size)

    @cached_property
    def entities(self) -> EntityStore:
        named = frozenset().union(*map(self._literals, self.rules))
        return EntityStore(self._declared_entities, named, self.profiles)

    @cached_property
    def figures_read(self) -> dict[str, set[str]]:
        """By tracker, the figures that any rule reads."""
        return usage.figures_read(rule.condition for rule in usage.readers(self.rules))

    @cached_property
    def track_rules(self) -> dict[str, list[Rule]]:
        """By tracker."""
        found: dict[str, list[Rule]] = {name: [] for name in self.trackers}
        for rule in self.rules:
            if rule.tracker:
                found[rule.tracker.name].append(rule)
        return found

    @cached_property
    def asking_rules(self) -> dict[str, list[Rule]]:
        """Those that ask for approval, by id. Rules on one line share theirs."""
        found: dict[str, list[Rule]] = {}
        for rule in self.rules:
            if rule.approval is not None:
                found.setdefault(rule.id, []).append(rule)
        return found

    @cached_property
    def value_readers(self) -> dict[str, ValueReader]:
        """Of each tracker that has a `@value`."""
        return {
            name: ValueReader(
                tracker.arguments, self.track_rules[name][0].id, self.figures_read.get(name, set())
            )
            for name, tracker in self.trackers.items()
            if tracker.arguments
        }

    @cached_property
    def judges_new_sandboxes(self) -> bool:
        return any(CREATE_SANDBOX in rule.actions for rule in self.rules)

    @cached_property
    def reads_found(self) -> bool:
        """False if no rule can. Most are ruled out by their text, which is quick."""
        return any(rule.masks or FOUND in rule.text or "\\" in rule.text for rule in self.rules)

    @cached_property
    def judges_results(self) -> bool:
        return bool(self._result_actions)

    @cached_property
    def _result_actions(self) -> list[str]:
        actions = (RECEIVE_RESULT, TRACK_RESULT)
        return [one for one in actions if any(one in rule.actions for rule in self.rules)]

    def result_slices(self, principal: Entity, resource: Entity) -> "list[PolicySlice]":
        """Those with a rule that can apply to what comes back. With none, it is only relayed."""
        slices = (self.select(principal, one, resource) for one in self._result_actions)
        return [one for one in slices if one.rules]

    def compares_values(self, tracker: str) -> bool:
        """Whether a rule needs a tracker's different values, and not only their sum."""
        return tracker in self.value_readers and self.value_readers[tracker].is_compared

    def with_rules(self, rules: list[Rule], cache_size: int = _SLICE_CACHE_SIZE) -> "Policy":
        """A copy with other rules, and caches of its own."""
        copy = Policy(self.revision, self._compiled(rules, []), cache_size)
        copy.entities, copy._declared_entities = self.entities, self._declared_entities
        return copy

    def declared(self, resource: Entity) -> tuple[DeclaredArgument, ...]:
        """What entities/arguments.yaml says of a tool's arguments."""
        if not (self.declarations and resource.server and resource.uid.type == TOOL):
            return ()
        return self._declared_for(resource.server.uid.id, resource.uid.id)

    def select(self, principal: Entity, action: str, resource: Entity) -> "PolicySlice":
        key = (principal, action, resource)
        try:  # An LRU cache, from which another thread may evict at any moment.
            self._slices.move_to_end(key)
            return self._slices[key]
        except KeyError:
            pass
        policy_slice = self._slices[key] = self._select(*key)
        if len(self._slices) > self._cache_size:
            self._slices.popitem(last=False)
        return policy_slice

    def forget(self, principal: Entity) -> None:
        """Drop the cached slices of a sandbox that was removed."""
        for key in list(self._slices):
            if key[0].uid == principal.uid:
                self._slices.pop(key, None)

    def residual_rules(
        self, principal: Entity, action: str, resource: Entity, *, any_uri: bool = False
    ) -> list[ResidualRule]:
        """The rules that can affect the outcome, for some arguments or time."""
        index = self._index(action, resource.uid.type, any_uri)
        facts = {
            ALWAYS,
            *index.rules.facts("principal", principal, self.entities.ancestors(principal)),
            *index.rules.facts("resource", resource, self.entities.ancestors(resource)),
        }
        kinds = frozenset(one.kind for one in self.declared(resource))
        kinds |= self._own_keys
        groups = [index.group(fact, kinds) for fact in facts if fact in index.rules.groups]
        if not groups:
            return []
        literals = [uid for group in groups for uid in group.literals]
        entities = self.entities.for_request(principal, resource, literals)
        request = cedar_request(principal, action, resource) | {"context": index.context}
        found = {
            residual.rule: residual
            for group in groups
            for residual in group.residual_rules(request, entities)
            if _affects_outcome(residual)
        }
        return [found[rule] for rule in sorted(found, key=self._positions.__getitem__)]

    def prepare(self) -> None:
        """Index the rules for calls now, so that the first call does not wait for it."""
        _ = self.entities
        for action in ("invokeTool", "listTools"):
            self._index(action, ACTIONS[action].resource_type, False).group(ALWAYS, self._own_keys)

    def _compiled(self, rules: list[Rule], entities: list[Json]) -> Compiled:
        declared = (self.declarations, self.issuers, list(self.scanner.own))
        return Compiled(rules, entities, self.profiles, [], *declared)

    def _select(self, principal: Entity, action: str, resource: Entity) -> "PolicySlice":
        residuals = self.residual_rules(principal, action, resource)
        literals = [uid for residual in residuals for uid in self._literals(residual.rule)]
        text = self.entities.json_for(principal, resource, literals)
        entities = cedarpy.Entities.from_json_str(text)
        request, known = cedar_request(principal, action, resource), None
        decoded = decode(text)  # As Cedar sees them: an attribute that is a tuple becomes a list.
        declared = self.declared(resource)
        if any(residual.unknown_parts for residual in residuals):
            known = KnownStrings([residual.rule.condition for residual in residuals], decoded)
        profile = self.profiles.get(dict(principal.attributes).get("profile", ""))
        operator_only = profile is not None and profile.approver == "operator"
        return PolicySlice(residuals, request, entities, declared, known, decoded, operator_only)

    def _index(self, action: str, resource_type: str, any_uri: bool) -> "_ActionIndex":
        key = (action, resource_type, any_uri)
        if key not in self._indexes:
            rules = [rule for rule in self.rules if action in rule.actions]
            self._indexes[key] = _ActionIndex(rules, *key)
        return self._indexes[key]


class PolicySlice:
    """The rules and entities needed to decide one principal's action on one resource."""

    def __init__(
        self,
        residuals: Sequence[ResidualRule],
        request: Json,
        entities: cedarpy.Entities,
        declared: Sequence[DeclaredArgument] = (),
        known_strings: KnownStrings | None = None,
        decoded_entities: Sequence[Json] = (),
        operator_only: bool = False,
    ) -> None:
        self.rules = [residual.rule for residual in residuals]
        self.request = request
        self.entities = entities
        self.accessed_paths = accessed.AccessedPaths()
        for residual in residuals:
            for part in residual.unknown_parts:
                accessed.collect(part, self.accessed_paths, residual.rule.id, decoded_entities)
        self.item_reader = ItemReader(declared, self.accessed_paths)
        self.known_strings = known_strings
        self.operator_only = operator_only  # The principal's profile has `approver: operator`.
        self.varies = any(residual.unknown_parts for residual in residuals)
        self.decision_cache: dict[tuple[int, ...], Decision] = {}  # By the rules that matched.
        self.fixed_decision: Decision | None = None  # Cached if it never varies.
        # Set once it is known that where nothing is found, it allows and counts nothing.
        self.ignores_clean = False
        self.allowed: dict[str, Decision] = {}  # By the `key` of a PreparedRequest.
        self._evaluations: dict[str, Evaluation] = {}  # By context.

    def evaluate(self, requests: list[Json]) -> list[Evaluation]:
        """Cedar's answer to each request, perhaps a cached one. Raises EvaluationFailed."""
        cache, found, new = self._evaluations, {}, {}
        for request in requests:
            if known := cache.get(context := request["context"]):
                found[context] = known
            else:
                new[context] = request
        if new:
            answers = evaluate_all(list(new.values()), self.policies, self.entities)
            for context, answer in zip(new, answers, strict=True):
                found[context] = answer
                _keep(cache, context, answer)
        return [found[one["context"]] for one in requests]

    def remember_allowed(self, key: str, decision: Decision) -> None:
        _keep(self.allowed, key, decision)

    @cached_property
    def comparisons(self) -> Comparisons:
        return Comparisons([rule.condition for rule in self.rules])

    @cached_property
    def reads_found(self) -> bool:
        return any(accessed.reads_found(rule.condition) for rule in self.rules)

    @cached_property
    def reads_only_found(self) -> bool:
        return self.accessed_paths.keys.keys() == {FOUND}

    @cached_property
    def computed_keys(self) -> tuple[str, ...]:
        """The context keys to compute for a call: those of its action that a rule may read."""
        names = (key.name for key in keys_of(self.request["action"]["id"]))
        return tuple(name for name in names if name in COMPUTED_KEYS and self._may_read(name))

    @cached_property
    def reads_time(self) -> bool:
        return self._may_read(REQUEST_TIME)

    @cached_property
    def figures_read(self) -> dict[str, set[str]]:
        """By tracker, the figures that a call's decision can read."""
        past = self.accessed_paths.keys.get(PAST) or accessed.AccessedPaths()
        return {
            name: FIGURES.keys() & map(as_written, read.keys) for name, read in past.keys.items()
        }

    @cached_property
    def figure_tests(self) -> tuple[accessed.AccessedPaths, cedarpy.PolicySet]:
        """All that the rules' tests of trackers read, and those tests."""
        leaves = (test for rule in self.rules for test in expressions.leaves(rule.condition))
        tests, paths = [test for test in leaves if any(usage.reads(test))], accessed.AccessedPaths()
        for test in tests:
            accessed.collect(test, paths, "")
        return paths, expressions.policy_set([("permit", test) for test in tests])

    @cached_property
    def policies(self) -> cedarpy.PolicySet:
        # Cedar names no permit once a forbid matches, so one that only asks is given as a permit.
        effects = ("forbid" if rule.denies else "permit" for rule in self.rules)
        conditions = (rule.condition for rule in self.rules)
        return expressions.policy_set(list(zip(effects, conditions, strict=True)))

    @cached_property
    def permit_tests(self) -> tuple[list[list[frozenset[str]]], cedarpy.PolicySet]:
        """The context keys that each test of each permit reads, and all those tests in order."""
        permits = (rule for rule in self.rules if rule.effect == "permit")
        tests = [expressions.operands("&&", rule.condition) for rule in permits]
        keys = [list(map(accessed.keys_read, own)) for own in tests]
        return keys, expressions.policy_set([("permit", test) for own in tests for test in own])

    def _may_read(self, name: str) -> bool:
        """False if every use of `context` in the rules picks another of its keys."""
        nodes = [node for rule in self.rules for node in expressions.walk(rule.condition)]
        steps = [body for node in nodes for key, body in node.items() if key in (".", "has")]
        others = KEYS.keys() - {name}
        of_others = [one for one in steps if one["left"] == CONTEXT and one["attr"] in others]
        return nodes.count(CONTEXT) > len(of_others)


def _keep(cache: dict[str, T], key: str, answer: T) -> None:
    if len(key) <= _MAX_CACHED_CONTEXT:
        if len(cache) >= _EVALUATION_CACHE_SIZE:
            cache.clear()
        cache[key] = answer


def cedar_request(principal: Entity, action: str, resource: Entity) -> Json:
    return {
        "principal": principal.uid.to_json(),
        "action": {"type": ACTION, "id": action},
        "resource": resource.uid.to_json(),
    }


class _ActionIndex:
    def __init__(self, rules: list[Rule], action: str, resource_type: str, any_uri: bool) -> None:
        kind = ACTIONS[action]
        if not kind.needs_permit:
            rules = [rule for rule in rules if rule.effect == "forbid"]
        types = {"principal": kind.principal_type, "resource": resource_type}
        self.rules = RuleIndex(rules, types, any_uri=any_uri)
        self._unknowns = partial(Unknowns.for_action, action, any_uri=any_uri)
        self._groups: dict[tuple[Fact, frozenset[str]], RuleGroup] = {}
        # A known part of a rule can test that a key is there, but never reads one that varies.
        present = (key for key in keys_of(action) if key.placeholder is not None)
        self.context: Json = {key.name: key.placeholder for key in present}

    def group(self, fact: Fact, kinds: frozenset[str] = frozenset()) -> RuleGroup:
        if (fact, kinds) not in self._groups:
            rules = self.rules.groups.get(fact, [])
            self._groups[fact, kinds] = RuleGroup(rules, self._unknowns(kinds=kinds))
        return self._groups[fact, kinds]


def _affects_outcome(residual: ResidualRule) -> bool:
    if residual.rule.errors_deny or residual.rule.approval is not None:
        return residual.results != FALSE
    # A plain permit that is sure to raise an error stays, so that the denial can mention it.
    return bool(residual.results & TRUE) or (
        residual.results == ERROR and not residual.unknown_parts
    )

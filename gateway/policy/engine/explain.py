"""Says how a request's items were understood, and why each rule did or did not match.

The outcome itself comes from `decide`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import cedarpy

from gateway.policy import expressions, vocabulary
from gateway.policy.compile import source
from gateway.policy.compile.rules import Rule
from gateway.policy.context import accessed, build
from gateway.policy.context.items import Item, ItemReader
from gateway.policy.context.keys import ARGS, COMPUTED_KEYS, FOUND, PAST
from gateway.policy.context.past import with_past
from gateway.policy.context.readings import Unusable
from gateway.policy.decide import (
    PreparedRequest,
    Request,
    decide_each,
    deciding_items,
    found_in,
    prepare,
)
from gateway.policy.decision import Outcome
from gateway.policy.engine.evaluation import Evaluation, evaluate, evaluate_all, without_values
from gateway.policy.engine.policy import Policy, cedar_request
from gateway.policy.expressions import Expression
from gateway.policy.source_text import cedar_text
from gateway.protocol import Json, encode

Result = Literal["matched", "not matched", "error"]

_NAMED_ITEMS = (vocabulary.TOOL, vocabulary.SERVER, vocabulary.PRIMORDIAL)
_TRACKED_BY = {"invokeTool": vocabulary.TRACK, vocabulary.RECEIVE_RESULT: vocabulary.TRACK_RESULT}
_MAX_TRACED_CONTEXTS = 100  # Besides those that decide.


@dataclass(frozen=True)
class ConditionTrace:
    """One test of a rule that has no `&&`, `||`, `!` or `if` at its top, and its value."""

    text: str
    is_true: bool


@dataclass(frozen=True)
class RuleTrace:
    """How one rule evaluated. `condition` is its first test that was false or raised an error."""

    id: str
    effect: str
    file: str
    line: int  # Of `condition`, if there is one.
    result: Result
    condition: str = ""
    error: str = ""
    held: tuple[str, ...] = ()  # The tests before `condition`, or all of them.
    text: str = ""  # The rule as it is written.
    asks_approval: bool = False
    tracker: str = ""  # The one that it declares, if it is a `track` rule.
    masks: tuple[str, ...] = ()
    # What `held` comes down to, such as the one side of an `||`. Empty if it did not match.
    deciding_tests: tuple[ConditionTrace, ...] = ()


@dataclass(frozen=True)
class ItemTrace:
    """One item of a call as it was understood, or else why the items of a kind are unusable."""

    kind: str
    place: str = ""
    value: Any = None
    decided: bool = False  # It is why the call is denied, or needs approval.
    problem: str = ""


def trace(policy: Policy, request: Request) -> tuple[list[RuleTrace], int]:
    """The relevant rules, and the number that are about other actions or tools."""
    traces = _traces(policy, request)
    if policy.trackers and (tracking := _TRACKED_BY.get(request.action)):
        traces += _traces(policy, replace(request, action=tracking))
    return traces, len(policy.rules) - len(traces)


def _traces(policy: Policy, request: Request) -> list[RuleTrace]:
    policy_slice = policy.select(request.principal, request.action, request.resource)
    rules = [rule for rule in policy.rules if request.action in rule.actions]
    others = _about_other_tools(policy, request, rules) - set(policy_slice.rules)
    prepared, judged = prepare(policy, request), []
    if isinstance(prepared, PreparedRequest):
        positions = [*_deciding(prepared), *range(len(prepared.contexts))[:_MAX_TRACED_CONTEXTS]]
        judged = [prepared.contexts[at].values for at in dict.fromkeys(positions)]
    return [
        _trace(policy, request, rule, judged if rule in policy_slice.rules else [])
        for rule in rules
        if rule not in others
    ]


def trace_items(policy: Policy, request: Request) -> list[ItemTrace]:
    """Every declared item with all of its fields, whether or not a rule reads it."""
    decided, prepared = [], prepare(policy, request)
    if isinstance(prepared, PreparedRequest):
        for position, rules in _deciding(prepared).items():
            decided += deciding_items(prepared, position, rules)
    declared, traces = policy.declared(request.resource), []
    for kind in dict.fromkeys(one.kind for one in declared):
        paths = accessed.AccessedPaths(keys={kind: accessed.AccessedPaths(whole=True)})
        reader = ItemReader(declared, paths, keeps_repeats=True)
        try:
            items = {
                _key(one): one for some in _contexts(paths, reader, request) for one in some.items
            }
        except Unusable as problem:
            traces.append(ItemTrace(kind, problem=str(problem)))
            continue
        traces += [
            ItemTrace(kind, one.place, _shown(one), one in decided) for one in items.values()
        ]
    return traces


def _deciding(prepared: PreparedRequest) -> dict[int, tuple[str, ...]]:
    """The first context that denies, or else the first in which each rule asks; and its rules."""
    found: dict[int, tuple[str, ...]] = {}
    asked: set[str] = set()
    for position, decision in enumerate(decide_each(prepared)):
        if decision.outcome is Outcome.DENY:
            return {position: decision.rules}
        if decision.outcome is Outcome.APPROVAL and (new := set(decision.rules) - asked):
            found[position], asked = tuple(new), asked | new
    return found


def _key(item: Item) -> bytes:
    return encode([item.place, item.value])


def _shown(item: Item) -> Any:
    if isinstance(item.value, dict) and "ip" in item.value:
        return item.value | {"ip": item.value["host"]}
    return item.value


def _contexts(
    paths: accessed.AccessedPaths, reader: ItemReader, request: Request
) -> list[build.Context]:
    return build.contexts(paths, reader, request.arguments, request.input_schema, request.real_path)


def _about_other_tools(policy: Policy, request: Request, rules: Sequence[Rule]) -> set[Rule]:
    tests = [
        (rule, test)
        for rule in rules
        for test in expressions.operands("&&", rule.condition)
        if _only_names_tools(test)
    ]
    query = cedar_request(request.principal, request.action, request.resource)
    query["context"] = {}
    negated = expressions.policy_set([("permit", {"!": {"arg": test}}) for _, test in tests])
    entities = policy.entities.for_request(request.principal, request.resource, ())
    return {tests[position][0] for position in evaluate(query, negated, entities)[0]}


def _only_names_tools(test: Expression) -> bool:
    if "!" in test or "!=" in test:  # A rule that exempts this tool is about it.
        return False
    nodes = list(expressions.walk(test))
    return (
        {node["Var"] for node in nodes if "Var" in node} == {"resource"}
        and all(node["."]["attr"] in ("name", "server") for node in nodes if "." in node)
        and all(uid.type in _NAMED_ITEMS for uid in expressions.entity_literals(test))
    )


def _trace(policy: Policy, request: Request, rule: Rule, contexts: list[Json]) -> RuleTrace:
    """Without `contexts`, the rule is traced on what it reads itself."""
    tests, unusable = expressions.operands("&&", rule.condition), ""
    if not contexts:
        paths = accessed.AccessedPaths()
        accessed.collect(rule.condition, paths, rule.id)
        try:
            found = _contexts(paths, ItemReader(policy.declared(request.resource), paths), request)
            if PAST in paths.keys and policy.trackers:
                found = with_past(found, paths.keys[PAST], request.past)
            names = found_in(request, policy.scanner, [rule]) if FOUND in paths.keys else []
            contexts = [one.values | {FOUND: names} for one in found[:_MAX_TRACED_CONTEXTS]]
        except Unusable as problem:
            contexts, unusable = [{ARGS: {}}], str(problem)

    def outcome(evaluation: Evaluation) -> tuple[Result, int, str]:
        """The result, the position of the test that stopped the rule, and its error."""
        matched, errors = evaluation
        for position, test in enumerate(tests):
            if unusable and accessed.keys_read(test) - COMPUTED_KEYS.keys():
                return "error", position, unusable
            if position in errors:
                return "error", position, without_values(errors[position])
            if position not in matched:
                return "not matched", position, ""
        return "matched", len(tests), ""

    query = cedar_request(request.principal, request.action, request.resource)
    computed = {name: value(request) for name, value in COMPUTED_KEYS.items()}
    literals = expressions.entity_literals(rule.condition)
    queries = [query | {"context": context | computed} for context in contexts]
    entities = policy.entities.for_request(request.principal, request.resource, literals)
    outcomes = map(outcome, evaluate_all(queries, _as_permits(tests), entities))
    # Of several contexts, report the one that is worst for the caller.
    restricts = rule.errors_deny or rule.approval is not None
    harmless = "not matched" if restricts else "matched"
    (result, position, error), worst = min(
        zip(outcomes, queries, strict=True), key=lambda one: one[0][0] == harmless
    )
    held = [test for test in tests[:position] if test != expressions.TRUE]
    deciding: list[ConditionTrace] = []
    if held and result != "not matched":
        leaves = [leaf for test in held for leaf in expressions.leaves(test)]
        true = {id(leaves[at]) for at in evaluate(worst, _as_permits(leaves), entities)[0]}
        deciding = [one for test in held for one in _deciding_tests(test, true)[1]]
    whole = RuleTrace(
        rule.id,
        rule.effect,
        rule.file,
        rule.line,
        result,
        held=tuple(map(cedar_text, held)),
        text=rule.text,
        asks_approval=rule.approval is not None,
        tracker=rule.tracker.name if rule.tracker else "",
        masks=rule.masks,
        deciding_tests=tuple(deciding),
    )
    if result == "matched":
        return whole
    test = tests[position]
    return replace(whole, line=_line_of(rule, test), condition=cedar_text(test), error=error)


def _as_permits(tests: Sequence[Expression]) -> cedarpy.PolicySet:
    return expressions.policy_set([("permit", test) for test in tests])


def _deciding_tests(test: Expression, true: set[int]) -> tuple[bool, list[ConditionTrace]]:
    """Its value, and the tests that give it that. `true` has the `id` of each leaf that is true."""
    operator, body = expressions.parts(test)
    if operator not in expressions.CONNECTIVES:
        return id(test) in true, [ConditionTrace(cedar_text(test), id(test) in true)]
    if operator == "!":
        value, causes = _deciding_tests(body["arg"], true)
        return not value, causes
    if operator == "if-then-else":
        is_taken, causes = _deciding_tests(body["if"], true)
        value, more = _deciding_tests(body["then" if is_taken else "else"], true)
        return value, causes + more
    causes = []
    for operand in expressions.operands(operator, test):
        value, own = _deciding_tests(operand, true)
        if value == (operator == "||"):  # It settles the whole.
            return value, own
        causes += own
    return value, causes


def _line_of(rule: Rule, test: Expression) -> int:
    def words(text: str) -> list[tuple[int, str]]:
        tokens = source.Statement(rule.line, text).tokens()
        return [(line, token) for line, token in tokens if token not in "()!,"]

    written, wanted = words(rule.text), [token for _, token in words(cedar_text(test))]
    tokens = [token for _, token in written]
    starts = (at for at in range(len(tokens)) if tokens[at : at + len(wanted)] == wanted)
    return next((written[at][0] for at in starts), rule.line)

"""Reports trackers that cannot work as meant, and rules that misread them."""

from collections.abc import Iterator, Mapping, Sequence

from gateway.errors import did_you_mean
from gateway.policy import expressions
from gateway.policy.checks.flow import Flow, actions_of
from gateway.policy.checks.locations import finding_at, listed
from gateway.policy.checks.request_env import Declared, RequestEnv
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.compile.source import Statement
from gateway.policy.compile.trackers import Tracker
from gateway.policy.context.keys import PAST, PAST_PATH
from gateway.policy.expressions import Expression
from gateway.policy.trackers import usage
from gateway.policy.trackers.tally import FIGURES
from gateway.policy.vocabulary import RESOURCE, TOOL, TRACK

_LIST_ACTIONS = {"listTools", "listResources"}
_SYNONYMS = {"total": "sum", "calls": "count", "size": "count", "unique": "distinct"}


def check(rules: Sequence[Rule], declared: Declared, *, is_complete: bool) -> Iterator[Finding]:
    """Unless `is_complete`, a rule that did not compile may declare or read any tracker."""
    trackers = {rule.tracker.name: rule.tracker for rule in rules if rule.tracker}
    readers = usage.readers(rules)
    for rule in readers:
        for node, names in usage.reads(rule.condition):
            if is_complete or (names and names[0] in trackers):
                yield from _check_read(rule, node, names, trackers)
        if set(actions_of(rule)) <= _LIST_ACTIONS:
            problem = "lists do not depend on trackers, so this rule hides nothing; forbid the call"
            yield Finding(rule.file, rule.line, problem, "warning")
    read = usage.figures_read(rule.condition for rule in readers)
    for rule in rules:
        if rule.tracker:
            yield from _check_scope(rule, rule.tracker, read, declared)
        if rule.tracker and trackers.pop(rule.tracker.name, None) and is_complete:
            yield from _check_use(rule, rule.tracker, read, readers)


def at_annotation(rule: Rule, name: str, problem: str) -> Finding:
    line = Statement(rule.line, rule.text).line_of_annotation(name)
    return Finding(rule.file, line, problem, "warning")


def _check_read(
    rule: Rule, node: Expression, names: tuple[str, ...], trackers: Mapping[str, Tracker]
) -> Iterator[Finding]:
    if not names:
        if "has" not in node:
            yield finding_at(rule, node, f"write `context.{PAST}.NAME.count`", "error")
        return
    name, *figures = names
    if name not in trackers:
        advice = did_you_mean(name, trackers) or f'; add a track rule with @track("{name}")'
        # A rule may test for a tracker that another folder declares.
        problem = f'no rule declares a tracker "{name}"{advice}'
        yield finding_at(rule, node, problem, "warning" if _tests_for(rule, name) else "error")
    elif not figures and "has" not in node:
        problem = f'"{name}" is read whole; read one of its figures: {listed(FIGURES)}'
        yield finding_at(rule, node, problem, "error")
    elif figures and (figure := figures[0]) not in FIGURES:
        advice = did_you_mean(_SYNONYMS.get(figure, figure), FIGURES)
        problem = f'a tracker has no figure "{figure}"{advice or f"; it has {listed(FIGURES)}"}'
        yield finding_at(rule, node, problem, "error")
    elif figures and figures[0] != "count" and not trackers[name].arguments:
        problem = f'tracker "{name}" has no @value, so its `{figures[0]}` never changes; add one'
        yield finding_at(rule, node, problem, "error")


def _tests_for(rule: Rule, name: str) -> bool:
    tests = (node["has"] for node in expressions.walk(rule.condition) if "has" in node)
    return any(expressions.path_of({".": one}) in (PAST_PATH, (*PAST_PATH, name)) for one in tests)


def _check_scope(
    rule: Rule, tracker: Tracker, read: Mapping[str, set[str]], declared: Declared
) -> Iterator[Finding]:
    flow = Flow(RequestEnv(TRACK, declared, resource_type=rule.tracked_type), rule.condition)
    if not flow.can_match and not flow.problems and rule.tracked_type == TOOL:
        problem = (
            "this rule counts nothing; it covers only tools, unless its scope has "
            "`resource is MCP::Resource` or `resource is MCP::Prompt`"
        )
        yield Finding(rule.file, rule.line, problem, "warning")
    figures = sorted(read.get(tracker.name, set()) & {"sum", "distinct", "seen"})
    if rule.tracked_type == RESOURCE and tracker.arguments and figures:
        effect = "each that this rule counts is denied"
        effect = effect if "sum" in figures else f"it leaves `{figures[0]}` unchanged"
        yield at_annotation(rule, "value", f"a read of a resource has no arguments, so {effect}")


def _check_use(
    rule: Rule, tracker: Tracker, read: Mapping[str, set[str]], readers: Sequence[Rule]
) -> Iterator[Finding]:
    name = tracker.name
    if name not in read:
        path = f".{name}" if name.isidentifier() else f'["{name}"]'
        problem = f'no rule reads tracker "{name}", so it limits nothing; test `context.past{path}`'
        yield at_annotation(rule, "track", problem)
    limits = (one for one in readers if not one.tracker and _is_limit(one, name))
    if tracker.on == "success" and (limit := next(limits, None)):
        problem = (
            f'rule {limit.id} uses "{name}" as a limit, but calls that run at the same time, fail '
            'or time out are not counted by @on("success"), and pass it; remove the annotation'
        )
        yield at_annotation(rule, "on", problem)


def _is_limit(rule: Rule, tracker: str) -> bool:
    """Whether more calls can make the rule deny, or ask."""
    restricts = rule.effect == "forbid" or rule.approval is not None
    return restricts in usage.directions(rule.condition, tracker)

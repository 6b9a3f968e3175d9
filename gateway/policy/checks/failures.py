"""Reports the errors that a rule must or can raise, for each kind of request that it covers."""

from collections.abc import Iterator
from functools import cache

from gateway.policy import expressions, vocabulary
from gateway.policy.checks.declared import Declared
from gateway.policy.checks.flow import Flow, Problem
from gateway.policy.checks.places import argument_of, finding_at, has_test, listed
from gateway.policy.checks.situation import Situation
from gateway.policy.findings import Finding
from gateway.policy.rules import Rule
from gateway.policy.vocabulary import ACTIONS

_situation = cache(Situation)


def actions_of(rule: Rule) -> list[str]:
    """The actions that a rule is evaluated for."""
    return [
        name
        for name, action in ACTIONS.items()
        if name in rule.actions and (action.needs_permit or rule.effect == "forbid")
    ]


def check(rule: Rule, declared: Declared) -> Iterator[Finding]:
    flows = {name: Flow(_situation(name, declared), rule.condition) for name in actions_of(rule)}
    met: dict[tuple[str, int], tuple[Problem, list[str]]] = {}
    for action, flow in flows.items():
        for problem in flow.problems:
            met.setdefault((problem.kind, id(problem.node)), (problem, []))[1].append(action)
    working = [action for action, flow in flows.items() if flow.can_match]
    working.sort(key=lambda action: action != "invokeTool")  # The likeliest to be meant.
    for problem, actions in met.values():
        if problem.kind == "mismatch":
            advice = "write both sides as one type"
            yield finding_at(rule, problem.node, f"{problem.detail} are never equal; {advice}")
        elif problem.kind == "unguarded":
            yield finding_at(rule, problem.node, _unguarded(rule, problem))
        else:
            certain = [action for action in actions if flows[action].must_raise]
            where = certain or actions
            cause = problem.detail or _missing(problem, where, working)
            how = "raises" if certain else "can raise"
            message = f"this rule {how} an error on {listed(where)}, {_effect(rule)}: {cause}"
            is_error = certain and (rule.effect == "forbid" or rule.approval is not None)
            yield finding_at(rule, problem.node, message, "error" if is_error else "warning")


def _effect(rule: Rule) -> str:
    if rule.effect == "forbid":
        return "which denies the request"
    return "which permits nothing" if rule.approval is None else "which asks for approval"


def _unguarded(rule: Rule, problem: Problem) -> str:
    if name := argument_of(problem.node):
        what, path = f'the argument "{".".join(name)}"', ("context", "args", *name)
    else:
        path = expressions.path_of(problem.node) or ()
        what = f'the attribute "{path[-1]}"'
    return (
        f"{what} is read without `has`, so its absence raises an error, {_effect(rule)}; "
        f"put `{has_test(path)} &&` before it"
    )


def _missing(problem: Problem, actions: list[str], working: list[str]) -> str:
    if "getTag" in problem.node:
        return "entities/ gives it no such tag; declare it there, or test with `hasTag` first"
    path = expressions.path_of(problem.node) or ()
    if name := argument_of(problem.node):
        cause, path = "there are no arguments", ("context", "args", *name)
    elif path[0] == "context":
        cause = f'the context has no "{path[1]}"'
    else:
        kinds = (_type_of(path[0], action).removeprefix("MCP::") for action in actions)
        cause = f'there is no "{path[1]}" on {listed(kinds)}'
    repair = f"put `{has_test(path)} &&` before it"
    if spared := [f'{vocabulary.ACTION}::"{name}"' for name in working if name not in actions]:
        repair = f"narrow the scope, as with `action == {spared[0]}`, or {repair}"
    return f"{cause}; {repair}"


def _type_of(variable: str, action: str) -> str:
    kind = ACTIONS[action]
    types = {"principal": kind.principal_type, "resource": kind.resource_type}
    return types.get(variable, vocabulary.ACTION)

"""Says why each rule did or did not match a request. The outcome itself comes from `decide`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.policy import expressions, vocabulary
from gateway.policy.compile import source
from gateway.policy.compile.rules import Rule
from gateway.policy.context import accessed, arguments
from gateway.policy.context.keys import ARGS, ARGUMENT_KEYS, COMPUTED_KEYS, as_written
from gateway.policy.decide import Request, cedar_contexts
from gateway.policy.engine.evaluation import evaluate, without_values
from gateway.policy.engine.policy import Policy, PolicySlice, cedar_request
from gateway.policy.expressions import Expression

Result = Literal["matched", "not matched", "error"]

_NAMED_ITEMS = (vocabulary.TOOL, vocabulary.SERVER, vocabulary.PRIMORDIAL)
_ARITHMETIC = ("+", "-", "*")
_INFIX = ("||", "&&", "==", "!=", "<", "<=", ">", ">=", "in", *_ARITHMETIC)
_CONSTRUCTORS = ("decimal", "datetime", "duration", "ip")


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


def trace(policy: Policy, request: Request) -> tuple[list[RuleTrace], int]:
    """The relevant rules, and the number that are about other actions or tools."""
    policy_slice = policy.select(request.principal, request.action, request.resource)
    rules = [rule for rule in policy.rules if request.action in rule.actions]
    others = _about_other_tools(policy, request, rules) - set(policy_slice.rules)
    traces = [_trace(policy, request, policy_slice, rule) for rule in rules if rule not in others]
    return traces, len(policy.rules) - len(traces)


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


def _trace(policy: Policy, request: Request, policy_slice: PolicySlice, rule: Rule) -> RuleTrace:
    def stopped(result: Result, test: Expression, error: str = "") -> RuleTrace:
        line, text = _line_of(rule, test), cedar_text(test)
        return RuleTrace(rule.id, rule.effect, rule.file, line, result, text, error)

    tests = expressions.operands("&&", rule.condition)
    own_paths = accessed.AccessedPaths()
    accessed.collect(rule.condition, own_paths, rule.id)
    unusable = ""
    try:
        if rule in policy_slice.rules:
            contexts = cedar_contexts(policy_slice, request)
        else:
            contexts = list(arguments.contexts(own_paths, request.arguments, request.input_schema))
    except arguments.Unusable:
        try:  # The argument may be one that only another rule reads.
            contexts = list(arguments.contexts(own_paths, request.arguments, request.input_schema))
        except arguments.Unusable as problem:
            contexts, unusable = [{ARGS: {}}], str(problem)

    query = cedar_request(request.principal, request.action, request.resource)
    computed = {name: value(request) for name, value in COMPUTED_KEYS.items()}
    literals = expressions.entity_literals(rule.condition)
    entities = policy.entities.for_request(request.principal, request.resource, literals)
    policies = expressions.policy_set([("permit", test) for test in tests])

    def trace_in(context: Expression) -> RuleTrace:
        matched, errors = evaluate(query | {"context": context | computed}, policies, entities)
        for position, test in enumerate(tests):
            if unusable and _reads_arguments(test):
                return stopped("error", test, unusable)
            if position in errors:
                return stopped("error", test, without_values(errors[position]))
            if position not in matched:
                return stopped("not matched", test)
        return RuleTrace(rule.id, rule.effect, rule.file, rule.line, "matched")

    # If the arguments have several readings, report the one that is worst for the caller.
    restricts = rule.effect == "forbid" or rule.approval is not None
    harmless = "not matched" if restricts else "matched"
    return min(map(trace_in, contexts), key=lambda one: one.result == harmless)


def _reads_arguments(test: Expression) -> bool:
    paths = accessed.AccessedPaths()
    accessed.collect(test, paths, "")
    return any(name in paths.keys for name in ARGUMENT_KEYS)


def _line_of(rule: Rule, test: Expression) -> int:
    def words(text: str) -> list[tuple[int, str]]:
        tokens = source.Statement(rule.line, text).tokens()
        return [(line, token) for line, token in tokens if token not in "()!,"]

    written, wanted = words(rule.text), [token for _, token in words(cedar_text(test))]
    tokens = [token for _, token in written]
    starts = (at for at in range(len(tokens)) if tokens[at : at + len(wanted)] == wanted)
    return next((written[at][0] for at in starts), rule.line)


def cedar_text(expression: Expression) -> str:
    """An expression in Cedar's JSON form, as Cedar source text."""
    operator, body = expressions.parts(expression)
    if uid := expressions.entity_literal(expression):
        return f"{uid.type}::{_quoted(uid.id)}"
    if operator == "Value":
        return json.dumps(body, ensure_ascii=False)
    if operator == "Var":
        return str(body)
    if operator in ("&&", "||"):
        return f" {operator} ".join(
            _operand(one) if one.keys() & {"&&", "||", "if-then-else"} else cedar_text(one)
            for one in expressions.operands(operator, expression)
        )
    if operator in _INFIX:
        return f" {operator} ".join(
            cedar_text(one)
            if one.keys() & _ARITHMETIC and operator not in _ARITHMETIC
            else _operand(one)
            for one in (body["left"], body["right"])
        )
    if operator in ("!", "neg"):
        return ("!" if operator == "!" else "-") + _operand(body["arg"])
    if operator in (".", "has"):
        name = as_written(body["attr"])
        if operator == "has":
            return f"{_operand(body['left'])} has {name if name.isidentifier() else _quoted(name)}"
        return _operand(body["left"]) + (
            f".{name}" if name.isidentifier() else f"[{_quoted(name)}]"
        )
    if operator == "is":
        within = f" in {_operand(body['in'])}" if "in" in body else ""
        return f"{_operand(body['left'])} is {body['entity_type']}{within}"
    if operator == "like":
        pattern = "".join(
            "*" if isinstance(one, str) else _quoted(one["Literal"])[1:-1].replace("*", "\\*")
            for one in body["pattern"]
        )
        return f'{_operand(body["left"])} like "{pattern}"'
    if operator == "if-then-else":
        return " ".join(f"{word} {cedar_text(body[word])}" for word in ("if", "then", "else"))
    if operator == "Record":
        pairs = (f"{_quoted(key)}: {cedar_text(value)}" for key, value in body.items())
        return "{" + ", ".join(pairs) + "}"
    items = expressions.children(expression)
    texts = list(map(cedar_text, items))
    if operator == "Set":
        return f"[{', '.join(texts)}]"
    if operator in _CONSTRUCTORS:
        return f"{operator}({', '.join(texts)})"
    return f"{_operand(items[0])}.{operator}({', '.join(texts[1:])})"


def _operand(expression: Expression) -> str:
    is_loose = expressions.parts(expression)[0] in (*_INFIX, "has", "is", "like", "if-then-else")
    return f"({cedar_text(expression)})" if is_loose else cedar_text(expression)


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)

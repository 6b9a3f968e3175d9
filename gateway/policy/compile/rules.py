"""Parses one Cedar statement into a rule: an effect, and one condition that includes its scope."""

import re
from typing import Literal

import cedarpy
from msgspec import Struct

from gateway.errors import did_you_mean
from gateway.policy import expressions, vocabulary
from gateway.policy.compile.findings import Rejected
from gateway.policy.compile.source import Statement
from gateway.policy.context import accessed
from gateway.policy.expressions import Expression
from gateway.protocol import Json, decode

ANNOTATIONS = ("id", "reason", "requireApproval", "approver")
MAX_BRACKET_DEPTH = 50
_TOO_DEEP = "this rule is too long or nests too deeply; split it, or use a set with `contains`"


class Rule(Struct, frozen=True, eq=False):
    """One Cedar policy, with its annotations and location. `condition` includes its scope."""

    id: str
    file: str
    line: int
    text: str
    effect: Literal["permit", "forbid"]
    actions: frozenset[str]
    condition: Expression
    reason: str | None = None
    approval: str | None = None
    operator_only: bool = False
    profile: str | None = None


def parse_rule(file: str, statement: Statement, profile: str | None) -> Rule:
    parsed = parse_statement(file, statement)
    annotations = {name: value or "" for name, value in parsed.get("annotations", {}).items()}
    _check_annotations(file, statement, parsed["effect"], annotations)
    try:
        condition = accessed.with_decimal_args(_condition(parsed, profile))
        expressions.policy_set([(parsed["effect"], condition)])
    except (RecursionError, ValueError):
        raise Rejected(file, statement.line, _TOO_DEEP) from None
    return Rule(
        id=annotations.get("id") or f"{file}:{statement.line}",
        file=file,
        line=statement.line,
        text=statement.text,
        effect=parsed["effect"],
        actions=_actions(file, statement, parsed["action"]),
        condition=condition,
        reason=annotations.get("reason"),
        approval=annotations.get("requireApproval"),
        operator_only="approver" in annotations,
        profile=profile,
    )


def parse_statement(file: str, statement: Statement) -> Json:
    if statement.bracket_depth() > MAX_BRACKET_DEPTH:
        raise Rejected(file, statement.line, f"brackets nest more than {MAX_BRACKET_DEPTH} deep")
    try:
        document = decode(cedarpy.policies_to_json_str(statement.text))
    except ValueError as error:
        raise Rejected(file, *_locate_syntax_error(statement, str(error))) from None
    except RecursionError:
        raise Rejected(file, statement.line, _TOO_DEEP) from None
    if document["templates"]:
        advice = "templates are never linked here; write an entity in place of the ?slot"
        raise Rejected(file, statement.line, advice)
    (parsed,) = document["staticPolicies"].values()
    return dict(parsed)


def _locate_syntax_error(statement: Statement, message: str) -> tuple[int, str]:
    """Cedar gives no line, so bisect for the shortest prefix that fails with the same error."""
    lines = statement.text.split("\n")
    # Cedar reads on after some errors, and reports them only once it has reached a ";".
    ending = "" if "token `;`" in message else "\n;"
    low, high = 1, len(lines)
    while low < high:
        middle = (low + high) // 2
        try:
            cedarpy.policies_to_json_str("\n".join(lines[:middle]) + ending)
        except ValueError as error:
            if str(error) == message and "end of input" not in message:
                high = middle
                continue
        low = middle + 1
    line = statement.line + low - 1
    named = re.search(r"`([^`]+)`", message)
    if named and not message.startswith("unexpected"):  # Found after parsing, so not by position.
        line = statement.line_of(named[1])
    next_rule = (
        low > 1 and "token `(`" in message and re.match(r"\s*(permit|forbid)", lines[low - 1])
    )
    if next_rule or re.search(r"end of input|token `(permit|forbid|@)`", message):
        message += '; is a ";" or a closing bracket missing?'
    elif re.search("[\u201c\u201d]", lines[low - 1]):
        message += '; use straight quotes (")'
    return line, f"syntax error: {message}"


def _check_annotations(file: str, statement: Statement, effect: str, found: Json) -> None:
    """An annotation that is silently ignored would turn "ask first" into "allow"."""

    def reject(name: str, message: str) -> Rejected:
        return Rejected(file, statement.line_of(name), message)

    for name in found.keys() - set(ANNOTATIONS):
        if suggestion := did_you_mean(name, ANNOTATIONS, closeness=0.8):
            raise reject(name, f"unknown annotation @{name}{suggestion}")
    if "requireApproval" in found and effect == "forbid":
        raise reject("requireApproval", "@requireApproval does nothing on a forbid; use a permit")
    if "approver" in found and "requireApproval" not in found:
        raise reject("approver", '@approver does nothing alone; add @requireApproval("why")')
    if found.get("approver", "operator").strip().lower() != "operator":
        raise reject("approver", 'the only approver that can be named is @approver("operator")')


def _actions(file: str, statement: Statement, scope: Json) -> frozenset[str]:
    if scope["op"] == "All":
        return frozenset(vocabulary.ACTIONS)
    named = scope["entities"] if "entities" in scope else [scope["entity"]]
    for action in named:
        name = action["id"]
        if action["type"] != vocabulary.ACTION:
            problem = f'write {vocabulary.ACTION}::"{name}", not {action["type"]}::"{name}"'
        elif name not in vocabulary.ACTIONS:
            problem = f'unknown action "{name}"{did_you_mean(name, vocabulary.ACTIONS)}'
        else:
            continue
        raise Rejected(file, statement.line_of(name), problem)
    return frozenset(action["id"] for action in named)


def _condition(parsed: Json, profile: str | None) -> Expression:
    tests: list[Expression] = []
    if profile is not None:
        principal = {"Var": "principal"}
        tests += [
            {"is": {"left": principal, "entity_type": vocabulary.SANDBOX}},
            expressions.binary("==", expressions.access(principal, "profile"), {"Value": profile}),
        ]
    for variable in ("principal", "resource"):
        tests += _scope_tests({"Var": variable}, parsed[variable])
    for clause in parsed["conditions"]:
        tests.append(clause["body"] if clause["kind"] == "when" else {"!": {"arg": clause["body"]}})
    return expressions.balanced(expressions.chain("&&", tests or [expressions.TRUE]))


def _scope_tests(variable: Expression, scope: Json) -> list[Expression]:
    if scope["op"] == "All":
        return []
    if scope["op"] == "is":
        within = _scope_tests(variable, {"op": "in", **scope["in"]}) if "in" in scope else []
        return [{"is": {"left": variable, "entity_type": scope["entity_type"]}}, *within]
    return [expressions.binary(scope["op"], variable, {"Value": {"__entity": scope["entity"]}})]

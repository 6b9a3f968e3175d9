"""Finds the line of the token that a part of a rule's condition came from."""

import re
from collections.abc import Iterable
from itertools import pairwise

from gateway.policy import expressions
from gateway.policy.compile.findings import Finding, Severity
from gateway.policy.compile.rules import Rule
from gateway.policy.compile.source import Statement
from gateway.policy.context.keys import ARGUMENT_KEYS
from gateway.policy.expressions import Expression

_MAX_LISTED = 4


def finding_at(
    rule: Rule, node: Expression, message: str, severity: Severity = "warning"
) -> Finding:
    return Finding(rule.file, _line_of(rule, node), message, severity)


def argument_of(node: Expression) -> tuple[str, ...] | None:
    """`context.args.a.b` as `("a", "b")`; None if the node is no argument."""
    path = expressions.path_of(node)
    return (
        path[2:]
        if path and len(path) > 2 and path[0] == "context" and path[1] in ARGUMENT_KEYS
        else None
    )


def has_test(path: tuple[str, ...]) -> str:
    """The Cedar text that tests for the last name of a path."""
    names = [name if re.fullmatch(r"[A-Za-z_]\w*", name) else f'"{name}"' for name in path]
    base = "".join(f"[{name}]" if name[0] == '"' else f".{name}" for name in names[:-1])
    return f"{base[1:]} has {names[-1]}"


def listed(names: Iterable[str]) -> str:
    unique = list(dict.fromkeys(names))
    more = len(unique) - _MAX_LISTED
    return ", ".join(unique[:_MAX_LISTED]) + (f" and {more:,} more" if more > 0 else "")


def _line_of(rule: Rule, node: Expression) -> int:
    if "\n" not in rule.text:
        return rule.line
    statement = Statement(rule.line, rule.text)
    node = next(filter(_marker, expressions.walk(node)), node)
    if (marker := _marker(node)) is None:
        return rule.line
    after, word = marker
    lines = [
        line
        for (_, before), (line, token) in pairwise(statement.tokens())
        if token in (word, f'"{word}"') and (before in after or not after)
    ]
    # Reversed, the walk is in the order of the text, so the nth such node is the nth such token.
    alike = [part for part in expressions.walk(rule.condition) if _marker(part) == marker][::-1]
    if len(alike) == len(lines):
        return next(line for line, part in zip(lines, alike, strict=True) if part is node)
    return lines[0] if lines else statement.line_of(word)


def _marker(node: Expression) -> tuple[tuple[str, ...], str] | None:
    """The tokens that can precede a node in the source, and the node's own token."""
    operator, body = expressions.parts(node)
    if operator == ".":
        return (".", "["), body["attr"]
    if operator == "has":
        return ("has",), body["attr"]
    if operator == "is":
        return ("is", "::"), body["entity_type"].rpartition("::")[2]
    if uid := expressions.entity_literal(node):
        return ("::",), uid.id
    if operator == "Value":
        return (), str(body).lower() if isinstance(body, bool) else str(body)
    return ((), body) if operator == "Var" else None

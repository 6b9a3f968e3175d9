"""Reports tests of raw arguments that look right, but that another spelling gets around."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gateway.policy import expressions
from gateway.policy.checks.kinds import kind_by_name
from gateway.policy.checks.locations import argument_of, finding_at
from gateway.policy.compile.declarations import Declaration, kind_of
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import ARGS
from gateway.policy.expressions import Expression, pieces_of
from gateway.policy.source_text import cedar_text

_ABSOLUTE = re.compile(r"~?/|[A-Za-z]:[\\/]")
_KIND_BY_PATTERN = {
    "url": re.compile(r"[\w*+.-]+://.*"),
    "path": re.compile(r"(~?/|[A-Za-z]:[\\/]|\*/\.).*"),
    "email": re.compile(r"[^@/\s]*@[^@/\s]+\.[^@/\s]+"),
}
_LEAKS = {
    "path": 'is passed by other spellings of a path, with "..", a final "/" or a link',
    "url": "can match any part of a URL, and misses other spellings of it",
    "email": "sees only one of several addresses, and no other letter case",
    "command": 'does not see a second command after ";", or other spacing and quotes',
    "sql": "does not see a second statement, or one inside another",
}
# For each kind, patterns and the test that says what they mean. The last one fits any.
_REWRITES = {
    "path": {
        r"(/[^*]*?)/?\*": 'context.path.within.contains("{}")',
        r"\*/([^*/]+)/\*": 'context.path.parts.contains("{}")',
        r"\*/([^*/]+)|\*(\.env)": 'context.path.name == "{}"',
        r"\*\.(\w+)": 'context.path.extension == "{}"',
        r"(.*)": 'context.path.text like "{}"',
    },
    "url": {
        r"[\w*]+://\*\.?([\w.-]+).*": 'context.url.domains.contains("{}")',
        r"[\w*]+://([\w.-]+).*": 'context.url.host == "{}"',
        r".*": 'context.url.host == "HOST"',
    },
    "email": {
        r"\*@([\w.-]+)": 'context.email.domain == "{}"',
        r"\*@\*\.([\w.-]+)": 'context.email.domains.contains("{}")',
        r"(.*)": 'context.email.address like "{}"',
    },
    "command": {
        r"([^*]+?) ?\*": 'context.command.prefixes.contains("{}")',
        r".*": 'context.command.program == "PROGRAM"',
    },
    "sql": {r".*": "context.sql.readOnly"},
}


class _Test(NamedTuple):
    node: Expression
    argument: str
    pattern: str
    is_like: bool
    admits: bool  # True if a match helps to allow the call, False if it helps to stop it.


def check(rules: Sequence[Rule], declarations: Sequence[Declaration] = ()) -> Iterator[Finding]:
    declared = {
        name: kind_of(key)
        for entry in declarations
        for key, names in entry.arguments.items()
        for name in names
    }
    for rule in (rule for rule in rules if ARGS in rule.text):
        yield from _list_comparisons(rule)
        tests = _tests(rule.condition, rule.effect == "permit" and rule.approval is None)
        warned = set()
        # A guard such as "*..*" says least of what the rule is for, so it comes last.
        for test in sorted(tests, key=lambda test: ".." in test.pattern):
            if test.argument not in warned and (problem := _problem(test, declared)):
                warned.add(test.argument)
                yield finding_at(rule, test.node, problem)


def _problem(test: _Test, declared: dict[str, str]) -> str | None:
    if not test.is_like:
        if test.admits:
            return None
        kind, instead = "path", f"context.path.text == {json.dumps(test.pattern)}"
        cause = f'a relative path in "{test.argument}" dodges this test of "{test.pattern}"'
    else:
        by_pattern = (k for k, form in _KIND_BY_PATTERN.items() if form.fullmatch(test.pattern))
        kind = declared.get(test.argument) or next(by_pattern, kind_by_name(test.argument))
        if kind not in _LEAKS or test.pattern == "file:*":  # Only the raw text shows a URI.
            return None
        instead = _rewritten(kind, test.pattern)
        cause = f'`like "{test.pattern}"` on the raw text of "{test.argument}" {_LEAKS[kind]}'
    declare = f"declare `{kind}: [{test.argument}]` in entities/arguments.yaml, and "
    declare = "" if test.argument in declared else declare
    return f"{cause}; {declare}write `context has {kind} && {instead}`"


def _rewritten(kind: str, pattern: str) -> str:
    matches = ((re.fullmatch(form, pattern, re.S), text) for form, text in _REWRITES[kind].items())
    match, text = next(pair for pair in matches if pair[0])
    assert match
    value = next(filter(None, match.groups()), "")
    return text.format(value.lower() if kind in ("url", "email") or "extension" in text else value)


def _list_comparisons(rule: Rule) -> Iterator[Finding]:
    for node in expressions.walk(rule.condition):
        operator, body = expressions.parts(node)
        sides = (body["left"], body["right"]) if operator in ("==", "!=") else ()
        for one, other in zip(sides, reversed(sides), strict=True):
            is_own = expressions.path_of(one) == ("resource", "args")
            if other.get("Set") and (is_own or argument_of(one)):
                advice = (
                    "" if is_own else "; declare it as `argv` or `item` in entities/arguments.yaml"
                )
                problem = (
                    f"`{operator}` compares `{cedar_text(one)}` as a set, so its items may come in "
                    f"any order, and repeat{advice or '; test `resource.identityURL` instead'}"
                )
                yield finding_at(rule, one, problem)


def _tests(node: Expression, admits: bool) -> Iterator[_Test]:
    operator, body = expressions.parts(node)
    if operator == "like" and (name := argument_of(body["left"])):
        yield _Test(node, ".".join(name), "*".join(pieces_of(body["pattern"])), True, admits)
    elif operator in ("==", "!=", "contains"):
        for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
            texts = (item.get("Value") for item in other.get("Set", [other]))
            text = next((t for t in texts if isinstance(t, str) and _ABSOLUTE.match(t)), None)
            if text and (name := argument_of(one)):
                yield _Test(one, ".".join(name), text, False, admits == (operator != "!="))
            elif isinstance(flag := other.get("Value"), bool) and operator != "contains":
                yield from _tests(one, admits == (flag == (operator == "==")))
    elif operator == "if-then-else":
        refuses = body["then"] == {"Value": False} or body["else"] == expressions.TRUE
        yield from _tests(body["if"], admits != refuses)
        yield from _tests(body["then"], admits)
        yield from _tests(body["else"], admits)
    elif operator in ("&&", "||", "!"):
        for child in expressions.children(node):
            yield from _tests(child, admits != (operator == "!"))

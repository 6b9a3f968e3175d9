"""Reports tests of a path argument that another spelling of the same path gets around."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gateway.policy import expressions
from gateway.policy.checks.locations import argument_of, finding_at
from gateway.policy.checks.targets import targets_of
from gateway.policy.checks.values import pieces_of
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import ARGS
from gateway.policy.expressions import Expression

_ABSOLUTE = re.compile(r"~?/|[A-Za-z]:[\\/]")
_ODD_SPELLING = re.compile(r"\.\.|//|/\.(/|$)")


class _Test(NamedTuple):
    node: Expression
    argument: str
    pieces: list[str]  # Between the wildcards.
    admits: bool  # True if a match helps to allow the call, False if it helps to stop it.


def check(rules: Sequence[Rule]) -> Iterator[Finding]:
    tests = {
        rule: list(_tests(rule.condition, rule.effect == "permit" and rule.approval is None))
        for rule in rules
        if ARGS in rule.text
    }
    guards: dict[str, list[Rule]] = defaultdict(list)
    for rule, found in tests.items():
        for argument in _guarded(found) if rule.effect == "forbid" else ():
            guards[argument].append(rule)
    for rule, found in tests.items():
        guarded = _guarded(found)
        for node, argument, pieces, admits in found:
            if not _ABSOLUTE.match(pieces[0]) or _ODD_SPELLING.search("*".join(pieces)):
                continue
            if not admits and rule.approval is None:
                problem = (
                    f'a relative path in "{argument}" dodges this test of "{"*".join(pieces)}"; '
                    "allow the absolute paths that are safe, and refuse all others"
                )
                yield finding_at(rule, node, problem)
            elif admits and len(pieces) > 1 and pieces[0] != "/" and argument not in guarded:
                if any(_can_overlap(rule, guard) for guard in guards[argument]):
                    continue
                problem = (
                    f'"{"*".join(pieces)}" also matches "{pieces[0]}../"; '
                    f'refuse `context.{ARGS}.{argument} like "*..*"` too'
                )
                yield finding_at(rule, node, problem)


def _guarded(tests: list[_Test]) -> set[str]:
    return {test.argument for test in tests if not test.admits and ".." in "*".join(test.pieces)}


def _can_overlap(rule: Rule, other: Rule) -> bool:
    return not rule.actions.isdisjoint(other.actions) and all(
        ours is None or theirs is None or ours & theirs
        for ours, theirs in zip(targets_of(rule), targets_of(other), strict=True)
    )


def _tests(node: Expression, admits: bool) -> Iterator[_Test]:
    operator, body = expressions.parts(node)
    if operator == "like" and (name := argument_of(body["left"])):
        yield _Test(node, ".".join(name), pieces_of(body["pattern"]), admits)
    elif operator in ("==", "!=", "contains"):
        for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
            texts = (item.get("Value") for item in other.get("Set", [other]))
            text = next((t for t in texts if isinstance(t, str) and _ABSOLUTE.match(t)), None)
            if text and (name := argument_of(one)):
                yield _Test(one, ".".join(name), [text], admits == (operator != "!="))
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

"""Reads which servers and which resources a rule names."""

from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

from gateway.policy import expressions, vocabulary
from gateway.policy.compile.rules import Rule
from gateway.policy.expressions import Expression

_ATTRIBUTE_OF = {vocabulary.SERVER: "server", vocabulary.TOOL: "name"}


class RuleTargets(NamedTuple):
    """The only servers and names that a rule can match. None stands for any."""

    servers: frozenset[str] | None
    names: frozenset[str] | None


@cache
def targets_of(rule: Rule) -> RuleTargets:
    return RuleTargets(_required(rule.condition, "server"), _required(rule.condition, "name"))


def compared_with(node: Expression, attribute: str) -> Iterator[tuple[Expression, str | None]]:
    """The values that one test compares `resource.server` or `resource.name` with.

    A value is None where it is not a literal of that sort.
    """
    operator, body = expressions.parts(node)
    if operator not in ("==", "!=", "in", "contains"):
        return
    for one, other in ((body["left"], body["right"]), (body["right"], body["left"])):
        path = expressions.path_of(one)
        for item in other.get("Set", [other]):
            if path == ("resource", attribute):
                yield item, item["Value"] if isinstance(item.get("Value"), str) else None
            elif path == ("resource",):
                uid = expressions.entity_literal(item)
                yield item, uid.id if uid and _ATTRIBUTE_OF.get(uid.type) == attribute else None


def tools_named(rule: Rule) -> Iterator[tuple[Expression, str]]:
    """Each literal that stands for a tool's own name, with that name."""
    is_on_tools = set(map(rule.resource_type, rule.actions)) == {vocabulary.TOOL}
    for node in expressions.walk(rule.condition):
        if is_on_tools:
            yield from (
                (one, name) for one, name in compared_with(node, "name") if name is not None
            )
        if (uid := expressions.entity_literal(node)) and uid.type == vocabulary.TOOL:
            yield node, uid.id


def _required(node: Expression, attribute: str) -> frozenset[str] | None:
    operator, _ = expressions.parts(node)
    if operator in ("&&", "||"):
        found = [_required(part, attribute) for part in expressions.operands(operator, node)]
        known = [names for names in found if names is not None]
        if operator == "&&":
            return frozenset.intersection(*known) if known else None
        return frozenset().union(*known) if len(known) == len(found) else None
    names = [name for _, name in compared_with(node, attribute)]
    if operator == "!=" or not names or None in names:
        return None
    return frozenset(map(str, names))

"""Reports unknown entity types, actions, attributes, tags, profiles and annotations."""

import re
from collections.abc import Iterator

from gateway.errors import did_you_mean
from gateway.policy import expressions, vocabulary
from gateway.policy.checks.locations import finding_at
from gateway.policy.checks.request_env import Declared
from gateway.policy.checks.targets import tools_named
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import (
    ANNOTATIONS,
    MASK,
    NOTIFY,
    UNLESS_APPROVED,
    Rule,
    unknown_action,
)
from gateway.policy.compile.source import Statement
from gateway.policy.compile.trackers import TRACKER_ANNOTATIONS
from gateway.policy.context.keys import ARGS, FOUND, KEYS, PAST, PUBLIC_KEYS, REQUEST_TIME
from gateway.policy.expressions import Expression
from gateway.policy.kinds import KINDS
from gateway.policy.vocabulary import (
    ACTIONS,
    CREATE_SANDBOX,
    ENTITY_TYPES,
    PUBLIC_ACTIONS,
    RECEIVE_RESULT,
    Uid,
)
from gateway.text import split_tool

_TYPES_OF = {
    "principal": {action.principal_type for action in ACTIONS.values()},
    "resource": {action.resource_type for action in ACTIONS.values() if not action.must_be_named},
    "action": {vocabulary.ACTION},
}
# Docker Sandboxes' reference names these, so a policy that was written for it may too.
_DOCKER_ONLY = {
    "principal": ("role", "tenant"),
    "resource": ("category",),
    "context": ("oauth_scopes",),
}
# What authors try first, where that is no near miss of the real name.
_SYNONYMS = {
    "resource": dict.fromkeys(("tool", "toolName", "tool_name", "id"), "name")
    | {"ttl": "lifetime", "repos": "repositories"},
    "principal": {"sandbox": "name", "id": "name", "username": "user", "repos": "repositories"},
    "context": {"params": ARGS, "input": ARGS, "time": REQUEST_TIME, "now": REQUEST_TIME}
    | dict.fromkeys(("history", "tracker", "trackers"), PAST)
    | dict.fromkeys(("result", "content", "findings", "detected"), FOUND),
}


def check(rule: Rule, declared: Declared) -> Iterator[Finding]:
    yield from _annotations(rule)
    for action in (
        rule.actions & {CREATE_SANDBOX, RECEIVE_RESULT} if rule.effect == "permit" else ()
    ):
        problem = f'a permit does nothing for "{action}", which needs none; write a forbid'
        yield Finding(rule.file, rule.line, problem, "warning")
    for node in expressions.walk(rule.condition):
        operator, body = expressions.parts(node)
        if operator in (".", "has"):
            yield from _attribute(rule, node, declared)
        elif operator == "is":
            yield from _entity_type(rule, node, body["entity_type"])
        elif operator == "hasTag" and declared.is_complete:
            yield from _tag(rule, node, declared)
        elif uid := expressions.entity_literal(node):
            yield from _entity(rule, node, uid, declared)


def check_prefixes(rule: Rule) -> Iterator[Finding]:
    """Without a registry, which would tell whether some tool does have such a name."""
    for literal, name in tools_named(rule):
        if is_prefixed(name):
            yield with_server_apart(rule, literal, name)


def is_prefixed(name: str) -> bool:
    server, tool = split_tool(name)
    return bool(tool and re.fullmatch(r"[\w.-]+", server))


def with_server_apart(rule: Rule, literal: Expression, name: str) -> Finding:
    """A tool's own name may hold either sign, so a rule cannot take `SERVER/TOOL` for two names."""
    server, tool = split_tool(name)
    problem = (
        f'"{name}" is taken as a tool\'s own name; for a tool of the server "{server}", write '
        f'`resource.server == "{server}" && resource.name == "{tool}"`'
    )
    return finding_at(rule, literal, problem)


def _annotations(rule: Rule) -> Iterator[Finding]:
    known = (*ANNOTATIONS, UNLESS_APPROVED, NOTIFY, MASK)
    for name in () if rule.tracker else rule.annotations:  # A track rule's are checked in parsing.
        if name in TRACKER_ANNOTATIONS:
            problem = f'@{name} does nothing here; it is for a rule on {vocabulary.ACTION}::"track"'
            if name == "track" and rule.effect == "permit":
                problem += ", and this rule permits its calls instead of counting them"
        elif name not in known:
            advice = did_you_mean(name, known, 0.75) or f"; the annotations are {', '.join(known)}"
            problem = f"unknown annotation @{name} does nothing{advice}"
        elif name == UNLESS_APPROVED and rule.effect == "permit":
            problem = f"@{name} does nothing on a permit, which allows; write @requireApproval"
        elif name == MASK and not rule.masks:
            problem = f'@{name} does nothing here; it is for a forbid on "{RECEIVE_RESULT}"'
        elif name == NOTIFY and not rule.denies:
            problem = f"@{name} is for a forbid that denies; approvals have events of their own"
        else:
            continue
        yield Finding(rule.file, Statement(rule.line, rule.text).line_of(name), problem, "warning")


def _tag(rule: Rule, node: Expression, declared: Declared) -> Iterator[Finding]:
    body = node["hasTag"]
    owners, name = _owners(rule, body["left"]), body["right"].get("Value")
    tags = {tag for kind in owners for tag in declared.tags[kind]}
    if owners and isinstance(name, str) and name not in tags:
        # `sandbox create --tag` can set any tag, so only a near miss is suspect there.
        advice = did_you_mean(name, tags) or (
            "" if vocabulary.SANDBOX in owners else "; declare it there"
        )
        if advice:
            yield finding_at(rule, body["right"], f'entities/ has no tag "{name}"{advice}')


def _entity_type(rule: Rule, node: Expression, kind: str) -> Iterator[Finding]:
    if kind not in ENTITY_TYPES:
        nearest = did_you_mean(f"MCP::{kind.rpartition('::')[2]}", ENTITY_TYPES, closeness=0.75)
        advice = nearest or f"; the types are {', '.join(ENTITY_TYPES)}"
        yield finding_at(rule, node, f'unknown entity type "{kind}"{advice}', "error")


def _entity(rule: Rule, node: Expression, uid: Uid, declared: Declared) -> Iterator[Finding]:
    yield from _entity_type(rule, node, uid.type)
    if uid.type == vocabulary.ACTION and uid.id not in PUBLIC_ACTIONS:
        yield finding_at(rule, node, unknown_action(uid.id), "error")
    elif uid.type == vocabulary.ACTION and ACTIONS[uid.id].must_be_named:
        problem = f'"{uid.id}" is judged only by a rule that has it in its scope; move it there'
        yield finding_at(rule, node, problem, "error")
    elif (
        uid.type == vocabulary.PROFILE and declared.is_complete and uid.id not in declared.profiles
    ):
        advice = did_you_mean(uid.id, declared.profiles) or "; add it there"
        yield finding_at(rule, node, f'entities/profiles.yaml has no profile "{uid.id}"{advice}')


def _attribute(rule: Rule, node: Expression, declared: Declared) -> Iterator[Finding]:
    _, body = expressions.parts(node)
    variable, name = body["left"].get("Var"), body["attr"]
    if variable == "context":
        known = set(PUBLIC_KEYS)
    elif (owners := _owners(rule, body["left"])) and declared.is_complete:
        known = declared.attribute_names(owners)
        if variable == "resource" and CREATE_SANDBOX in rule.actions:
            known.update(vocabulary.NEW_SANDBOX_ATTRIBUTES)
    else:
        return
    if name in known or name in KEYS.keys() - PUBLIC_KEYS:
        return
    if name in _DOCKER_ONLY.get(variable, ()):
        problem = f"{variable}.{name} is never set here, so it matches nothing; test something else"
        yield finding_at(rule, node, problem)
        return
    # A rule may test for what entities/ does not declare yet. A near miss is still a typo.
    tests = (part["has"] for part in expressions.walk(rule.condition) if "has" in part)
    # Released policies that test for a near miss of a later name must still be accepted.
    released = known.difference(KINDS, [PAST, FOUND], *vocabulary.DERIVED_ATTRIBUTES.values())
    is_harmless = body in tests and not did_you_mean(name, released, closeness=0.8)
    if is_harmless and "has" not in node:
        return
    meant = _SYNONYMS.get(variable, {}).get(name, name)
    advice = did_you_mean(meant, known) or f"; the attributes are {', '.join(sorted(known))}"
    if not known:
        advice = "; declare it in entities/"
    problem = f'unknown attribute "{name}"{advice}'
    yield finding_at(rule, node, problem, "warning" if is_harmless else "error")


def _owners(rule: Rule, node: Expression) -> set[str]:
    """The types that this entity expression can have, if they are known."""
    if uid := expressions.entity_literal(node):
        return {uid.type}.intersection(ENTITY_TYPES)
    if node.get("Var") == "resource" and CREATE_SANDBOX in rule.actions:
        return {rule.resource_type(action) for action in rule.actions}
    return _TYPES_OF.get(node.get("Var", ""), set())

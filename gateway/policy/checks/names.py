"""Reports the entity types, actions, attributes, tags and profiles that do not exist."""

from collections.abc import Iterator

from gateway.errors import did_you_mean
from gateway.policy import expressions, vocabulary
from gateway.policy.checks.locations import finding_at
from gateway.policy.checks.request_env import Declared
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import KEYS, PUBLIC_KEYS
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import ACTIONS, ENTITY_TYPES, Uid

_TYPES_OF = {
    "principal": {action.principal_type for action in ACTIONS.values()},
    "resource": {action.resource_type for action in ACTIONS.values()},
    "action": {vocabulary.ACTION},
}
# Docker Sandboxes' reference names these, so a policy that was written for it may too.
_DOCKER_ONLY = {
    "principal": ("role", "tenant"),
    "resource": ("category",),
    "context": ("oauth_scopes",),
}


def check(rule: Rule, declared: Declared) -> Iterator[Finding]:
    for node in expressions.walk(rule.condition):
        operator, body = expressions.parts(node)
        if operator in (".", "has"):
            yield from _attribute(rule, node, declared)
        elif operator == "is":
            yield from _entity_type(rule, node, body["entity_type"])
        elif operator == "hasTag" and declared.is_complete:
            tags = {tag for kind in _owners(body["left"]) for tag in declared.tags[kind]}
            name = body["right"].get("Value")
            if _owners(body["left"]) and isinstance(name, str) and name not in tags:
                advice = did_you_mean(name, tags) or "; declare it there"
                yield finding_at(rule, body["right"], f'entities/ has no tag "{name}"{advice}')
        elif uid := expressions.entity_literal(node):
            yield from _entity(rule, node, uid, declared)


def _entity_type(rule: Rule, node: Expression, kind: str) -> Iterator[Finding]:
    if kind not in ENTITY_TYPES:
        nearest = did_you_mean(f"MCP::{kind.rpartition('::')[2]}", ENTITY_TYPES, closeness=0.75)
        advice = nearest or f"; the types are {', '.join(ENTITY_TYPES)}"
        yield finding_at(rule, node, f'unknown entity type "{kind}"{advice}', "error")


def _entity(rule: Rule, node: Expression, uid: Uid, declared: Declared) -> Iterator[Finding]:
    yield from _entity_type(rule, node, uid.type)
    if uid.type == vocabulary.ACTION and uid.id not in ACTIONS:
        advice = did_you_mean(uid.id, ACTIONS) or f"; the actions are {', '.join(ACTIONS)}"
        yield finding_at(rule, node, f'unknown action "{uid.id}"{advice}', "error")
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
    elif (owners := _owners(body["left"])) and declared.is_complete:
        known = declared.attribute_names(owners)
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
    is_harmless = body in tests and not did_you_mean(name, known, closeness=0.8)
    if is_harmless and "has" not in node:
        return
    advice = did_you_mean(name, known) or f"; the attributes are {', '.join(sorted(known))}"
    if not known:
        advice = "; declare it in entities/"
    problem = f'unknown attribute "{name}"{advice}'
    yield finding_at(rule, node, problem, "warning" if is_harmless else "error")


def _owners(node: Expression) -> set[str]:
    """The types that this entity expression can have, if they are known."""
    if uid := expressions.entity_literal(node):
        return {uid.type}.intersection(ENTITY_TYPES)
    return _TYPES_OF.get(node.get("Var", ""), set())

"""What a policy says of a principal and an item, whatever the arguments and the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from gateway.policy import expressions, vocabulary
from gateway.policy.checks.locations import listed
from gateway.policy.compile.profiles import Profile
from gateway.policy.context import accessed
from gateway.policy.context.keys import ARGS, KEYS
from gateway.policy.decision import DEFAULT_ALLOW, DEFAULT_DENY
from gateway.policy.engine.partial import ERROR, FALSE, TRUE, ResidualRule
from gateway.policy.engine.policy import Policy
from gateway.policy.expressions import CONNECTIVES, CONTEXT, Expression
from gateway.workbench.normalized import Level, copy_of, level_of

Verdict = Literal["allowed", "approval", "depends", "denied", "unknown"]

_VERDICTS: tuple[Verdict, ...] = ("allowed", "approval", "approval", "denied")
# Replaces a test on the sandbox. Partial evaluation takes it as true or false, never an error.
_SANDBOX_TEST: Expression = {
    "has": {"left": expressions.access(CONTEXT, ARGS), "attr": "a test on the sandbox"}
}
_PRINCIPAL: Expression = {"Var": "principal"}


@dataclass(frozen=True)
class Cell:
    """The range of outcomes that a principal can get for an item, and the deciding rules."""

    verdict: Verdict
    rules: tuple[str, ...] = ()
    depends_on: tuple[str, ...] = ()  # Of "arguments", "content", "time", "trackers" and "sandbox".
    note: str = ""  # A cause or a condition other than the rules.
    loosest: Level = Level.DENY
    strictest: Level = Level.DENY
    results: str = ""  # What the rules on `receiveResult` may do to what a call gets back.
    enforced: bool = True  # False if audit mode lets pass what rules would stop or change.


def cell_of(residuals: Sequence[ResidualRule], action: str, profile: Profile | None = None) -> Cell:
    def level(one: ResidualRule) -> Level:
        own = level_of(one.rule)
        if own is Level.APPROVAL and profile and profile.approver == "operator":
            own = Level.OPERATOR
        always_fails = one.rule.effect == "forbid" and one.results == ERROR
        cannot_ask = own and vocabulary.ACTIONS[action].is_by_user
        return Level.DENY if always_fails or cannot_ask else own

    def worst(one: ResidualRule) -> Level:
        return Level.DENY if one.rule.effect == "forbid" and one.results & ERROR else level(one)

    sure = [one for one in residuals if level(one) and not one.results & FALSE]
    permits = [one for one in residuals if one.rule.effect == "permit" and one.results & TRUE]
    unpermitted = Level.DENY if vocabulary.ACTIONS[action].needs_permit else Level.ALLOW
    loosest = max([min(map(level, permits), default=unpermitted), *map(level, sure)])
    certain = [one for one in permits if one.results == TRUE]
    strictest = max([Level.ALLOW if certain else unpermitted, *map(worst, residuals)])
    if loosest == strictest:
        deciding = (one.rule.id for one in (*sure, *certain) if level(one) == loosest)
        rules = tuple(dict.fromkeys(deciding)) or (DEFAULT_DENY if loosest else DEFAULT_ALLOW,)
        return Cell(_VERDICTS[loosest], rules, loosest=loosest, strictest=strictest)
    undecided = [one for one in residuals if one.unknown_parts and (level(one) or not certain)]
    found = {name for one in undecided for part in one.unknown_parts for name in _inputs(part)}
    rules = tuple(one.rule.id for one in undecided)
    return Cell("depends", rules, tuple(sorted(found)), loosest=loosest, strictest=strictest)


def results_text(residuals: Sequence[ResidualRule]) -> str:
    """Such as "results may be masked by pii". `residuals` are those of `receiveResult`."""
    by_effect: dict[str, list[str]] = {}
    for one in residuals:
        effect = "masked" if one.rule.masks and one.results & TRUE else "withheld"
        verb = "may be" if one.results & FALSE else "are"
        by_effect.setdefault(f"{verb} {effect}", []).append(one.rule.id)
    said = (f"{effect} by {listed(rules)}" for effect, rules in by_effect.items())
    return f"results {' and '.join(said)}" if by_effect else ""


def for_any_sandbox(policy: Policy) -> Policy:
    """A copy of the policy in which each test on the sandbox, except its profile, is unknown."""

    def made_unknown(expression: Expression) -> Expression:
        if expressions.parts(expression)[0] in CONNECTIVES:
            return expressions.with_children(expression, made_unknown)
        is_known = CONTEXT not in expressions.walk(expression)
        return _SANDBOX_TEST if is_known and _tests_sandbox(expression) else expression

    return copy_of(policy, made_unknown)


def _tests_sandbox(expression: Expression) -> bool:
    operator, body = expressions.parts(expression)
    if operator in (".", "is", "in") and body["left"] == _PRINCIPAL:
        if operator == ".":
            return bool(body["attr"] != "profile")
        group = body.get("right") or body.get("in") or {"Set": []}
        uids = map(expressions.entity_literal, group.get("Set", [group]))
        return not all(uid and uid.type == vocabulary.PROFILE for uid in uids)
    return expression == _PRINCIPAL or any(map(_tests_sandbox, expressions.children(expression)))


def _inputs(part: Expression) -> set[str]:
    if part == _SANDBOX_TEST:
        return {"sandbox"}
    return {KEYS.get(name, KEYS[ARGS]).depends_on for name in accessed.keys_read(part)}

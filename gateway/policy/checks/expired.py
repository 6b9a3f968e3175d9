"""Reports a rule that can match only at times that are past."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

from gateway.policy import expressions
from gateway.policy.checks.locations import finding_at
from gateway.policy.checks.values import any_of
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import REQUEST_TIME
from gateway.policy.expressions import CONTEXT, Expression

_TIME = expressions.access(CONTEXT, REQUEST_TIME)
_DATE: Expression = {"toDate": [_TIME]}
# The result of `time OPERATOR past`, from now on.
_RESULTS = {"<": False, "<=": False, "==": False, ">": True, ">=": True, "!=": True}


def check(rule: Rule, now: datetime) -> Iterator[Finding]:
    if REQUEST_TIME in rule.text and _from_now_on(rule.condition, now) is False:
        nodes = expressions.walk(rule.condition)
        past = [(time, node) for node in nodes if (time := _time_of(node)) and time < now]
        time, node = max(past, key=lambda pair: pair[0], default=(now, rule.condition))
        problem = f"this rule's dates passed on {time:%Y-%m-%d}, so it can no longer match"
        yield finding_at(rule, node, f"{problem}; remove it, or give it a new date")


def _from_now_on(test: Expression, now: datetime) -> bool | None:
    """The result that the dates alone give a test, or None."""
    operator, body = expressions.parts(test)
    if operator == "!":
        return _negated(_from_now_on(body["arg"], now))
    if operator in ("&&", "||"):
        results = [_from_now_on(one, now) for one in expressions.operands(operator, test)]
        return any_of(results) if operator == "||" else _negated(any_of(map(_negated, results)))
    if operator == "contains":
        items = body["left"].get("Set") or [{}]
        return False if all(_is_past(body["right"], one, now) for one in items) else None
    if operator in _RESULTS and _is_past(body["left"], body["right"], now):
        return _RESULTS[operator]
    if operator in _RESULTS and _is_past(body["right"], body["left"], now):
        return _RESULTS[operator.translate(str.maketrans("<>", "><"))]
    return None


def _is_past(clock: Expression, literal: Expression, now: datetime) -> bool:
    today = now.replace(hour=0, minute=0, second=0, microsecond=0)
    time = _time_of(literal)
    return time is not None and (
        (clock == _TIME and time < now) or (clock == _DATE and time < today)
    )


def _time_of(node: Expression) -> datetime | None:
    with suppress(LookupError, TypeError, ValueError):
        time = datetime.fromisoformat(node["datetime"][0]["Value"])
        return time if time.tzinfo else time.replace(tzinfo=UTC)
    return None


def _negated(result: bool | None) -> bool | None:
    return None if result is None else not result

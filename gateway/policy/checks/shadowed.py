"""Reports a plain permit that is shadowed: an approval rule matches whenever it does."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from gateway.policy import expressions, vocabulary
from gateway.policy.checks.flow import actions_of
from gateway.policy.checks.targets import compared_with
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.rules import Rule
from gateway.policy.expressions import Expression
from gateway.protocol import encode

_ALWAYS = encode(expressions.TRUE)


def check(rules: Sequence[Rule]) -> Iterator[Finding]:
    # A forbid with @unlessApproved needs a permit beside it, so it shadows none.
    asking = (rule for rule in rules if rule.effect == "permit" and rule.approval is not None)
    approvals = {rule: _tests(rule.condition) for rule in asking}
    if not approvals:
        return
    # Index the approval rules by their rarest test, so that a permit is compared with few.
    uses = Counter(test for tests in approvals.values() for test in tests)
    by_test = defaultdict(list)
    for rule, tests in approvals.items():
        by_test[min(sorted(tests), key=uses.__getitem__)].append(rule)
    for rule in rules:
        if rule.effect != "permit" or rule.approval is not None:
            continue
        own, winners = _tests(rule.condition), []
        for action in actions_of(rule):
            holding = own | _always_true_for(action)
            candidates = (one for test in sorted(holding) for one in by_test.get(test, ()))
            matching = (a for a in candidates if action in a.actions and approvals[a] <= holding)
            winners.append(next(matching, None))
        if winners and all(winners) and (winner := winners[0]):
            problem = (
                f"this permit never allows a call by itself: the approval rule at {winner.file}:"
                f"{winner.line} matches whenever it does; exempt these calls there with `unless`"
            )
            yield Finding(rule.file, rule.line, problem, "warning")


def _always_true_for(action: str) -> set[bytes]:
    kind = vocabulary.ACTIONS[action]
    types = {"principal": kind.principal_type, "resource": kind.resource_type}
    tests = ({"is": {"left": {"Var": name}, "entity_type": one}} for name, one in types.items())
    return {_ALWAYS, *map(encode, tests)}


def _tests(condition: Expression) -> set[bytes]:
    """The tests that must all hold, with the usual spellings of one test made the same."""
    return {encode(_normalized(test)) for test in expressions.operands("&&", condition)}


def _normalized(test: Expression) -> Expression:
    operator, body = expressions.parts(test)
    if operator == "==" and isinstance(flag := body["right"].get("Value"), bool):
        return _normalized(body["left"]) if flag else {"!": {"arg": _normalized(body["left"])}}
    for attribute in ("server", "name"):
        names = [name for _, name in compared_with(test, attribute)]
        is_the_server = operator == "==" and attribute == "server" and "Var" in body["left"]
        if names and None not in names and operator != "!=" and not is_the_server:
            return {attribute: sorted(map(str, names))}
    return expressions.with_children(test, _normalized)

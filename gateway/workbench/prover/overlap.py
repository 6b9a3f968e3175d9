"""Rules out, by their text, the rules that never apply to the same request as a changed one."""

from collections.abc import Sequence

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.engine.index import Fact, RuleIndex
from gateway.policy.vocabulary import ACTIONS, PROFILE, SERVER
from gateway.workbench.prover.formulas import Unsupported
from gateway.workbench.prover.queries import Query
from gateway.workbench.prover.texts import like

_Attribute = tuple[str, ...]  # Such as ("resource", "name").


class _Scope:
    """What a rule requires of the attributes that are texts, such as its tool's name."""

    def __init__(self, rule: Rule, index: RuleIndex, resource_type: str) -> None:
        self._names = {SERVER: "server", PROFILE: "profile"} | {resource_type: "name"}
        self.values: dict[_Attribute | None, set[str]] = {}  # It must have one of them.
        self.patterns: list[tuple[_Attribute | None, list[str]]] = []
        for test, facts in index.leading_tests(rule):
            if "like" in test:
                subject, pattern = test["like"]["left"], test["like"]["pattern"]
                self.patterns.append((expressions.path_of(subject), expressions.pieces_of(pattern)))
            elif facts and len(read := set(map(self._attribute, facts))) == 1 and None not in read:
                self.values[read.pop()] = {fact[3] for fact in facts}

    def excludes(self, other: "_Scope") -> bool:
        if any(
            self.values[one].isdisjoint(other.values[one])
            for one in self.values.keys() & other.values.keys()
        ):
            return True
        try:
            return any(
                attribute in other.values
                and not any(like(one, pieces) for one in other.values[attribute])
                for attribute, pieces in self.patterns
            )
        except Unsupported:
            return False

    def _attribute(self, fact: Fact) -> _Attribute | None:
        variable, operator, subject, _ = fact
        name = {"==": subject, "in": self._names.get(subject)}.get(operator)
        return (variable, name) if name else None


def that_can_overlap(rules: Sequence[Rule], changed: Sequence[Rule], query: Query) -> list[Rule]:
    resource_type = query.resource_type
    types = {"principal": ACTIONS[query.action].principal_type, "resource": resource_type}
    index = RuleIndex([], types, any_uri=query.any_uri)
    wanted = [_Scope(one, index, resource_type) for one in changed]
    scopes = ((rule, _Scope(rule, index, resource_type)) for rule in rules)
    return [rule for rule, scope in scopes if not all(one.excludes(scope) for one in wanted)]

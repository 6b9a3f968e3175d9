"""Indexes each rule by a fact that it requires, so that a request skips unrelated rules.

A rule is skipped only when it is sure to be false. An error is not false, since a `forbid` that
raises one denies. So a test is indexed only if no test before it can raise an error.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gateway.policy import expressions
from gateway.policy.compile.rules import Rule
from gateway.policy.context.keys import ARGS_PATH
from gateway.policy.expressions import Expression
from gateway.policy.vocabulary import ATTRIBUTES, Entity, Uid

# (variable, "in", type, id), (variable, "==", attribute, text) or (variable, "like", attribute,
# prefix). The empty fact holds for every request.
Fact = tuple[str, ...]
ALWAYS: Fact = ()


@dataclass(frozen=True)
class _Test:
    """A test that cannot raise an error. It is false unless one of `needs` holds."""

    needs: frozenset[Fact] | None = None


class RuleIndex:
    """The rules of one action, grouped by the rarest fact that each requires."""

    def __init__(self, rules: Sequence[Rule], types: dict[str, str], *, any_uri: bool) -> None:
        self._types = types
        self._any_uri = any_uri
        needs = [(rule, list(self._needs(rule))) for rule in rules]
        rule_counts = Counter(fact for _, sets in needs for facts in sets for fact in facts)
        self.groups: dict[Fact, list[Rule]] = defaultdict(list)
        for rule, sets in needs:
            rarest = min(
                sets, key=lambda facts: sum(map(rule_counts.__getitem__, facts)), default=None
            )
            for fact in [ALWAYS] if rarest is None else rarest:
                self.groups[fact].append(rule)
        self._prefix_lengths = {len(fact[3]) for fact in self.groups if fact and fact[1] == "like"}

    def facts(self, variable: str, entity: Entity, ancestors: set[Uid]) -> Iterator[Fact]:
        for uid in ancestors:
            yield (variable, "in", *uid)
        for name, value in entity.attributes:
            if isinstance(value, str):
                yield (variable, "==", name, value)
                for length in self._prefix_lengths:
                    yield (variable, "like", name, value[:length])

    def leading_tests(self, rule: Rule) -> Iterator[tuple[Expression, frozenset[Fact] | None]]:
        """Its conditions up to the first that can raise, with the facts that each needs."""
        for conjunct in expressions.operands("&&", rule.condition):
            if (test := self._test(conjunct)) is None:
                return
            yield conjunct, test.needs

    def _needs(self, rule: Rule) -> Iterator[frozenset[Fact]]:
        return (needs for _, needs in self.leading_tests(rule) if needs is not None)

    def _test(self, expression: Expression) -> _Test | None:
        operator, body = expressions.parts(expression)
        if operator in ("&&", "||", "!"):
            tests = [self._test(child) for child in expressions.children(expression)]
            if None in tests:
                return None
            needs = [test.needs for test in tests if test and test.needs is not None]
            if operator == "||" and len(needs) == len(tests):
                return _Test(needs[0] | needs[1])
            return _Test(needs[0] if operator == "&&" and needs else None)
        if isinstance(expression.get("Value"), bool) or self._attribute(expression, bool):
            return _Test()
        if operator == "has":
            path = expressions.path_of(body["left"])
            return _Test() if path and (len(path) == 1 or path == ARGS_PATH) else None
        if operator == "is" and "in" not in body and body["left"].get("Var") in self._types:
            matches = self._types[body["left"]["Var"]] == body["entity_type"]
            return _Test(None if matches else frozenset())
        if operator == "like" and (path := self._attribute(body["left"], str)):
            prefix = _literal_prefix(body["pattern"])
            return self._needing([(path[0], "like", path[1], prefix)]) if prefix else _Test()
        if operator == "contains" and "Set" in body["left"]:
            return self._one_of(body["right"], body["left"]["Set"])
        if operator == "in" and "Var" in body["left"]:
            return self._one_of(body["left"], body["right"].get("Set", [body["right"]]))
        if operator in ("==", "!="):
            left, right = body["left"], body["right"]
            test = self._one_of(left, [right]) or self._one_of(right, [left])
            return test and (test if operator == "==" else _Test())
        return None

    def _one_of(self, subject: Expression, literals: list[Expression]) -> _Test | None:
        uids = [uid for uid in map(expressions.entity_literal, literals) if uid]
        if subject.get("Var") in self._types and len(uids) == len(literals):
            return self._needing([(subject["Var"], "in", *uid) for uid in uids])
        texts = [one["Value"] for one in literals if isinstance(one.get("Value"), str)]
        if (path := self._attribute(subject, str)) and len(texts) == len(literals):
            return self._needing([(path[0], "==", path[1], text) for text in texts])
        if self._attribute(subject, bool) and all("Value" in one for one in literals):
            return _Test()
        return None

    def _needing(self, facts: list[Fact]) -> _Test:
        about_uri = ("uri", self._types["resource"])
        if self._any_uri and any(fact[0] == "resource" and fact[2] in about_uri for fact in facts):
            return _Test()
        return _Test(frozenset(facts))

    def _attribute(self, expression: Expression, kind: type) -> tuple[str, ...] | None:
        """`(variable, attribute)`, if that is what this reads and it is sure to be a `kind`."""
        path = expressions.path_of(expression)
        if path and len(path) == 2 and path[0] in self._types:
            return path if ATTRIBUTES[self._types[path[0]]].get(path[1]) is kind else None
        return None


def _literal_prefix(pattern: list[dict[str, str] | str]) -> str:
    prefix = ""
    for element in pattern:
        if isinstance(element, str):  # "Wildcard"
            break
        prefix += element["Literal"]
    return prefix

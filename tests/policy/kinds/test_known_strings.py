"""Reducing strings, and caching Cedar's answers, changes no decision."""

import random

from gateway.policy import vocabulary
from gateway.policy.decide import PreparedRequest, Request, prepare
from gateway.policy.decision import Outcome
from tests.policy.support import call, declaring, forbid, permit, tool, unless_approved

NAMES = ["a", "b", "c", "?", "??", "tagged", "listed", "box", "t", "other", "x.y"]
SANDBOX = vocabulary.sandbox("box", user="ann", tags={"name": "tagged", "a": "/tagged"})
ANN = '[{"uid": {"type": "MCP::User", "id": "ann"}, "attrs": {"names": ["listed", "a"]}}]'
STRINGS = [
    *('"a"', '"?"', '"/a"', '"/b/a"', '""', "principal.name", "resource.name"),
    *('principal.getTag("name")', 'principal.getTag("a")', 'principal.getTag("none")'),
    *("context.path.name", "context.path.text", "context.path.extension", "context.item"),
    *("context.args.word", "context.args.word", "context.args.other"),
    *("{w: context.args.word}.w", '(if resource.readOnly then "b" else context.path.name)'),
]
SETS = [
    *("context.path.parts", "context.path.within", 'MCP::User::"ann".names'),
    *('["a", "b"]', '["/", "/c", "/c/c"]', '[context.path.name, "c"]', "{p: context.path}.p.parts"),
]
TESTS = [
    *("{s} == {s}", "{s} != {s}", "{S}.contains({s})", "{S}.containsAny({S})", "{S} == {S}"),
    *("{S}.containsAll({S})", "{S}.isEmpty()", '{s} like "*t*"', "principal.hasTag({s})"),
    *('{s} like "*e*t*"', '{s} like "?*"', '{s} like "*"', '{s} like ""', '{S} like "a"'),
    *('context.args == {word: "a", other: "b"}', 'context.args.other.a == "b"'),
]


def condition(chance):
    text = chance.choice((" && ", " || ")).join(chance.choices(TESTS, k=chance.randint(1, 2)))
    while "{s}" in text or "{S}" in text:
        text = text.replace("{s}", chance.choice(STRINGS), 1).replace("{S}", chance.choice(SETS), 1)
    return text


def test_generated_rules_decide_as_they_do_on_whole_strings():
    chance, outcomes = random.Random(1), set()
    for _ in range(200):
        rules = [chance.choice((permit, forbid, unless_approved))(condition(chance)), permit()]
        rules = rules[: 1 if rules[0].startswith("permit") else 2]
        more = {"entities/users.json": ANN}
        reduced, whole = (
            declaring("srv/t: {path: [paths], item: [items]}", *rules, **more) for _ in range(2)
        )
        whole.select(SANDBOX, "invokeTool", tool()).known_strings = None
        for _ in range(12):
            paths = ["/" + "/".join(chance.choices(NAMES, k=chance.randint(0, 2))) for _ in "ab"]
            arguments = {"paths": paths[: chance.randint(1, 2)], "word": chance.choice(NAMES)}
            arguments["other"] = chance.choice([*NAMES, 7, ["a"], {"a": "b"}])
            arguments["items"] = chance.choices(NAMES, k=chance.randint(1, 2))
            decision = call(reduced, arguments, principal=SANDBOX)
            assert decision == call(whole, arguments, principal=SANDBOX), (rules, arguments)
            outcomes.add(decision.outcome)
    assert len(outcomes) == 3


def test_texts_that_no_rule_can_tell_apart_are_judged_once():
    policy = declaring("", permit(), forbid('context.args.text like "*secret*"'))

    def prepared(text):
        return prepare(policy, Request(SANDBOX, "invokeTool", tool(), {"text": text}))

    assert prepared("first").allowed_before is None
    assert call(policy, {"text": "first"}, principal=SANDBOX).outcome is Outcome.ALLOW
    assert prepared("second").allowed_before
    assert call(policy, {"text": "a secret"}, principal=SANDBOX).outcome is Outcome.DENY


def test_paths_in_one_folder_are_judged_once():
    rule = permit('context.path.within.contains("/a") && !(context.path.name like ".env*")')
    policy = declaring("srv/t: {path: [paths]}", rule)
    paths = [*(f"/a/{number}" for number in range(1000)), "/a/.env"]
    prepared = prepare(policy, Request(SANDBOX, "invokeTool", tool(), {"paths": paths}))
    assert isinstance(prepared, PreparedRequest) and len(prepared.readings) == 2

"""What counts as widening, with no tool or sandbox known."""

import itertools
import json
import random

import pytest

from gateway.policy import vocabulary
from gateway.policy.source_text import cedar_text
from gateway.workbench.cells import cell_of
from gateway.workbench.diff import Comparison
from gateway.workbench.inventory import Inventory
from gateway.workbench.normalized import NormalizedRevision
from tests.policy.support import (
    approve,
    call,
    forbid,
    permit,
    policy_from,
    policy_of,
    tool,
    unless_approved,
)

CAP = "context.args.amount <= 500"
OPS = 'principal in MCP::Team::"ops"'
ANN = {"uid": {"type": "MCP::User", "id": "ann"}, "parents": [{"type": "MCP::Team", "id": "ops"}]}
JOINED = {"entities/people.json": json.dumps([ANN])}


def edition(given):
    rules, more = given if isinstance(given, tuple) else (given, {})
    files = {"policies/main.cedar": rules} | more
    return NormalizedRevision(policy_from(files), files)


def diff(old, new):
    return Comparison(edition(old), edition(new), Inventory({}, {})).diff()


def profile(text):
    return permit(), {"entities/profiles.yaml": f"default: {{{text}}}"}


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        (permit(CAP), permit(CAP.replace("500", "5000"))),
        (permit(f"{OPS} && {CAP}"), permit(CAP)),
        (permit(CAP), permit(CAP) + permit('resource.name == "not-known-today"')),
        (permit() + forbid("context.args.n > 5"), permit() + forbid("context.args.n > 50")),
        (permit() + forbid(), permit() + forbid(OPS)),
        (approve(), permit()),
        (permit() + forbid(OPS), permit() + unless_approved(OPS)),
        (permit() + unless_approved(OPS), permit()),
        ('@approver("operator") ' + approve(), approve()),
        *[
            (permit(), permit() + permit(action=action))
            for action in ("readResource", "getPrompt", "sample", "listRoots", "register")
        ],
        (permit(OPS), (permit(OPS), JOINED)),
        ((permit() + forbid(OPS), JOINED), permit() + forbid(OPS)),
        (profile("servers: [a]"), profile("servers: [a, b]")),
        (profile("servers: [a]"), profile("servers: all")),
        (profile("mode: static"), profile("mode: dynamic")),
        (profile("enforcement: enforce"), profile("enforcement: audit")),
    ],
)
def test_one_way_widens_and_the_way_back_does_not(narrow, wide):
    assert diff(narrow, wide).widened
    back = diff(wide, narrow)
    assert (back.changed, back.widened) == (True, False)


@pytest.mark.parametrize(
    ("file", "old", "new", "condition"),
    [
        ("arguments", "s/*: {path: [a]}", "s/*: {path: [a, b]}", "context has path"),
        ("arguments", "s/*: {path: a, base: /a}", "s/*: {path: a, base: /b}", "context has path"),
        ("arguments", "s/*: {argv: a}", "s/*: {command: a}", "context has command"),
        (
            "profiles",
            "default: {tags: {a: b}}",
            "default: {tags: {a: c}}",
            'principal.getTag("a") == "c"',
        ),
    ],
)
def test_a_declaration_or_tag_may_widen_only_if_a_rule_reads_it(file, old, new, condition):
    for rules, is_read in ((permit(condition), True), (permit(), False)):
        found = diff(*((rules, {f"entities/{file}.yaml": text}) for text in (old, new)))
        assert (found.changed, found.widened) == (True, is_read)


def test_comments_layout_order_and_ids_are_no_change():
    old = '@id("a") ' + permit(f"{OPS} && {CAP}") + forbid("resource.destructive")
    new = (
        forbid("(resource.destructive)") + '// Why.\n@id("b")' + permit(f"{OPS} }} when {{\n{CAP}")
    )
    assert not diff(old, new).changed


def test_random_policies_never_widen_unnoticed_or_contradict_their_cell():
    chance = random.Random(6)
    tests = [
        OPS,
        "resource.readOnly",
        "context.args has n",
        "context.args.n > 1",
        "context.args.n > 3",
    ]
    tests += [f"!({one})" for one in tests]
    boxes = [vocabulary.sandbox("a"), vocabulary.sandbox("b", teams=["ops"])]
    cases = list(itertools.product(boxes, [tool(), tool(readOnlyHint=True)], [None, 0, 2, 4]))

    def some_rule():
        condition = " && ".join(chance.sample(tests, chance.randint(0, 2))) or "true"
        return chance.choice([permit, permit, approve, forbid, unless_approved])(condition)

    def outcomes(rules):
        policy = policy_of(*rules)
        for box, item, number in cases:
            outcome = call(policy, {"n": number}, None, item, box).outcome
            cell = cell_of(policy.residual_rules(box, "invokeTool", item), "invokeTool")
            assert cell.loosest <= (0, 1, 3)[outcome.strictness] <= cell.strictest
            yield outcome.strictness

    proven = 0
    for _ in range(200):
        old = [some_rule() for _ in range(3)]
        new = [*old[1:], some_rule()]
        looser = [now < was for was, now in zip(outcomes(old), outcomes(new), strict=True)]
        if not diff("\n".join(old), "\n".join(new)).widened:
            proven += 1
            assert not any(looser), (old, new)
    assert proven > 10


@pytest.mark.parametrize(
    "text",
    [
        'context.args.path like "/a\\*b/*" || !(context.args has "a b")',
        'context.args.price.lessThan(decimal("1.5"))',
        "(if resource.readOnly then 1 else -2) * (context.args.n + 1) >= 3",
        '[{"a": 1}].containsAny(context.args["x-y"]) || context.args.tags.isEmpty()',
        'resource is MCP::Tool in MCP::Server::"s"',
    ],
)
def test_a_condition_is_shown_as_it_was_written(text):
    assert cedar_text(policy_of(permit(text)).rules[0].condition) == text

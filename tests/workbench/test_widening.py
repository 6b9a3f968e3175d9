"""What counts as widening, with no tool or sandbox known."""

import itertools
import json
import random
import re

import pytest

from gateway.policy import vocabulary
from gateway.policy.source_text import cedar_text
from gateway.workbench import causes, cell_changes
from gateway.workbench.cells import cell_of
from gateway.workbench.coverage import unproven
from tests.policy.generated import entity
from tests.policy.support import (
    approve,
    call,
    forbid,
    permit,
    policy_of,
    tool,
    track,
    unless_approved,
)
from tests.workbench.support import diff_of, revision_of

CAP = "context.args.amount <= 500"
ENV = 'context.args.path like "*.env"'
OPS = 'principal in MCP::Team::"ops"'
ANN = {"uid": {"type": "MCP::User", "id": "ann"}, "parents": [{"type": "MCP::Team", "id": "ops"}]}
JOINED = {"entities/people.json": json.dumps([ANN])}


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
        (permit() + forbid(f'{ENV} || context.args.path like "*.key"'), permit() + forbid(ENV)),
        (permit(CAP), permit("!(context.args.amount > 501)")),
        (permit() + forbid(OPS, "listTools"), permit()),
        (
            permit(action="readResource") + forbid(OPS, "subscribeResource"),
            permit(action="readResource"),
        ),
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
    assert diff_of(narrow, wide).verdict == "widens"
    back = diff_of(wide, narrow)
    assert (back.changed, back.widened, back.verdict) == (True, False, "proved")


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
        found = diff_of(*((rules, {f"entities/{file}.yaml": text}) for text in (old, new)))
        assert (found.changed, found.widened) == (True, is_read)


def test_a_rule_that_is_rewritten_in_other_terms_is_proved_both_ways():
    one, other = (
        permit(f"{OPS} && {CAP}"),
        permit(OPS) + forbid(f"{OPS} && 500 < context.args.amount"),
    )
    assert [diff_of(one, other).verdict, diff_of(other, one).verdict] == ["proved", "proved"]


def test_an_unknown_names_the_rule_and_the_test():
    local = "ip(context.args.host).isLoopback()"
    old, new = ('@id("local") ' + permit(one) for one in (f"{local} && resource.readOnly", local))
    found = diff_of(old, new)
    assert (found.verdict, found.widened, found.examples) == ("unknown", True, [])
    assert found.causes[0].reason == f"the solver cannot evaluate `{local}` in rule local"
    assert diff_of(new, old).verdict == "proved"


@pytest.mark.parametrize(
    ("old", "new", "arguments"),
    [
        (permit() + permit("context has path"), permit(), {"path": "~/file"}),
        (permit() + permit(CAP), permit() + permit("context.args has amount"), {"amount": 1e30}),
        (permit() + permit("context.args has n"), permit(), {"N": 1}),
    ],
)
def test_to_stop_reading_an_argument_lets_an_unusable_one_through(old, new, arguments):
    (example,) = diff_of(*((one, declared("path: path")) for one in (old, new))).examples
    assert "no longer refused" in example.note
    assert example.arguments == arguments
    assert example.before.reason.startswith("argument") and example.after.outcome == "allow"


def test_to_stop_judging_a_reading_is_not_proved():
    """Of the values that a rule can see, the new forbid stops more. But "5" is no longer also 5."""
    old, new = (permit() + forbid(one) for one in ("context.args.n == 5", 'context.args.n != "5"'))
    schema = {"properties": {"n": {"type": ["string", "integer"]}}}
    assert [call(policy_of(one), {"n": "5"}, schema).outcome for one in (old, new)] == [
        "deny",
        "allow",
    ]
    assert diff_of(old, new).widened


def declared(text):
    return {"entities/arguments.yaml": f"'*': {{{text}}}"}


def team(**attributes):
    return {"entities/people.json": json.dumps([entity("Team", "t", **attributes)])}


IN_A = 'context has path && context.path.within.contains("/a")'
LOOKED = track('@track("n")', f'resource.name == "look" && !({IN_A})') + permit(
    'resource.name == "look" || context.past.n.count > 0'
)
PROMPTS = permit(action="getPrompt") + track('@track("n") @value("id")')
READS = permit(action="readResource")
BY_ID = permit('MCP::Team::"t".ids.contains(context.args.id)')


@pytest.mark.parametrize(
    ("old", "new"),
    [
        pytest.param(
            permit() + forbid("context.args has a && context.args.a has b && context.args.a.b"),
            permit() + forbid("context.args has a"),
            id="a default inside an object that is left out",
        ),
        pytest.param(
            (permit() + forbid(IN_A), declared("path: files")),
            (permit() + forbid(IN_A), declared("path: [files, files.path]")),
            id="a declaration below another",
        ),
        pytest.param(
            (permit() + forbid(IN_A), declared("path: files, url: files.link")),
            (
                permit() + forbid(IN_A) + forbid("context has url"),
                declared("path: files, url: files.link"),
            ),
            id="a rule on a kind that is declared below another",
        ),
        pytest.param(
            (LOOKED, declared("path: p")),
            (LOOKED, declared("path: [p, q]")),
            id="a call that counts for any one of its items",
        ),
        pytest.param(
            READS + forbid("true", "listResources"),
            READS + forbid('resource.uri like "*"', "listResources"),
            id="a resource template",
        ),
        pytest.param(
            (BY_ID, team(ids=["1", 2])), (BY_ID, team(ids=["1"])), id="an attribute's types"
        ),
        pytest.param(
            PROMPTS + forbid("context.past.n.seen && context.past.n.count < 0", "getPrompt"),
            PROMPTS,
            id="a prompt's argument that a tracker reads",
        ),
    ],
)
def test_what_only_seems_tighter_is_not_proved(old, new):
    assert diff_of(old, new).widened


def test_a_repository_in_an_attribute_matches_in_any_letter_case():
    rules = permit() + forbid('principal in MCP::Team::"t".repo')
    files = team(repo={"__entity": {"type": "MCP::Repository", "id": "Acme/Shop"}})
    sandbox = vocabulary.sandbox("a", repositories=["acme/shop"])
    assert call(revision_of((rules, files)).policy, principal=sandbox).outcome == "deny"
    assert diff_of((rules, files), (permit(), files)).examples[0].sandbox["repos"] == ["acme/shop"]


@pytest.mark.parametrize("value", [{"__extn": 1}, {"__extn": {"x": 1}}, {"__entity": "x"}])
def test_an_odd_attribute_breaks_nothing(value):
    old, new = ((permit(one), team(odd=value)) for one in ('MCP::Team::"t" has odd', "false"))
    assert diff_of(old, new).verdict == "proved"


def test_a_detector_with_a_long_repeat_gives_an_example():
    files = {"entities/detectors.yaml": "token: 'tk-[a-z]{20,}'"}
    rules = permit() + forbid('context.found.contains("token")')
    (example,) = diff_of((rules, files), (permit(), files)).examples
    assert re.fullmatch("tk-[a-z]{20,}", example.arguments["content"])


def test_edits_past_the_last_example_are_still_proved():
    permits = "\n".join(permit(f'resource.name == "t{n}"') for n in range(22))
    found = diff_of(permit("false"), f'{permits}\n@id("last") {forbid(OPS)}')
    assert len(found.examples) == 20
    assert {one.subject: one.direction for one in found.causes}["rule last"] == "does not widen"


def test_each_cause_has_its_own_effect_and_example():
    rules = '@id("cap") ' + permit(f"{OPS} && {CAP}") + '@id("env") ' + forbid(ENV)
    changed = rules.replace("500", "600").replace("*.env", "*env")
    leaves = {
        "entities/people.json": json.dumps([ANN | {"uid": {"type": "MCP::User", "id": "bob"}}])
    }
    found = diff_of((rules, leaves), (changed, JOINED))
    assert {one.subject: one.direction for one in found.causes} == {
        "rule cap": "widens",
        "rule env": "does not widen",
        'MCP::User::"ann"': "widens",
        'MCP::User::"bob"': "does not widen",
    }
    cap, ann = found.examples
    assert 500 < cap.arguments["amount"] <= 600
    assert (ann.sandbox["user"], ann.sandbox["teams"]) == ("ann", [])


def people(joined=()):
    users = [
        entity("User", f"u{n}", [("Team", "ops" if n % 2 or n in joined else "web")])
        for n in range(600)
    ]
    return {"entities/people.json": json.dumps(users)}


def test_one_user_among_many_is_found_and_a_team_is_not_taken_for_a_name():
    (example,) = diff_of((permit(OPS), people()), (permit(OPS), people([412]))).examples
    assert example.sandbox["user"] == "u412"
    assert diff_of((permit(OPS), people([412])), (permit(OPS), people())).verdict == "proved"
    for user, verdict in (("u3", "proved"), ("u4", "widens")):
        more = permit(OPS) + permit(f'principal.user == "{user}"')
        assert diff_of((permit(OPS), people()), (more, people())).verdict == verdict


def test_users_that_no_rule_tells_apart_are_judged_once(monkeypatch):
    judged, real = [], cell_changes.cell_of
    monkeypatch.setattr(cell_changes, "cell_of", lambda *given: judged.append(1) or real(*given))
    rule = permit(f'{OPS} && resource.name == "mcp-add"', "invokePrimordial")
    found = diff_of((permit(), people()), (permit() + rule, people()))
    assert sum(one.who.startswith("user") for one in found.cells) == 300
    assert len(judged) < 10


def test_an_example_finds_its_permit_among_many_rules():
    others = [
        permit(f'resource.name == "t{n}"') + forbid(f'resource.server == "s{n}"')
        for n in range(300)
    ]
    rules = "\n".join([*others, permit('resource.name like "p*" && resource.openWorld')])
    for name, verdict in (("pay", "widens"), ("never", "proved")):
        assert diff_of(rules + forbid(f'resource.name == "{name}"'), rules).verdict == verdict


@pytest.mark.parametrize(
    "condition",
    [
        'datetime("2030-01-01T00:30:00+0100").toDate() == datetime("2029-12-31")',
        'datetime("1969-12-31T23:00:00Z").toTime() == duration("23h")',
        'datetime("2030-01-02").durationSince(datetime("2030-01-01")) < duration("1d1ms")',
        'duration("-1h59m").toHours() == -1',
        'datetime("2030-02-30") < datetime("2031-01-01")',
        'decimal("-0.5").lessThan(decimal("0.0"))',
        'decimal("1.00001").lessThan(decimal("2.0"))',
        'ip("10.0.0.0/7").isInRange(ip("10.0.0.0/8"))',
        'ip("::ffff:a00:1").isInRange(ip("10.0.0.0/8"))',
        'ip("127.0.0.1/4").isLoopback()',
        'ip("ff02::1").isMulticast() && ip("::1").isIpv6()',
        "9223372036854775807 + 1 > 0",
        "-9223372036854775807 - 1 < 2 * -3",
        '"a*\\n" like "a\\**" && !("ab" like "a\\*") && "[é" like "[*"',
        '[1, "1"].containsAll([1]) && [1, 2, 2] == [2, 1] && 1 != true',
        "{a: {b: 1}}.a has b && !({a: 1} has b)",
        '1 < "2"',
        'MCP::Team::"a" in [MCP::Team::"a", 1]',
        '(if 1 == 1 then "x" else 1) like "x"',
    ],
)
def test_a_constant_test_comes_out_as_in_cedar(condition):
    for test in (condition, f"!({condition})"):
        holds = call(policy_of(permit(test))).outcome == "allow"
        assert diff_of(permit("false"), permit(test)).verdict == ("widens" if holds else "proved")


def test_the_released_functions_still_answer():
    old, new = revision_of(permit(CAP)), revision_of((permit(), JOINED))
    assert [one.direction for one in causes.rule_causes(old, new)] == ["widens"]
    assert [one.change for one in causes.entity_causes(old, new)] == ['joins MCP::Team::"ops"']
    assert list(causes.profile_causes(old, new)) == []
    assert list(unproven(old, old.policy.rules, new, new.policy.rules)) == new.policy.rules
    assert list(unproven(new, new.policy.rules, old, old.policy.rules)) == []


def test_comments_layout_order_and_ids_are_no_change():
    old = '@id("a") ' + permit(f"{OPS} && {CAP}") + forbid("resource.destructive")
    new = (
        forbid("(resource.destructive)") + '// Why.\n@id("b")' + permit(f"{OPS} }} when {{\n{CAP}")
    )
    assert not diff_of(old, new).changed


def test_random_policies_never_contradict_their_cell():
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

    for _ in range(400):
        policy = policy_of(*(some_rule() for _ in range(3)))
        for box, item, number in cases:
            outcome = call(policy, {"n": number}, None, item, box).outcome
            cell = cell_of(policy.residual_rules(box, "invokeTool", item), "invokeTool")
            assert cell.loosest <= (0, 1, 3)[outcome.strictness] <= cell.strictest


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

from datetime import UTC, datetime

import pytest

from gateway.policy import vocabulary
from gateway.policy.compile.revision import compile_revision
from gateway.policy.decide import Request, decide
from tests.policy.support import (
    SANDBOX,
    SERVER,
    approve,
    call,
    forbid,
    is_listed,
    permit,
    policy_from,
    policy_of,
    tool,
    unless_approved,
)

RAISES = "context.args.missing > 1"


@pytest.mark.parametrize(
    ("rules", "outcome", "code", "line"),
    [
        ([forbid(), permit("context.args.x == 1")], "deny", "INVALID_REQUEST", 2),
        ([permit(), approve(), forbid()], "deny", "POLICY_DENY", 3),
        ([permit(), forbid(RAISES)], "deny", "POLICY_EVALUATION_FAILED", 2),
        ([permit(), forbid("resource.missing")], "deny", "POLICY_EVALUATION_FAILED", 2),
        ([permit(), forbid('1 && resource.name == "u"')], "deny", "POLICY_EVALUATION_FAILED", 2),
        ([], "deny", "DEFAULT_DENY", None),
        ([permit(RAISES)], "deny", "DEFAULT_DENY", None),
        ([approve(RAISES)], "deny", "DEFAULT_DENY", None),
        ([approve()], "approval", None, 1),
        ([permit(), approve()], "approval", None, 2),
        ([permit(), approve(RAISES)], "approval", None, 2),
        ([permit(RAISES), permit(), approve("false"), forbid("false")], "allow", None, 2),
    ],
)
def test_the_first_line_that_applies_wins(rules, outcome, code, line):
    decision = call(policy_of(*rules), {"x": "text"})
    assert (decision.outcome, decision.code, decision.revision) == (outcome, code, "revision")
    assert decision.rule == (f"policies/main.cedar:{line}" if line else "default-deny")


def test_annotations_reach_the_decision():
    denial = call(policy_of(forbid(), '@id("no") @reason("ask Ops")' + forbid()))
    assert (denial.rule, denial.reason) == ("no", "ask Ops")
    approval = call(policy_of(approve(), '@approver("operator")' + approve()))
    assert (approval.reason, approval.operator_only) == ("check", True)
    assert not call(policy_of(approve())).operator_only
    assert call(policy_of("@requireApproval " + permit())).outcome == "approval"


@pytest.mark.parametrize(
    ("rule", "outcome"),
    [
        (permit("!(context has request_time)", "register"), "allow"),
        (approve("true", "register"), "deny"),
    ],
)
def test_registering_has_no_time_and_no_approval(rule, outcome):
    request = Request(vocabulary.user("owner"), "register", SERVER)
    assert decide(policy_of(rule), request).outcome == outcome


def test_a_decision_on_the_time_is_not_kept():
    policy = policy_of(permit('context.request_time < datetime("2030-01-01")'))
    times = [datetime(year, 1, 1, tzinfo=UTC) for year in (2029, 2030)]
    requests = [Request(SANDBOX, "invokeTool", tool(), time=time) for time in times]
    assert [decide(policy, request).outcome for request in requests] == ["allow", "deny"]


def test_a_subscription_needs_no_permit():
    request = Request(SANDBOX, "subscribeResource", vocabulary.resource(SERVER, "file:///a"))
    assert decide(policy_of(), request).outcome == "allow"
    assert decide(policy_of(forbid("true", "subscribeResource")), request).outcome == "deny"


def test_hints_that_are_missing_or_malformed_are_the_least_trusting():
    worst = "resource.destructive && resource.openWorld"
    policy = policy_of(permit(worst + " && !resource.readOnly && !resource.idempotent"))
    assert call(policy, resource=tool()).outcome == "allow"
    assert call(policy, resource=tool(readOnlyHint="true", destructiveHint=0)).outcome == "allow"
    assert call(policy, resource=tool(readOnlyHint=True)).outcome == "deny"


IDS = ["a", "A", "a ", " a", '"a"', 'a"', "a\\", "a\\n", "a\n", "a\0", "a\u200b", "\uff41", ""]
IDS += ["\u00e9", "e\u0301", "a-b", "a_b", "a.b", "a*", 'MCP::Tool::"a"', "\\u{61}"]


@pytest.mark.parametrize("test", ["resource == MCP::Tool::{}", "resource.name == {}"])
def test_ids_are_never_cleaned_into_one_another(test):
    literals = ['"' + "".join(f"\\u{{{ord(c):x}}}" for c in name) + '"' for name in IDS]
    rules = [f'@id("{n}")' + permit(test.format(text)) for n, text in enumerate(literals)]
    # An unknown part in front keeps the index out of it, so that Cedar compares the ids too.
    unindexed = [rule.replace("when {", "when { context.args == {} &&") for rule in rules]
    for policy in (policy_of(*rules), policy_of(*unindexed)):
        for position, name in enumerate(IDS):
            assert call(policy, resource=tool(name)).rules == (str(position),)


def test_tools_of_one_name_on_two_servers_stay_apart():
    policy = policy_of(permit('resource in MCP::Server::"srv"'))
    assert call(policy).outcome == "allow"
    assert call(policy, resource=tool(server=vocabulary.server("Srv"))).outcome == "deny"


def test_a_repository_matches_in_any_letter_case():
    policy = policy_of(permit('principal in MCP::Repository::"Acme/App"'))
    principal = vocabulary.sandbox("box", repositories=["ACME/app"])
    assert call(policy, principal=principal).outcome == "allow"
    assert call(policy).outcome == "deny"


def test_a_profile_folder_binds_that_profile_only():
    files = {"entities/profiles.yaml": "ci:", "policies/profiles/ci/a.cedar": permit()}
    policy = policy_from(files)
    assert call(policy, principal=vocabulary.sandbox("box", "ci")).outcome == "allow"
    assert call(policy).outcome == "deny"


def test_a_recorded_entity_is_the_same_entity():
    for entity in (tool(server=vocabulary.server("s", args=["-v"])), SANDBOX):
        assert vocabulary.Entity.from_record(entity.to_record()) == entity


@pytest.mark.parametrize(
    ("rules", "listed"),
    [
        ([approve()], True),
        ([permit("context.args.x == 1")], True),
        ([permit("context.args.x == 1 && resource.readOnly")], False),
        ([permit(), forbid("context.args.x == 1")], True),
        ([permit(), forbid("context.args.x == 1 || resource.destructive")], False),
        ([permit(), forbid("resource.missing")], False),
        ([permit(), forbid("true", "listTools")], False),
        ([permit(), forbid("context.args has x", "listTools")], True),
        ([permit("true", "listTools")], False),
    ],
)
def test_listing(rules, listed):
    assert is_listed(policy_of(*rules)) == listed


def test_hiding_a_tool_does_not_forbid_its_calls():
    assert call(policy_of(permit(), forbid("true", "listTools"))).outcome == "allow"


@pytest.mark.parametrize(
    ("condition", "listed"),
    [
        ('resource.uri like "file:///docs/*"', True),
        ('resource == MCP::Resource::"file:///a"', True),
        ('resource in MCP::Server::"other"', False),
        ('resource.uri like "file:*" && resource.server == "other"', False),
    ],
)
def test_a_template_is_listed_unless_every_uri_is_denied(condition, listed):
    policy = policy_of(permit(condition, "readResource"))
    template = vocabulary.resource(SERVER, "file:///{path}")
    assert is_listed(policy, template, "readResource", any_uri=True) == listed


def test_only_the_rules_that_can_apply_are_selected():
    policy = policy_of(*(permit(f'resource.name == "t{n}" && context.args.x') for n in range(50)))
    assert [rule.line for rule in policy.select(SANDBOX, "invokeTool", tool("t7")).rules] == [8]


@pytest.mark.parametrize(
    ("rules", "outcome", "listed"),
    [
        ((permit(), unless_approved()), "approval", True),
        ((permit(), unless_approved("false")), "allow", True),
        ((unless_approved(),), "deny", False),
        ((permit(), unless_approved(), forbid()), "deny", False),
        ((permit(), unless_approved("context.args.missing")), "deny", True),
        ((permit(), unless_approved("resource.missing")), "deny", False),
        ((permit(), '@unlessApproved("") forbid (principal, action, resource);'), "approval", True),
    ],
)
def test_unless_approved_asks_in_place_of_denying_and_grants_nothing(rules, outcome, listed):
    policy = policy_of(*rules)
    assert (call(policy).outcome, is_listed(policy)) == (outcome, listed)


def holds(condition, sandbox, **files):
    policy = policy_from({"policies/main.cedar": permit(condition)} | files)
    return call(policy, principal=sandbox).outcome == "allow"


def test_a_rule_can_read_who_is_asking():
    box = vocabulary.sandbox("box", user="ann", repositories=["Acme/Shop"])
    assert holds('principal.user == "ann" && principal.repositories == ["acme/shop"]', box)
    assert holds(
        'principal.user == "" && principal.repositories.isEmpty()', vocabulary.sandbox("b")
    )


def test_a_released_policy_keeps_its_own_attribute_of_that_name():
    own = {
        "entities/a.json": '[{"uid": {"type": "MCP::Sandbox", "id": "a"}, "attrs": {"user": 1}}]'
    }
    assert holds("principal.user == 1", vocabulary.sandbox("a", user="ann"), **own)
    assert not holds("principal has user", vocabulary.sandbox("b", user="ann"), **own)


@pytest.mark.parametrize(
    ("user", "tags", "home"),
    [
        ("ann", {}, "/home/ann/box"),
        ("{sandbox}", {}, "/home/{sandbox}/box"),
        ("ann", {"home": "/srv"}, "/srv"),
        *((user, {}, None) for user in (None, ".", "..", "ann/../bob")),
    ],
)
def test_a_profile_fills_in_its_tags_unless_a_name_is_a_path(user, tags, home):
    files = {"entities/profiles.yaml": 'default: {tags: {home: "/home/{user}/{sandbox}", a: b}}'}
    test = f'principal.getTag("home") == "{home}"' if home else '!principal.hasTag("home")'
    box = vocabulary.sandbox("box", user=user, tags=tags)
    assert holds(f'{test} && principal.hasTag("a")', box, **files)


@pytest.mark.parametrize(
    ("value", "problem"), [('"{usr}"', "only {user}"), ("{user}", "put quotes")]
)
def test_a_mistake_in_a_profiles_tag_is_refused(value, problem):
    files = {"entities/profiles.yaml": f"default:\n  tags:\n    home: {value}"}
    (error,) = compile_revision(files).errors
    assert error.line == 3 and problem in error.message

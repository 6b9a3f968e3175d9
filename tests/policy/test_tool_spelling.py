"""`server:tool` is taken as `server/tool`, except in a rule, where neither names a tool."""

import pytest

from gateway.policy.checks import check_revision
from gateway.policy.testing.runner import run_cases
from tests.policy.support import call, declaring, permit, policy_of, tool


def test_arguments_are_declared_in_either_spelling():
    policy = declaring("srv:t: {path: [to]}", permit('context.path.text == "/a"'))
    assert policy.declarations[0].pattern == "srv/t"
    assert call(policy, {"to": "/b/../a"}).outcome == "allow"


def test_cases_take_either_spelling():
    policy = policy_of(permit('resource.server == "srv" && resource.name == "a:b/c"'))
    cases = """
tools: {"srv:a:b/c": {readOnly: true}}
cases:
  - {tool: "srv/a:b/c", expect: allow}
  - {tool: "srv:a:b/c", expect: allow}
"""
    results = run_cases(policy, {"policies/tests/a.yaml": cases}).results
    assert [(one.status, one.case.name) for one in results] == [("passed", "tool srv/a:b/c")] * 2
    assert all(dict(one.case.resource.attributes)["readOnly"] for one in results)


def test_a_uri_is_not_taken_for_a_server_and_a_name():
    cases = 'cases: [{resource: "file:///a", expect: deny}]'
    (found,) = run_cases(policy_of(permit()), {"policies/tests/a.yaml": cases}).unreadable
    assert "SERVER/file:///a" in found.message


@pytest.mark.parametrize("known", [None, {"srv": [{"name": "t"}]}, {"srv": []}])
@pytest.mark.parametrize("test", ['resource == MCP::Tool::"srv:t"', 'resource.name == "srv/t"'])
def test_a_rule_that_prefixes_a_tool_is_told_the_repair(test, known):
    (found,) = check_revision({"policies/a.cedar": permit(test)}, known).findings
    assert found.severity == "warning"
    assert 'write `resource.server == "srv" && resource.name == "t"`' in found.message
    assert call(policy_of(permit(test))).outcome == "deny"


def test_a_tool_may_have_a_slash_in_its_own_name():
    rule = permit('resource.name == "a/t"')
    assert check_revision({"policies/a.cedar": rule}, {"srv": [{"name": "a/t"}]}).findings == []
    assert call(policy_of(rule), resource=tool("a/t")).outcome == "allow"

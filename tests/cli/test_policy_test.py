import json
import os
from xml.etree import ElementTree

import pytest

from gateway.revisions.folder import write_starter
from tests.harness.gateway import run_cli

MINE = """\
cases:
  - name: "<a> & \\"b\\" ]]> \\0 \\e \\uFFFE \u00e9"
    tool: files/write
    expect: allow
"""


@pytest.fixture
def folder(tmp_path):
    write_starter(tmp_path / "rules")
    return tmp_path / "rules"


@pytest.fixture
def policy_test(folder, tmp_path):
    def run(*flags, status=0):
        environment = os.environ | {"CEDARGATE_HOME": str(tmp_path / "home")}
        done = run_cli("policy", "test", folder, *flags, environment=environment, status=status)
        assert not (tmp_path / "home").exists()
        return done.stdout + done.stderr

    return run


def test_a_file_saved_on_windows_passes_and_unreached_rules_are_named(folder, policy_test):
    cases = folder / "policies/tests/starter.yaml"
    cases.write_text(cases.read_text(), encoding="utf-8-sig", newline="\r\n")
    (folder / "policies/mine.cedar").write_text('@id("no") forbid (principal, action, resource);')
    assert policy_test() == "No case reached 1 rule:\n  policies/mine.cedar:1: no\n11 passed\n"


def test_failures_are_shown_and_written_as_junit(folder, policy_test, tmp_path):
    (folder / "policies/tests/mine.yaml").write_text(MINE)
    (folder / "policies/tests/broken.yaml").write_text("csaes: []")
    (folder / "policies/tests/gone.yaml").write_text("only_rules: [gone]\n" + MINE)
    report = tmp_path / "reports/junit.xml"
    broken, failed, skipped, totals = policy_test("--junit", report, status=1).splitlines()
    assert broken == 'policies/tests/broken.yaml:1: unknown key "csaes"; did you mean "cases"?'
    assert failed.startswith("policies/tests/mine.yaml:2: ")
    assert "expected allow, got approval by approve-other-tools" in failed
    assert skipped.startswith('policies/tests/gone.yaml: skipped: only_rules names "gone"')
    assert totals == "11 passed, 1 failed, 1 skipped, 1 error"

    root = ElementTree.parse(report).getroot()
    counts = [root.get(name) for name in ("tests", "failures", "errors", "skipped")]
    assert counts == ["14", "1", "1", "1"]
    name = root.find(".//testcase[failure]").get("name")
    assert name == '<a> & "b" ]]> \\x00 \\x1b \\ufffe \u00e9 (line 2)'


def test_json_has_what_was_expected_and_what_was_decided(folder, policy_test):
    (folder / "policies/tests/mine.yaml").write_text(MINE)
    found = json.loads(policy_test("--json", status=1))
    assert (found["passed"], found["failed"], found["unreached"]) == (11, 1, [])
    assert found["cases"][0]["expected"]["outcome"] == "allow"
    assert found["cases"][0]["actual"]["rules"] == ["approve-other-tools"]


def test_testing_nothing_is_a_failure(folder, policy_test):
    (folder / "policies/tests/starter.yaml").unlink()
    assert "there are no cases in" in policy_test(status=1)


def test_a_policy_that_does_not_compile_is_a_failure(folder, policy_test):
    (folder / "policies/mine.cedar").write_text("permit (")
    assert policy_test(status=1).startswith("policies/mine.cedar:1: syntax error")


def test_an_emptied_policy_does_not_pass_in_silence(folder, policy_test):
    (folder / "policies/starter.cedar").write_text("")
    assert "starter.cedar: warning: the policy has no rule" in policy_test()
    assert len(json.loads(policy_test("--json"))["warnings"]) == 1


def test_a_case_that_lists_only_some_properties_still_passes_with_a_warning(folder, policy_test):
    rule = "forbid (principal, action, resource is MCP::Tool) unless { context.args has repo };"
    (folder / "policies/mine.cedar").write_text(rule)
    case = "{tool: a/b, readOnly: true, args: {repo: x}, expect: allow, "
    case += "schema: {%sproperties: {c: {}}}}"
    (folder / "policies/tests/mine.yaml").write_text(f"cases: [{case % ''}]")
    assert 'warning: case "tool a/b": passes only if the tool takes' in policy_test()
    (folder / "policies/tests/mine.yaml").write_text(f"cases: [{case % 'type: object, '}]")
    assert 'without "repo", which the tool' in policy_test(status=1)

import re
from pathlib import Path

import cedarpy
import pytest

from gateway.policy.compile.revision import files_in_role
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.runner import run_cases
from gateway.revisions.compiler import compile_in_child
from gateway.revisions.folder import read_folder
from gateway.settings import Settings

ROOT = Path(__file__).parents[2]
EXAMPLES = ROOT / "policies/examples"


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("[!.]*")))
def test_an_example_is_clean_formatted_fully_tested_and_in_the_guide(name):
    files = read_folder(EXAMPLES / name, Settings())
    compiled = compile_in_child(files, check=True)
    assert compiled.findings == []
    for text in files_in_role(files, "rules").values():
        assert cedarpy.format_policies(text) == text
    run = run_cases(Policy("example", compiled), files)
    assert (run.findings, run.unreached) == ([], [])
    assert {result.status for result in run.results} == {"passed"}
    assert f"(../policies/examples/{name})" in (ROOT / "docs/policy-guide.md").read_text()


def test_no_rule_id_clashes_when_recipes_are_copied_beside_the_starter():
    text = "".join(path.read_text() for path in ROOT.glob("policies/**/*.cedar"))
    ids = re.findall(r'@id\("(.+?)"\)', text)
    assert {one for one in ids if ids.count(one) > 1} == set()

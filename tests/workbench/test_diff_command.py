"""`policy diff` as a job in CI runs it: with no gateway, or with one that has no policy."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.harness.gateway import run_cli
from tests.policy.support import forbid, permit

RULES = '@id("cap") ' + permit("context.args has n && context.args.n <= 500")


@pytest.fixture
def diff(tmp_path):
    def write(name, rules):
        (folder := tmp_path / name / "policies").mkdir(parents=True, exist_ok=True)
        (folder / "main.cedar").write_text(rules)
        return folder.parent

    def run(rules, *flags, base=RULES, status=0):
        environment = {"PATH": os.environ["PATH"], "CEDARGATE_HOME": str(tmp_path / "home")}
        flags += ("--base", write("base", base)) if base else ()
        return run_cli(
            "policy", "diff", write("new", rules), *flags, environment=environment, status=status
        )

    return run


def test_base_needs_no_gateway_and_makes_no_home(diff, tmp_path):
    proved = diff(RULES.replace("500", "50"), "--fail-on", "widened")
    assert "that is proved" in proved.stdout and not proved.stderr
    found = json.loads(
        diff(RULES.replace("500", "501"), "--fail-on", "widened", "--json", status=1).stdout
    )
    assert (found["widened"], found["examples"][0]["arguments"]) == (True, {"n": 501})
    assert not (tmp_path / "home").exists()


def test_a_mistake_says_which_folder_has_it(diff):
    assert (
        "the base cannot be loaded: policies/main.cedar:1"
        in diff(RULES, base="permit(", status=1).stderr
    )
    assert "the policy was refused: policies/main.cedar:1" in diff("permit(", status=1).stderr
    assert "permit removed" in diff(RULES, base=RULES + permit("resource.nmae")).stdout


def test_a_home_with_only_the_starter_is_named(diff, gateway, tmp_path):
    said = diff(RULES, "--format", "markdown", base=None)
    assert "No policy was ever applied to the home" in said.stderr
    assert "compares with the starter policy" in said.stdout
    gateway.apply_policy(RULES)
    assert not gateway.cli("policy", "diff", tmp_path / "new").stderr


def test_markdown_keeps_names_as_text_and_fits_a_comment(diff):
    odd = '@id("a|b `c` <img> @team\\n# x") ' + permit('resource.name == "x|y"')
    many = "".join(
        f'@id("{"é" * 300}{n}") ' + permit(f'resource.name == "{n}{"x" * 900}"') for n in range(25)
    )
    said = diff(RULES + odd + many + forbid("!resource.reviewed"), "--format", "markdown").stdout
    assert said.startswith("### Policy: widens access\n")
    assert r"| widens | `` rule a\|b `c` <img> @team\n# x `` |" in said
    assert "- Call: `sandbox some-sandbox (profile: default) calls some-server/x|y`" in said
    assert "and 12 more; see --json" in said and len(said) < 65_536


def test_the_guides_job_passes_a_tighter_change_and_stops_a_wider_one(tmp_path):
    guide = (Path(__file__).parents[2] / "docs/policy-guide.md").read_text()
    workflow = yaml.safe_load(re.search(r"```yaml\n(# .github.*?)```", guide, re.DOTALL)[1])
    steps = {one.get("name"): one.get("run") for one in workflow["jobs"]["policy"]["steps"]}
    environment = {
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
    }

    def shell(script, folder):
        options = {
            "cwd": tmp_path / folder,
            "env": environment,
            "capture_output": True,
            "text": True,
        }
        return subprocess.run(["bash", "-ec", script], check=False, **options)

    commit = "git add -A && git -c user.name=test -c user.email=test@invalid commit -qm rules"
    (tmp_path / "origin").mkdir()
    made = shell(
        f"git init -q && cedargate init rules >&2 && {commit} && git rev-parse HEAD", "origin"
    )
    environment["BASE"] = made.stdout.strip()
    recipe = "rules/policies/examples/no-local-commands/policies/*.cedar"
    shell(
        f"cp {recipe} rules/policies && {commit} && git clone -q --depth 1 file://$PWD ../job",
        "origin",
    )
    comment = tmp_path / "job/comment.md"
    assert shell(steps["Compare"], "job").returncode == 0
    assert "proved not to widen" in comment.read_text()
    (tmp_path / "job/rules/policies/no-local-commands.cedar").unlink()
    starter, test = tmp_path / "job/rules/policies/starter.cedar", "unless { resource.reviewed"
    starter.write_text(starter.read_text().replace(test, f'{test} || resource.server == "a"'))
    assert [shell(steps[name], "job").returncode for name in ("Check", "Compare")] == [0, 1]
    assert "**Example** for `rule unreviewed-tools`" in comment.read_text()


def test_a_gateway_does_not_load_the_solver():
    code = "import sys, gateway.app, gateway.workbench.diff; sys.exit('z3' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0

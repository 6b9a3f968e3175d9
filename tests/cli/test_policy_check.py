import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
UNTIDY = "// Why.\npermit(principal,action,resource)when{true}; // So.\n"
TIDY = "// Why.\npermit (principal, action, resource)\nwhen { true }; // So.\n"
NO_SUCH_SERVER = 'forbid (principal, action, resource in MCP::Server::"nowhere");\n'


@pytest.fixture
def write(tmp_path):
    def write(text, name="main.cedar"):
        path = tmp_path / "policies" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.encode())
        return path

    return write


def test_check_without_a_gateway_makes_no_home(run, write, monkeypatch, tmp_path):
    monkeypatch.setenv("CEDARGATE_HOME", str(tmp_path / "home"))
    write(f"\ufeff{NO_SUCH_SERVER}forbid (principal, action, resource)\r\nwhen {{ resource.nme }};")
    output = run("policy", "check", ".", status=1)
    assert output.out.splitlines() == [
        'policies/main.cedar:3: error: unknown attribute "nme"; did you mean "name"?',
        "1 error, 0 warnings",
    ]
    assert "names of servers, tools and arguments were not checked" in output.err
    assert not (tmp_path / "home").exists()


def test_check_uses_a_running_gateways_registry_and_strict_fails_on_warnings(run, write):
    write(NO_SUCH_SERVER)
    assert 'main.cedar:1: warning: no server "nowhere"' in run("policy", "check", ".").out
    report = json.loads(run("policy", "check", ".", "--strict", "--json", status=1).out)
    assert (report["errors"], report["warnings"], report["registry"]) == (0, 1, True)


def test_fmt_keeps_comments_and_modes_and_covers_the_examples(run, write):
    path = write(UNTIDY, "examples/one/policies/a.cedar")
    path.chmod(0o664)
    assert "Would format policies/examples/" in run("policy", "fmt", ".", "--check", status=1).out
    assert path.read_text() == UNTIDY
    run("policy", "fmt", ".")
    assert (path.read_text(), path.stat().st_mode & 0o777) == (TIDY, 0o664)


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("\npermit(principal action,resource);", "main.cedar:2: error: syntax error"),
        (
            "permit(principal,action,resource)\nwhen{[1, // Lost.\n].isEmpty()};",
            "main.cedar:2: error: Cedar's formatter would drop this comment",
        ),
        (f"permit(principal,action,resource)when{{{'(' * 2000}true{')' * 2000}}};", "nest more"),
    ],
    ids=["syntax", "comment", "depth"],
)
def test_fmt_leaves_a_file_that_it_would_harm(run, write, text, problem):
    path, other = write(text), write(UNTIDY, "other.cedar")
    assert problem in run("policy", "fmt", ".", status=1).out
    assert (path.read_text(), other.read_text()) == (text, TIDY)


def test_the_shipped_policies_are_formatted(run):
    assert "already formatted" in run("policy", "fmt", ROOT, "--check").out

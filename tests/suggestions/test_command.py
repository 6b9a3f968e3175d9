"""What the command, its route and its page do besides drafting rules."""

import html
import io
import re
from contextlib import closing
from zipfile import ZipFile

import pytest

from gateway.cli.policy.suggest import _write_all
from gateway.policy.compile.profiles import parse_profiles
from tests.console.support import MARKUP, Visitor, new_token, value_of
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.policy.support import forbid, track
from tests.suggestions.support import PROFILES, suggest

PROFILES_TEXT = """
coder: {enforcement: audit, approver: operator, approval_wait: 90s, tags: {home: "/home/{user}"}}
other: {mode: static, servers: [app], enforcement: audit}
"""
RULES = (
    ALLOW_ALL
    + track('@track("calls") @per("user") @within("24h")')
    + forbid("context.past.calls.count > 999")
    + '@id("cards") @mask("card") '
    + 'forbid (principal, action == MCP::Action::"receiveResult", resource);'
)


@pytest.fixture(scope="module", autouse=True)
def calls(gateway, make_server):
    gateway.apply_policy(RULES, {PROFILES: PROFILES_TEXT, "entities/teams.json": "[]"})
    gateway.add_server(make_server(tool(MARKUP), tool("b")), name="app")
    client = gateway.create_sandbox("app", profile="coder").client()
    client.call(next(name for name in client.tools() if "img" in name))
    gateway.create_sandbox(profile="other").client().call("b")


def test_one_profile_is_drafted_and_what_would_be_lost_is_named(gateway, tmp_path):
    before = gateway.api("GET", "/policy")["revision"]
    drafted = suggest(gateway, tmp_path / "new/draft", "--profile", "coder")

    assert gateway.api("GET", "/policy")["revision"] == before
    for said in (
        "may hold an agent's mistakes",
        'masks: "cards"',
        'trackers: "calls"',
        'server groups: "entities/teams.json"',
        'get no rules: "default"',
    ):
        assert said in drafted.output and said in drafted.comments
    assert 'get no rules: "default"\n' in drafted.output
    assert 'stay in audit mode, so no rule stops their calls: "other"' in drafted.output
    assert [one.name for one in (drafted.folder / "policies/profiles").iterdir()] == ["coder"]
    profiles = parse_profiles(PROFILES, drafted.text(PROFILES))
    enforced = parse_profiles(PROFILES, PROFILES_TEXT.replace("audit", "enforce", 1))
    assert enforced.items() <= profiles.items()


@pytest.mark.parametrize("taken", ["policies/a.cedar", "Entities/a.json", "a.cedar"])
def test_a_folder_that_holds_a_policy_is_left_alone(gateway, tmp_path, taken):
    (tmp_path / taken).parent.mkdir(exist_ok=True)
    (tmp_path / taken).write_text("mine")
    before = set(tmp_path.rglob("*"))
    assert "nothing was written" in gateway.cli("policy", "suggest", tmp_path, status=1).stderr
    assert set(tmp_path.rglob("*")) == before


def test_a_failure_to_write_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match="too long"):
        _write_all(tmp_path / "a/b", {"policies/a.cedar": "", f"entities/{'x' * 300}": ""})
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--since", "2999-01-01"], "there is nothing to draft from"),
        (["--profile", "default"], 'no call of the profile "default"'),
        (["--profile", "codr"], 'did you mean "coder"?'),
        (["--since", "lately"], "is not a time"),
    ],
)
def test_a_mistake_is_named(gateway, tmp_path, flags, message):
    assert message in gateway.cli("policy", "suggest", tmp_path / "a", *flags, status=1).stderr
    assert list(tmp_path.iterdir()) == []


def test_the_console_shows_the_draft_and_hands_it_on(gateway):
    visitor = Visitor(gateway)
    with closing(visitor.http):
        visitor.sign_in(new_token(gateway, "provisioner")["token"])
        assert visitor.get("/policy/suggest?since=7d").status_code == 403
        visitor.sign_in(new_token(gateway, "security")["token"])
        assert "is not a time" in visitor.get("/policy/suggest?since=lately").text

        page = visitor.read("/policy/suggest?since=7d&profile=")
        assert "<img src=x" not in page and MARKUP[1:] in html.unescape(page)

        files = gateway.api("GET", "/policy/suggestion")["files"]
        link = html.unescape(re.search(r'href="([^"]*download=zip)"', page)[1])
        with ZipFile(io.BytesIO(visitor.get(link).content)) as archive:
            unpacked = {one.partition("/")[2]: archive.read(one) for one in archive.namelist()}
        assert unpacked == {path: text.encode() for path, text in files.items()}

        fields = {
            name: list(map(html.unescape, re.findall(rf'name="{name}" value="([^"]*)"', page)))
            for name in ("path", "text")
        }
        preview = visitor.post("/policy/edit", revision=value_of("revision", page), **fields)
        assert preview.is_success and 'name="apply"' in preview.text

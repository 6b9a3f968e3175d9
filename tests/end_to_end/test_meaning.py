"""Rules on kinds at a real gateway: the cases of tests/cases/meaning, and the tools around them."""

import json
from pathlib import Path

import pytest

from gateway import clock
from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.console.support import MARKUP, Visitor, new_token
from tests.harness.client import ERAS

FOLDER = Path(__file__).parents[1] / "cases/meaning"
CASES = json.loads((FOLDER / "calls.json").read_text(encoding="utf-8"))
FILES = read_folder(FOLDER, Settings())
TAGS = {"workspace": "/srv/work/shop"}
PATHS = {"paths": ["a", "/etc/passwd", "b"]}


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.api("PUT", "/policy", {"files": FILES})
    described = [tool | {"description": f"{MARKUP}\n{'long ' * 80}end"} for tool in CASES["tools"]]
    gateway.add_server(made := make_server(*described), name="s")
    return made


@pytest.mark.parametrize("era", ERAS)
def test_every_call(gateway, server, era):
    sandbox = gateway.create_sandbox("s", tags=TAGS)
    client, earlier = sandbox.client(era), len(server.calls())
    assert {tool["name"] for tool in CASES["tools"]} - set(client.tools()) == set(CASES["hidden"])
    for case in CASES["calls"]:
        reply = client.call(case["tool"], case["arguments"])
        outcome = reply.denial["outcome"] if reply.denial else "allow"
        assert outcome == case["outcome"], (case, reply.text)
    assert [(one["name"], one["arguments"]) for one in server.calls()[earlier:]] == [
        (case["tool"], case["arguments"]) for case in CASES["calls"] if case["outcome"] == "allow"
    ]
    records = sandbox.records("tool_invocation")
    assert records[0]["tool_invocation"]["principal"]["tags"] == TAGS
    assert not any(word in json.dumps(records) for word in ("passwd", "other.test", "whoami"))


def test_tags_are_set_at_the_command_line_by_those_who_may_assign(gateway, server):
    gateway.cli("sandbox", "create", "tagged", "--tag", "workspace=/srv/a=b", "--tag", "x=")
    assert "workspace=/srv/a=b, x=" in gateway.cli("sandbox", "inspect", "tagged").stdout
    (created,) = gateway.records("sandbox_change", sandbox="tagged")
    assert created["sandbox_change"]["tags"] == {"workspace": "/srv/a=b", "x": ""}
    assert 'ends in "/"' in gateway.cli("sandbox", "create", "a", "--tag", "home=/srv/a/").stderr
    assert "KEY=VALUE" in gateway.cli("sandbox", "create", "b", "--tag", "x", status=1).stderr
    headers = {"Authorization": f"Bearer {new_token(gateway, 'operator')['token']}"}
    refused = gateway.admin.post("/sandboxes", json={"name": "c", "tags": TAGS}, headers=headers)
    assert refused.status_code == 403 and "sandboxes.assign" in refused.text


def test_inspect_shows_arguments_kinds_and_the_whole_description(gateway, server):
    shown = gateway.cli("mcp", "inspect", "s", "push_files").stdout
    rows = [line.split() for line in shown.splitlines()]
    assert ["files.path", "string", "path", "-", "-"] in rows
    assert ["files.content", "string", "-", "-", "-"] in rows
    assert f"{'long ' * 80}end" in shown
    assert shown in gateway.cli("mcp", "inspect", "s").stdout
    assert 'mean "query"?' in gateway.cli("mcp", "inspect", "s", "qurey", status=1).stderr


def test_explain_shows_the_items_and_the_deciding_rule(gateway, server):
    flags = ("policy", "explain", "--sandbox", gateway.create_sandbox("s", tags=TAGS).name)
    found = gateway.cli_json(*flags, "s/read_many", "--args", json.dumps(PATHS))
    assert [(one["value"]["text"], one["decided"]) for one in found["items"]] == [
        *(("/srv/work/shop/a", False), ("/etc/passwd", True), ("/srv/work/shop/b", False))
    ]
    (permit,) = (rule for rule in found["rules"] if rule["id"] == "own-workspace")
    assert permit["condition"].startswith("context.path.within.contains(")

    shown = gateway.cli(*flags, "s/run", "--args", '{"command": "ls; git commit -an"}').stdout
    assert 'command in argument "command", command 2  <- decided' in shown
    assert 'Decided by no-skipping-hooks:\n  @id("no-skipping-hooks")\n  forbid (' in shown
    assert '  held: context.command.prefixes.contains("git commit")\n' in shown
    shown = gateway.cli(*flags, "s/read", "--args", '{"path": "~"}').stdout
    assert "path: unusable: " in shown and '  error: argument "path" starts with "~"' in shown
    assert "forbid (approval)" in gateway.cli(*flags, "s/send", "--args", "{}").stdout


def test_the_console_shows_all_that_as_text(gateway, server):
    visitor = Visitor(gateway)
    with visitor.http:
        visitor.sign_in(new_token(gateway, "admin")["token"])
        page = visitor.http.get("/servers/s").text
        assert "files.path" in page and f"{'long ' * 80}end" in page and MARKUP not in page
        visitor.post("/create-sandbox", name="made", tags="workspace = /srv/work/shop\r\n\r\na=b")
        assert "workspace=/srv/work/shop, a=b" in visitor.http.get("/sandboxes/made").text
        arguments = json.dumps({"paths": [MARKUP[1:], ".env"]})
        page = visitor.post(
            "/policy/explain", sandbox="made", tool="s/read_many", arguments=arguments
        )
        assert "/srv/work/shop/.env" in page.text and "Otherwise decided by" in page.text
        assert "&lt;img" in page.text and "<img src=x" not in page.text


def test_the_matrix_and_the_diff_know_the_declarations(gateway, server):
    rows = gateway.api("GET", "/policy/matrix")["rows"]
    cells = {row["tool"]: row["cells"]["default"] for row in rows}
    assert cells["s/read"]["depends_on"] == ["arguments", "sandbox"]
    assert cells["s/undeclared"]["verdict"] == cells["s/never_permitted"]["verdict"] == "denied"
    fewer = FILES["entities/arguments.yaml"].replace("[source, destination]", "[source]")
    found = gateway.api(
        "POST", "/policy/diff", {"files": FILES | {"entities/arguments.yaml": fewer}}
    )
    assert [one["change"] for one in found["causes"]] == ["path destination removed"]
    assert {(one["item"], one["direction"]) for one in found["cells"]} == {("s/move", "may widen")}


def test_replay_judges_recorded_items_and_admits_what_it_cannot_know(gateway, server):
    profiles = {"entities/profiles.yaml": "kept: {record_arguments: true}"}
    gateway.api("PUT", "/policy", {"files": FILES | profiles})
    since = clock.timestamp()
    for profile in ("default", "kept"):
        client = gateway.create_sandbox("s", name=profile, profile=profile, tags=TAGS).client()
        assert client.call("move", {"source": "/srv/work/shop/a", "destination": "/b"}).denial
        assert not client.call("fetch", {"url": "https://acme.test"}).denial
    fewer = FILES["entities/arguments.yaml"].replace("[source, destination]", "[source]")
    body = {"files": FILES | profiles | {"entities/arguments.yaml": fewer}, "since": since}
    last = gateway.admin.post("/policy/replay", json=body).text.splitlines()[-1]
    groups = json.loads(last)["result"]["groups"]
    assert {(one["sandbox"], one["tool"], one["after"]) for one in groups} == {
        *(("default", "s/move", "unknown"), ("kept", "s/move", "allow"))
    }

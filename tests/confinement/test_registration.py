"""Confinement as an operator gives, sees and edits it, and as rules see it."""

import json
import shlex
import sys
from contextlib import closing
from pathlib import Path

import pytest

from gateway.revisions.folder import read_folder
from gateway.settings import Settings
from tests.confinement.support import PROBER, Probe, prober
from tests.console.support import Visitor
from tests.harness.gateway import ALLOW_ALL

RECIPE = Path(__file__).parents[2] / "policies/examples/confined-servers"


def test_the_commands_add_show_and_edit_it(open_gateway, work):
    cli, command = open_gateway.cli, ("--", prober()["command"], PROBER)
    added = cli("mcp", "add", "kept", "--read", work, "--allow-host", "API.acme.test", *command)
    assert "warning" not in added.stderr and "api.acme.test" in added.stdout
    assert "unless it has --confine" in cli("mcp", "add", "free", *command).stderr
    rows = {line.split()[0]: line.split() for line in cli("mcp", "ls").stdout.splitlines()}
    assert (rows["NAME"][3], rows["kept"][4], rows["free"][4]) == ("CONFINED", "yes", "no")
    assert PROBER in open_gateway.cli_json("mcp", "inspect", "kept")["program_files"]

    def edit(*flags):
        server = open_gateway.cli_json("mcp", "edit", "kept", *flags)
        return [
            server[key] for key in ("confined", "read_folders", "write_folders", "allowed_hosts")
        ]

    probe = Probe(open_gateway, "kept")
    assert edit("--description", "new") == [True, [str(work)], [], ["api.acme.test"]]
    assert probe.can("read", work / "bob/note")
    ann = str(work / "ann")
    assert edit("--read", "", "--write", ann) == [True, [], [ann], ["api.acme.test"]]
    assert not probe.can("read", work / "bob/note")
    assert edit("--allow-host", "") == [True, [], [ann], []]
    assert edit("--command", sys.executable, "--args", PROBER) == [True, [], [ann], []]
    assert edit("--no-confine") == [False, [], [], []]
    assert probe.can("read", work / "bob/note")
    assert edit("--confine") == [True, [], [], []]
    assert not probe.can("read", work / "ann/note")


def test_folders_that_would_give_the_gateway_away_are_refused(open_gateway, work):
    home = open_gateway.home.path
    (work / "link").symlink_to(home)
    for field, folder, message in (
        ("read_folders", home, "is part of the gateway's home"),
        ("read_folders", work / "link/keys", "is part of the gateway's home"),
        ("write_folders", home.parent, "holds the gateway's home"),
        ("write_folders", Path(PROBER).parents[2], "holds files that the gateway runs"),
        ("write_folders", "/usr/bin", "holds files that the gateway runs"),
        ("read_folders", "/", "would show the host's processes"),
        ("read_folders", "/proc/self", "would show the host's processes"),
        ("read_folders", work / "missing", "is not a folder"),
        ("read_folders", "work", "is not the absolute path"),
        ("read_folders", "/tmp\0", "is not the absolute path"),
    ):
        spec = {"name": "a", **prober(**{field: [str(folder)]})}
        refusal = open_gateway.admin.post("/servers", json=spec).json()
        assert (refusal["field"], message in refusal["detail"]) == (field, True), refusal


def test_keys_elsewhere_and_a_link_to_the_home_are_kept_from_it_too(make_gateway, work):
    (work / "bob/home").symlink_to(work.parent / "private")
    gateway = make_gateway(keys_dir=work / "ann/keys", audit_dir=work / "bob/home/feed").start()
    gateway.apply_policy(ALLOW_ALL)
    for name, what in (("ann", "keys"), ("bob", "audit feed")):
        spec = {"name": "a", **prober(write_folders=[str(work / name)])}
        assert f"holds the gateway's {what}" in gateway.admin.post("/servers", json=spec).text
    probe = Probe(gateway, gateway.add_server(**prober(read_folders=[str(work)])))
    assert any((work / "ann/keys").iterdir()) and probe.value("list", work / "ann/keys") == []


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        (
            {"url": "http://127.0.0.1:9/mcp", "command": None, "args": [], "confine": True},
            "a local",
        ),
        ({"confine": False, "allowed_hosts": ["acme.test"]}, "are for a confined server"),
        ({"read_folders": ["/var"], "write_folders": ["/var"]}, "both to read and to write"),
    ],
)
def test_fields_that_contradict_each_other_are_refused(open_gateway, fields, message):
    assert (
        message in open_gateway.admin.post("/servers", json={"name": "a", **prober(**fields)}).text
    )


def test_the_recipe_admits_only_confined_servers(gateway, work):
    files = read_folder(RECIPE, Settings())
    files = {name: text.replace("/srv/work", str(work)) for name, text in files.items()}
    gateway.api("PUT", "/policy", {"files": files})
    server = gateway.add_server(
        **prober(read_folders=[f"{work}/ann"], allowed_hosts=["*.acme.test"])
    )
    for change, rule in (
        ({"confine": False}, "confined-servers-only"),
        ({"write_folders": [str(work.parent / "private")]}, "folders-in-work"),
        ({"allowed_hosts": ["*.test"]}, "known-server-hosts"),
    ):
        assert gateway.admin.patch(f"/servers/{server}", json=change).json()["rule"] == rule


def test_a_policy_that_declares_its_own_confined_keeps_it(gateway):
    entity = {"uid": {"type": "MCP::Server", "id": "own"}, "attrs": {"confined": "by hand"}}
    rule = """permit (principal, action == MCP::Action::"register", resource)
        when { resource has confined && resource.confined == "by hand" };"""
    gateway.apply_policy(rule, {"entities/servers.json": json.dumps([entity])})
    assert gateway.add_server(name="own", **prober(confine=True))
    assert gateway.admin.post("/servers", json={"name": "b", **prober()}).status_code == 403


def test_the_console_adds_shows_and_edits_it(open_gateway, work):
    form = {
        "kind": "local",
        "command": shlex.join([prober()["command"], PROBER]),
        "read_folders": f"\r\n {work}/ann \r\n\r\n{work}/bob\r\n",
        "write_folders": "${tag:ws}",
        "allowed_hosts": "*.acme.test",
        "tag_roots": f"ws = {work}",
    }

    def saved():
        server = open_gateway.api("GET", "/servers/typed")
        return [server[key] for key in ("confined", "read_folders", "allowed_hosts", "tag_roots")]

    admin, read = Visitor(open_gateway), [f"{work}/ann", f"{work}/bob"]
    with closing(admin.http):
        admin.sign_in(open_gateway.owner_token)
        admin.post("/add-server", name="typed", **form)
        assert saved() == [True, read, ["*.acme.test"], {"ws": str(work)}]
        assert "Local, confined" in admin.read("/servers")
        assert "*.acme.test" in admin.read("/servers/typed")
        assert 'name="confine" checked' in admin.get("/servers/typed/edit").text

        admin.post("/servers/typed/edit", revision=1, confine="on", **form | {"allowed_hosts": ""})
        assert saved() == [True, read, [], {"ws": str(work)}]
        # The box is cleared, but the folders are still there, and they imply it.
        assert (
            "are for a confined server"
            in admin.post("/servers/typed/edit", revision=2, **form).text
        )
        admin.post("/servers/typed/edit", revision=2, kind="local", command=form["command"])
        assert saved() == [False, [], [], {}]

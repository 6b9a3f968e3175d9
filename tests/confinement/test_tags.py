"""`${tag:KEY}`: one registration, and a process for each sandbox that sees only its workspace."""

from pathlib import Path

import pytest

from tests.confinement.support import Probe, prober
from tests.harness.gateway import ALLOW_ALL


def tagged(work, *args, **fields):
    return prober(
        *args, **{"write_folders": ["${tag:ws}"], "tag_roots": {"ws": str(work)}} | fields
    )


def test_each_sandbox_has_only_its_own_workspace(open_gateway, work):
    spec = tagged(work, "--at=${tag:ws}/x", dir="${tag:ws}", plain_env={"AT": "${tag:ws}"})
    server = open_gateway.add_server(**spec, env={"SEALED": "in ${tag:ws}"})
    for own, other in (("ann", "bob"), ("bob", "ann")):
        probe = Probe(open_gateway, server, tags={"ws": str(work / own)})
        about, folder = probe.value("about"), str(work / own)
        assert (about["args"], about["cwd"]) == ([f"--at={folder}/x"], folder)
        assert (about["env"]["AT"], about["env"]["SEALED"]) == (folder, f"in {folder}")
        assert probe.value("read", "note") == f"work/{own}"
        assert probe.value("list", work) == [own]
        assert not probe.can("read", work / other / "note")


def test_a_tag_is_expanded_no_further(open_gateway, work):
    (folder := work / "${config:k} ${tag:ws} ${x}").mkdir()
    spec = tagged(work, "${tag:ws}", "${config:k}", config_keys={"k": "${tag:ws}"})
    server = open_gateway.add_server(**spec, plain_env={"AT": "${tag:ws}"})
    about = Probe(open_gateway, server, tags={"ws": str(folder)}).value("about")
    assert (about["args"], about["env"]["AT"]) == ([str(folder), "${tag:ws}"], str(folder))


def test_a_tag_that_is_missing_or_outside_its_root_starts_nothing(open_gateway, work):
    server = open_gateway.add_server(**tagged(work))
    (work / "link").symlink_to("../private")
    (work.parent / "work-2").mkdir()
    for tag, cause in (
        (None, 'needs the tag "ws", which this sandbox lacks'),
        ("ann", "it is not an absolute path"),
        (f"{work}/carl", "no such folder exists"),
        (f"{work}/ann/note", "no such folder exists"),
        *((one, "it leads elsewhere") for one in ("/", f"{work}-2", f"{work}/..", f"{work}/link")),
    ):
        probe = Probe(open_gateway, server, tags={"ws": tag} if tag else {})
        assert cause in probe.failure()
        assert (
            probe.sandbox.records("tool_execution")[-1]["tool_execution"]["status"] == "unavailable"
        )
    assert open_gateway.api("GET", f"/servers/{server}")["status"] == "ready"
    assert Probe(open_gateway, server, tags={"ws": str(work)}).value("list", work)


def test_a_tag_cannot_name_the_gateways_files(open_gateway):
    home = open_gateway.home.path
    server = open_gateway.add_server(**tagged(home.parent))
    for tag, cause in ((home / "keys", "is part of"), (home.parent, "holds")):
        answer = Probe(open_gateway, server, tags={"ws": str(tag)}).failure()
        assert f"{cause} the gateway's home" in answer


def test_a_folder_below_a_tag_cannot_lead_out_of_it(open_gateway, work):
    server = open_gateway.add_server(**tagged(work, write_folders=["${tag:ws}/src"]))
    (work / "bob/src").mkdir()
    (work / "ann/src").symlink_to("../bob")
    assert Probe(open_gateway, server, tags={"ws": f"{work}/bob"}).value("list", work / "bob") == [
        "src"
    ]
    answer = Probe(open_gateway, server, tags={"ws": f"{work}/ann"}).failure()
    assert "is a link that leads out of it" in answer


def test_register_is_decided_again_with_the_tag_in_place(gateway, work):
    gateway.apply_policy(
        f"""{ALLOW_ALL}
        @id("not-bob") forbid (principal, action == MCP::Action::"register", resource)
        when {{ resource.writeFolders.contains("{work}/bob") }};
        forbid (principal, action == MCP::Action::"register", resource)
        unless {{ resource.confined && resource.foldersWithin.contains("{work}") }};"""
    )
    server = gateway.add_server(**tagged(work, "${tag:ws}"))
    (work / "link").symlink_to("bob")
    ann, bob = (Probe(gateway, server, tags={"ws": f"{work}/{one}"}) for one in ("ann", "link"))
    assert ann.can("about")
    assert "not-bob" in bob.failure()
    for probe, name, decision in ((ann, "ann", "ALLOW"), (bob, "bob", "DENY")):
        [record] = probe.sandbox.records("server_registration")
        attributes = record["server_registration"]["resource"]["attributes"]
        assert attributes["writeFolders"] == attributes["args"][1:] == [f"{work}/{name}"]
        assert record["decision"] == f"AUDIT_DECISION_{decision}"


def test_a_policy_that_changes_a_profiles_tag_ends_the_old_process(gateway, work):
    def give(name):
        profiles = f"default: {{tags: {{ws: {work}/{name}}}}}"
        gateway.apply_policy(ALLOW_ALL, {"entities/profiles.yaml": profiles})

    give("ann")
    probe = Probe(gateway, gateway.add_server(**tagged(work)))
    assert probe.value("list", work) == ["ann"]
    give("bob")
    assert probe.value("list", work) == ["bob"]


def test_at_registration_the_tag_is_an_empty_folder_that_is_removed(open_gateway, work):
    script = "import os, sys; sys.exit(f'{sys.argv[1]} holds {os.listdir(sys.argv[1])}')"
    spec = tagged(work) | {"name": "a", "args": ["-c", script, "${tag:ws}"]}
    [line] = open_gateway.admin.post("/servers", json=spec).json()["stderr"]
    folder, _, content = line.partition(" holds ")
    assert content == "[]" and not Path(folder).exists() and not folder.startswith(str(work))


def test_tags_work_without_confinement(open_gateway, work):
    server = open_gateway.add_server(**prober("${tag:ws}", tag_roots={"ws": str(work)}))
    probe = Probe(open_gateway, server, tags={"ws": f"{work}/ann"})
    assert probe.value("about")["args"] == [f"{work}/ann"]
    assert not open_gateway.api("GET", f"/servers/{server}")["confined"]


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"tag_roots": {}}, "add --tag-root ws=DIR"),
        ({"plain_env": {"A": "${tag:other}"}}, "add --tag-root other=DIR"),
        ({"args": ["${tag:other}"]}, "add --tag-root other=DIR"),
        ({"shared": True}, "cannot use a sandbox's tag"),
        ({"write_folders": []}, "in single quotes, or edit with --unset-tag-root ws"),
        ({"tag_roots": {"ws": "/"}}, "would show the host's processes"),
        ({"tag_roots": {"ws": "work"}}, "is not the absolute path"),
        ({"write_folders": ["${tag:ws}/../bob"]}, "no `..`"),
        ({"write_folders": ["${tag:ws}-2"]}, "one placeholder"),
        ({"write_folders": ["/srv/${config:k}"]}, "one placeholder"),
    ],
)
def test_what_is_refused_at_registration(open_gateway, work, fields, message):
    refusal = open_gateway.admin.post("/servers", json={"name": "a", **tagged(work, **fields)})
    assert refusal.status_code == 422 and message in refusal.json()["detail"]

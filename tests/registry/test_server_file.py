"""`mcp apply` and `mcp export`."""

import json
from contextlib import closing

import pytest
import yaml

from gateway.registry.server import ConfinementOptions
from gateway.registry.server_file.entries import FileRejected, read_entries
from gateway.registry.spec import ServerSpec
from tests.console.support import Visitor, new_token
from tests.gate.support import forbid
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.oauth.provider import Provider
from tests.oauth.test_flow import authorize
from tests.sources.site import Site, remote_at

POLICY = (
    ALLOW_ALL
    + forbid("register", 'resource.args.contains("forbidden")')
    + forbid("invokeTool", "!resource.reviewed")
)
TYPED = "typed-secret-value"
TOKEN = "ghp_" + "a1B2" * 9


@pytest.fixture(autouse=True)
def _empty_registry(gateway):
    gateway.apply_policy(POLICY)
    apply(gateway, {}, prune=True)


def put(client, servers, **options):
    text = servers if isinstance(servers, str) else yaml.dump({"servers": servers}, sort_keys=False)
    return client.put("/server-file", json={"text": text, **options})


def apply(gateway, servers, **options):
    """What was done to each server: the action, or for an edit its fields."""
    response = put(gateway.admin, servers, **options)
    assert response.is_success, response.text
    return {one["name"]: one["fields"] or one["action"] for one in response.json()["changes"]}


def exported(gateway):
    return gateway.api("GET", "/server-file")["text"]


def records(gateway):
    return [one for one in gateway.records() if one["action_type"] != "checkpoint"]


def set_secret(gateway, name, value=TYPED):
    gateway.api("PUT", f"/secrets/{name}", {"value": value})


def test_a_second_run_changes_starts_and_records_nothing(gateway, make_server, tmp_path):
    local, remote = make_server(tool("env", "environment")), make_server(tool("a"), http=True)
    set_secret(gateway, "mcp:local:key")
    servers = {
        "local": local.spec() | {"env": {"PORT": 80, "DB": "db://${key}@x"}, "repos": ["A/B"]},
        "remote": remote.spec() | {"headers": {"X-Key": TYPED}, "Timeout": 5},
    }
    (file := tmp_path / "servers.yaml").write_text(yaml.dump({"servers": servers}))
    before = records(gateway)

    assert "2 servers would change" in gateway.cli("mcp", "apply", file, "--dry-run").stdout
    assert (records(gateway), local.starts(), remote.received("tools/list")) == (before, [], [])
    assert "2 servers changed, 0 unchanged" in gateway.cli("mcp", "apply", file).stdout

    *decisions, first, second = records(gateway)[len(before) :]
    assert [one["audit_event_id"] for one in decisions] == [
        one["parent_event_id"] for one in (first, second)
    ]
    assert first["server_change"]["change"] == second["server_change"]["change"] == "added"
    before, starts = records(gateway), local.starts()
    assert gateway.cli("mcp", "apply", file).stdout == "0 servers changed, 2 unchanged\n"
    assert (records(gateway), local.starts()) == (before, starts)


def test_each_kind_of_change_has_its_usual_record(gateway, make_server):
    spec = make_server(tool("a")).spec()
    full = spec | {"env": {"A": "1"}, "plain_env": {"B": "2"}, "shared": True}
    servers = {"cut": full, "value": full, "text": spec, "off": spec, "gone": spec}
    apply(gateway, servers | {"on": spec | {"disabled": True}})
    servers = {
        "cut": spec,
        "value": full | {"env": {"A": "2"}},
        "text": spec | {"description": "new", "disabled": True},
        "off": spec | {"disabled": True},
        "on": spec,
    }
    assert put(gateway.admin, servers, dry_run=True).json()["unlisted"] == ["gone"]
    before = len(records(gateway))

    assert apply(gateway, servers, prune=True) == {
        "cut": ["env", "plain_env", "shared"],
        "value": ["env"],
        "text": ["description", "enabled"],
        "off": "disable",
        "on": "enable",
        "gone": "remove",
    }

    written = [one.get("server_change", {}).get("change") for one in records(gateway)[before:]]
    assert written == [*[None] * 3, *["edited"] * 3, "disabled", "enabled", "removed", "listed"]
    assert "mcp:cut:env.A" not in str(gateway.api("GET", "/secrets"))
    assert apply(gateway, servers, prune=True) == {}


@pytest.mark.parametrize(
    ("fault", "status", "problem"),
    [
        ({"timeout": 0}, 422, "greater than 0"),
        ({"repos": ["nothing"]}, 422, "owner/name"),
        ({"dir": "."}, 422, "absolute path"),
        ({"args": ["forbidden"]}, 403, "policy denied registering bad"),
        ({"env": {"A": "${unset}"}}, 422, "run: cedargate secret set mcp:bad:unset"),
        ({"args": ["-c", "exit(1)"]}, 502, "exited"),
    ],
)
def test_one_bad_entry_changes_nothing(gateway, make_server, fault, status, problem):
    old, new = make_server(tool("a")), make_server(tool("a"))
    apply(gateway, {"edited": old.spec(), "pruned": old.spec() | {"disabled": True}})
    before = exported(gateway), gateway.records("server_change"), gateway.api("GET", "/secrets")
    servers = {
        "edited": old.spec() | {"env": {"A": TYPED}},
        "added": new.spec(),
        "bad": new.spec() | fault,
    }

    refused = put(gateway.admin, servers, prune=True, file="ours.yaml")

    assert refused.status_code == status
    assert refused.json()["detail"].startswith("ours.yaml:") and problem in refused.text
    after = exported(gateway), gateway.records("server_change"), gateway.api("GET", "/secrets")
    assert after == before
    assert bool(new.starts()) == (status == 502)
    planned = put(gateway.admin, servers, dry_run=True)
    assert planned.status_code == (200 if status == 502 else status)


def test_a_local_server_needs_its_permission_only_to_change(gateway, make_server):
    spec, remote = make_server(tool("a")).spec(), make_server(tool("a"), http=True).spec()
    apply(gateway, {"local": spec})
    token = new_token(gateway, "operator")["token"]
    with http_client(token, base_url=f"{gateway.url}/api/v1") as operator:
        for servers in ({"new": spec}, {"local": spec | {"shared": True}}, {"local": remote}):
            for dry_run in (True, False):
                refused = put(operator, servers, dry_run=dry_run).json()
                assert refused["permission"] == "mcp_servers.run_local"
        assert put(operator, {"local": spec, "remote": remote}).is_success


def test_an_edit_keeps_the_pins(gateway, make_server):
    server = make_server(tool("a"))
    apply(gateway, {"s": server.spec()})
    server.configure(tools=[tool("a", description="other")])

    [change] = put(gateway.admin, {"s": server.spec() | {"shared": True}}).json()["changes"]

    assert (change["status"], change["next_step"]) == ("changed", "cedargate mcp diff s")


def test_pruning_detaches_a_server_and_says_from_what(gateway, make_server, tmp_path):
    apply(gateway, {"s": make_server(tool("a")).spec()})
    sandbox = gateway.create_sandbox("s")
    (file := tmp_path / "none.yaml").write_text("servers: {}")

    assert "kept without --prune: s" in gateway.cli("mcp", "apply", file).stdout
    assert f"1 sandbox: {sandbox.name}" in gateway.cli("mcp", "apply", file, "--prune").stderr

    assert gateway.api("GET", f"/sandboxes/{sandbox.name}")["servers"] == []


def test_a_secret_does_not_follow_its_server_elsewhere(gateway, make_server):
    old, new = (make_server(tool("a"), http=True) for _ in range(2))
    set_secret(gateway, "mcp:moved:key")
    headers = {"headers": {"X-Key": "${key}"}}
    apply(gateway, {"moved": old.spec() | headers})

    assert "bound to the old URL" in put(gateway.admin, {"moved": new.spec() | headers}).text
    moved = put(gateway.admin, {"moved": new.spec() | headers}, allow_missing_secrets=True)

    assert moved.json()["changes"][0]["status"] == "needs-secret"
    assert TYPED not in str(new.journal())


def test_text_added_to_an_exported_value_does_not_replace_its_secret(gateway, make_server):
    server = make_server(tool("env", "environment"))
    gateway.add_server(server, name="s", env={"A": "one"})
    servers = {"s": server.spec() | {"env": {"A": "${env.A}/two"}}}

    assert [apply(gateway, servers) for _ in range(2)] == [{"s": ["env"]}, {}]

    assert json.loads(gateway.create_sandbox("s").client().call("env").text)["A"] == "one/two"


def test_oauth_tokens_outlast_an_edit_but_not_a_prune(gateway):
    with closing(Provider()) as provider:
        spec = {"url": provider.url}
        apply(gateway, {"s": spec})
        authorize(gateway, "s")

        assert apply(gateway, {"s": spec | {"repos": ["A/b"], "shared": True}})
        assert apply(gateway, {"s": spec | {"repos": ["A/b"], "shared": True}}) == {}
        assert gateway.api("GET", "/servers/s")["status"] == "ready"
        apply(gateway, {}, prune=True)
        apply(gateway, {"s": spec})
        assert gateway.api("GET", "/servers/s")["status"] == "needs-auth"


def test_what_the_gateway_drops_or_detects_causes_no_endless_edits(gateway, make_server):
    spec = make_server(tool("a"), http=True).spec()
    servers = {"s": spec | {"scopes": ["needless"]}}
    assert [apply(gateway, servers) for _ in range(2)] == [{"s": "add"}, {}]
    refused = put(gateway.admin, {"s": spec | {"transport": "sse"}})
    assert "the server speaks streamable-http" in refused.text
    apply(gateway, {"off": spec | {"transport": "sse", "disabled": True}})
    refused = put(gateway.admin, {"off": spec | {"transport": "sse"}})
    assert "the server speaks streamable-http" in refused.text


def test_an_address_that_must_be_public_is_checked(gateway, make_server):
    remote = make_server(tool("a"), http=True)
    refused = put(gateway.admin, {"s": remote.spec() | {"public_only": True}})
    assert "--skip-ssrf-check" in refused.text and remote.received() == []


def test_a_folder_that_became_a_link_is_not_followed(gateway, make_server, tmp_path):
    for name in ("docs", "private"):
        (tmp_path / name).mkdir()
    docs = tmp_path.resolve() / "docs"
    spec = make_server(tool("a")).spec() | {"read_folders": [str(docs)], "disabled": True}
    apply(gateway, {"s": spec})
    docs.rmdir()
    docs.symlink_to("private")

    assert apply(gateway, {"s": spec}) == {}
    assert apply(gateway, {"s": spec | {"env": {"A": "1"}}}) == {"s": ["env"]}

    assert gateway.api("GET", "/servers/s")["read_folders"] == [str(docs)]


def test_an_export_gives_the_same_registry(gateway, make_gateway, make_server, tmp_path):
    local, remote = make_server(tool("a")).spec(), make_server(tool("a"), http=True).spec()
    for name in ("real", "work"):
        (tmp_path / name).mkdir()
    (tmp_path / "link").symlink_to("real")
    odd = ["", " a ", "1.10", "yes", "null", "#x: y", "é\u202e\x85\n\x1b", "$${text}", "${arg}"]
    specs = {
        "007": local
        | {"args": [*local["args"], *odd, "${config:k}"], "dir": str(tmp_path), "timeout": 1.5}
        | {"env": {"A": f"{TYPED}${{named}}:{TYPED}", "EMPTY": ""}, "config_keys": {"k": ""}}
        | {"plain_env": {"null": "$${x}"}, "description": "two\nlines", "repos": ["a/b"]},
        "confined": local
        | {"read_folders": [f"{tmp_path}/link"], "write_folders": ["${tag:w}/src"]}
        | {"allowed_hosts": ["*.example.com"], "tag_roots": {"w": f"{tmp_path}/work"}}
        | {"disabled": True},
        "headers": {"url": remote["url"] + "?key=${key}", "shared": True, "disable_http2": True}
        | {"headers": {"Authorization": f"Bearer {TYPED}"}, "plain_headers": {"X-A": "b"}},
        "oauth": remote
        | {"client_id": "c", "scopes": [], "resource": "", "oauth_params": {"a": "", "b": "1"}}
        | {"callback_port": 9, "callback_host": "localhost", "client_registration": "dynamic"}
        | {"transport": "sse", "skip_ssrf_check": True},
    }
    with closing(Site()) as site:
        specs["manifest"] = {"url": site.put(remote_at(remote["url"]))}
        for name, spec in specs.items():
            gateway.add_server(name=name, **spec)
        for name in ("007:named", "007:arg", "headers:key"):
            set_secret(gateway, f"mcp:{name}")
        gateway.cli("mcp", "export", file := tmp_path / "servers.yaml")
        text, fresh = file.read_text(), make_gateway().start()
        fresh.apply_policy(POLICY)

        assert text == gateway.cli("mcp", "export").stdout and TYPED not in text
        assert all(map(str.isprintable, text.split("\n"))) and f"{tmp_path}/link" in text
        assert apply(gateway, text, prune=True) == {}
        for finding in put(fresh.admin, text).json()["findings"]:
            set_secret(fresh, finding["message"].rpartition(" ")[2])
        assert apply(fresh, text).keys() == specs.keys()

    assert exported(fresh) == text
    keys = {key for entry in yaml.safe_load(text)["servers"].values() for key in entry}
    assert ServerSpec.model_fields.keys() - keys == {"name", "local", "oauth_authorization_server"}
    for name in specs:
        copy, original = (one.api("GET", f"/servers/{name}") for one in (fresh, gateway))
        assert copy == original | {"id": copy["id"]}


def test_a_secret_typed_as_plain_text_is_not_exported(gateway, make_server):
    spec = make_server(tool("a")).spec()
    spec |= {"args": [*spec["args"], f"--key={TOKEN}"]}
    gateway.add_server(name="s", plain_env={"DB": "postgres://app:hunter2x@db/shop"}, **spec)

    shown = gateway.cli("mcp", "export")

    assert "--key=${exported.1}" in shown.stdout and "app:${exported.2}@db" in shown.stdout
    assert TOKEN not in shown.stdout and "mcp:s:exported.1" in shown.stderr
    assert apply(gateway, shown.stdout) == {}
    with closing((visitor := Visitor(gateway)).http):
        visitor.sign_in(new_token(gateway, "developer")["token"])
        assert 'href="/export-servers"' in visitor.read("/servers")
        assert visitor.read("/export-servers") == shown.stdout


def test_an_exported_placeholder_takes_effect_once_its_secret_is_set(
    gateway, make_server, tmp_path
):
    gateway.add_server(make_server(tool("env", "environment")), name="tk", plain_env={"A": TOKEN})
    gateway.cli("mcp", "export", file := tmp_path / "servers.yaml")
    assert "secret set mcp:tk:exported.1" in gateway.cli("mcp", "apply", file).stderr

    set_secret(gateway, "mcp:tk:exported.1")

    assert [apply(gateway, file.read_text()) for _ in range(2)] == [{"tk": ["plain_env"]}, {}]
    assert TOKEN not in str(gateway.api("GET", "/servers/tk"))
    assert gateway.cli("mcp", "apply", file).stderr == ""


def test_a_secret_where_no_placeholder_works_is_pointed_out(gateway, make_server):
    gateway.add_server(make_server(tool("a")), name="s", config_keys={"k": TOKEN}, timeout=5)
    [note] = gateway.api("GET", "/server-file")["notes"]
    assert note.startswith("servers.s.config_keys seems to hold a secret")


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "f.yaml: needs `servers:`"),
        ("# cut short\nservers:\n", "f.yaml:2: needs `servers:`"),
        ("mcpServers: {}", 'f.yaml:1: unknown key "mcpServers"; did you mean "servers"?'),
        ("servers:\n  a: {}\n  a: {}", 'f.yaml:3: servers: "a" is given twice'),
        ("servers:\n  a b: {}", 'f.yaml:2: "a b" is not a valid server name'),
        ("servers:\n  a:\n    comand: x", 'f.yaml:3: servers.a: unknown key "comand"; did you'),
        ("servers:\n  a:\n    args: x y", "f.yaml:3: servers.a.args: must be a list"),
        ("servers:\n  a:\n    env:\n      A:", "f.yaml:4: servers.a.env[0]: has no value"),
        ("servers: {}\n---\nservers: {}", "f.yaml:3: a second YAML document"),
        ("servers:\n  a: {shared: 2}\n  b: {timeout: x}", "(and 1 more error)"),
        ("servers:\n  a:\n\turl: x", "f.yaml:3: not valid YAML"),
        pytest.param("#" * (1 << 21), "f.yaml: has more than", id="large"),
    ],
)
def test_an_error_names_its_line(text, problem):
    with pytest.raises(FileRejected) as rejection:
        read_entries("f.yaml", text)
    assert problem in rejection.value.message


@pytest.mark.parametrize(
    ("written", "problem"),
    [
        ("{A: *hunter2}", 'starts with "*"'),
        ("{A: !hunter2 x}", 'starts with "!"'),
        ("{A: !hunter2!x y}", "undefined tag handle"),
        ("{A=hunter2}", "env[0]: has no value"),
        ("{A:hunter2}", "put a plain space"),
        ("{A: x,hunter2}", "env[1]: has no value"),
        ("{A=hunter2, A=hunter2}", "given twice"),
    ],
)
def test_an_error_repeats_no_value(written, problem):
    with pytest.raises(FileRejected) as rejection:
        read_entries("f.yaml", f"servers:\n  a:\n    env: {written}")
    assert problem in rejection.value.message and "hunter2" not in str(vars(rejection.value))


def test_what_the_flags_take_is_taken_and_a_last_separator_is_ignored():
    text = "servers:\n  a: {transport: http, args: [yes, 0123456, 1_000]}\n---\n"
    [entry] = read_entries("f.yaml", text)
    assert (entry.spec.transport, entry.spec.args) == (
        "streamable-http",
        ["yes", "0123456", "1_000"],
    )


def test_values_are_read_as_they_are_written():
    text = '\ufeffServers:\r\n  a:\r\n    ARGS: [1.10, true, " x "]\r\n    Shared: Yes\r\n'
    [entry] = read_entries("f.yaml", text)
    assert (entry.spec.args, entry.spec.shared) == (["1.10", "true", " x "], True)


def test_stored_links_are_followed_as_the_kernel_would():
    links = {"/a": "b/c", "/b/c/up": "../d", "/b/d": "/e", "/loop": "loop"}
    options = ConfinementOptions(links=links)
    assert [options.real_path(one) for one in ("/a/x/", "/a/up/y", "/loop")] == [
        "/b/c/x",
        "/e/y",
        "/",
    ]

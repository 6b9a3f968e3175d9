"""`--plain-env` and `--plain-header`: values that are stored as typed, shown, and never masked."""

import json

import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique

PLAIN, SECRET = "billing-service", "marker-of-a-secret"


@pytest.fixture(scope="module", autouse=True)
def _policy(gateway):
    profiles = {"entities/profiles.yaml": "default:\n  record_arguments: true\n"}
    gateway.apply_policy(ALLOW_ALL, profiles)


def environment(gateway, name):
    return json.loads(gateway.create_sandbox(name).client().call("env").text)


def secrets_of(gateway, name):
    names = (one["name"] for one in gateway.api("GET", "/secrets")["secrets"])
    return [one.rpartition(":")[2] for one in names if one.startswith(f"mcp:{name}:")]


def test_a_plain_variable_is_shown_and_never_masked(gateway, make_server):
    tools = tool("env", "environment"), tool("echo", description=f"For {PLAIN}")
    spec, name = make_server(*tools, stderr=f"{PLAIN} {SECRET}").spec(), unique("plain")
    flags = "--plain-env", f"PROJECT={PLAIN}", "--plain-env", "EMPTY=", "--env", f"KEY={SECRET}"
    gateway.cli("mcp", "add", name, *flags, "--", spec["command"], *spec["args"])

    added = gateway.api("GET", f"/servers/{name}")
    assert added["plain_env"] == {"PROJECT": PLAIN, "EMPTY": ""}
    assert added["env_names"] == ["KEY", "PROJECT", "EMPTY"]
    assert added["stderr"] == [f"{PLAIN} [masked]"]
    assert f"KEY, PROJECT={PLAIN}, EMPTY=\n" in gateway.cli("mcp", "inspect", name).stdout
    assert secrets_of(gateway, name) == ["env.KEY"]
    seen = environment(gateway, name)
    assert (seen["PROJECT"], seen["EMPTY"], seen["KEY"]) == (PLAIN, "", "[masked]")
    sandbox = gateway.create_sandbox(name)
    client = sandbox.client()
    assert client.tools()["echo"]["description"] == f"For {PLAIN}"
    assert PLAIN in client.call("echo", {"project": PLAIN}).text
    assert PLAIN in json.dumps(sandbox.records())


def test_a_plain_header_is_sent_and_follows_the_server_to_a_new_url(gateway, make_server):
    first, second = (make_server(tool("echo"), http=True) for _ in range(2))
    name = unique("plain")
    gateway.cli("mcp", "add", name, "--url", first.url, "--plain-header", f"X-Tenant: {PLAIN}")

    moved = gateway.api("PATCH", f"/servers/{name}", {"url": second.url})

    assert (moved["status"], moved["plain_headers"]) == ("ready", {"X-Tenant": PLAIN})
    assert f"'X-Tenant: {PLAIN}'" in gateway.cli("mcp", "inspect", name).stdout
    assert PLAIN in gateway.create_sandbox(name).client().call("echo", {"a": PLAIN}).text
    assert {k.lower(): v for k, v in second.journal()[-1]["headers"].items()}["x-tenant"] == PLAIN


def test_placeholders_work_as_in_a_sealed_value(gateway, make_server):
    value = "postgres://application:${password}@${config:host}/$${config:text}$${x}"
    server = make_server(tool("env", "environment"))
    name = gateway.add_server(server, plain_env={"DB": value}, config_keys={"host": "db"})
    assert gateway.api("GET", f"/servers/{name}")["status"] == "needs-secret"

    gateway.api("PUT", f"/secrets/mcp:{name}:password", {"value": SECRET})

    filled = "postgres://application:[masked]@db/${config:text}${x}"
    assert environment(gateway, name)["DB"] == filled
    assert gateway.api("GET", f"/servers/{name}")["plain_env"] == {"DB": value}
    moved = gateway.api("PATCH", f"/servers/{name}", make_server(tool("a")).spec())
    assert moved["status"] == "needs-secret"


def test_the_other_form_converts_a_variable_and_unset_removes_either(gateway, make_server):
    name = gateway.add_server(make_server(tool("env", "environment")), env={"A": SECRET})

    edited = gateway.cli_json("mcp", "edit", name, "--plain-env", f"A={PLAIN}")
    assert (edited["env_names"], secrets_of(gateway, name)) == (["A"], [])
    assert environment(gateway, name)["A"] == PLAIN
    record = gateway.records("server_change")[-1]
    assert '"fields": ["plain_env"]' in json.dumps(record) and PLAIN not in json.dumps(record)

    edited = gateway.cli_json("mcp", "edit", name, "--env", f"A={SECRET}", "--plain-env", "B=b")
    assert (edited["plain_env"], secrets_of(gateway, name)) == ({"B": "b"}, ["env.A"])
    assert environment(gateway, name)["A"] == "[masked]"

    edited = gateway.cli_json("mcp", "edit", name, "--unset-env", "A,B")
    assert (edited["has_env"], edited["plain_env"], secrets_of(gateway, name)) == (False, {}, [])


def test_headers_convert_in_any_letter_case_and_a_value_wins_over_a_removal(gateway, make_server):
    name = gateway.add_server(make_server(tool("a"), http=True), headers={"X-A": SECRET})

    for update, names, plain, sealed in (
        ({"plain_headers": {"x-a": "1"}}, ["x-a"], {"x-a": "1"}, []),
        ({"headers": {"X-A": "2"}, "plain_headers": {"x-a": None}}, ["X-A"], {}, ["header.X-A"]),
        ({"headers": {"X-A": None}, "plain_headers": {"X-a": "3"}}, ["X-a"], {"X-a": "3"}, []),
        ({"headers": {"x-A": None}}, [], {}, []),
    ):
        view = gateway.api("PATCH", f"/servers/{name}", update)
        assert (view["header_names"], view["plain_headers"]) == (names, plain)
        assert secrets_of(gateway, name) == sealed


def test_a_server_that_changes_kind_drops_the_other_kinds_values(gateway, make_server):
    local, remote = make_server(tool("a")), make_server(tool("a"), http=True)
    name = gateway.add_server(local, plain_env={"A": "1"})
    view = gateway.api("PATCH", f"/servers/{name}", remote.spec() | {"plain_headers": {"B": "2"}})
    assert (view["plain_env"], view["plain_headers"]) == ({}, {"B": "2"})
    assert gateway.api("PATCH", f"/servers/{name}", local.spec())["plain_headers"] == {}


@pytest.fixture(scope="module")
def servers(gateway, make_server):
    return {http: gateway.add_server(make_server(tool("a"), http=http)) for http in (False, True)}


@pytest.mark.parametrize(
    ("is_remote", "update", "cause"),
    [
        (False, {"env": {"A": SECRET}, "plain_env": {"A": SECRET}}, "both sealed and plain"),
        (True, {"headers": {"a": SECRET}, "plain_headers": {"A": SECRET}}, "both sealed and plain"),
        (True, {"plain_headers": {"a": "1", "A": "2"}}, "given twice"),
        (True, {"plain_headers": {"authorization": SECRET}}, "give it with --header"),
        (True, {"plain_headers": {"Proxy-Authorization": SECRET}}, "give it with --header"),
        (True, {"plain_headers": {"Host": "a"}}, "transport owns"),
        (True, {"plain_headers": {"A": f"{SECRET}\nB: 1"}}, "line break"),
        (True, {"plain_headers": {"A": "${"}}, "write `$${`"),
        (True, {"plain_env": {"A": "1"}}, "goes with a local server"),
        (False, {"plain_headers": {"A": "1"}}, "goes with a remote server"),
        (False, {"plain_env": {"A B": "1"}}, "name is not valid"),
        (False, {"plain_env": {"A": "\0"}}, "NUL"),
        (False, {"plain_env": {"A": "${"}}, "write `$${`"),
        (False, {"plain_env": {"A": None}}, "no such variable"),
    ],
)
def test_a_bad_plain_value_is_refused(gateway, servers, is_remote, update, cause):
    refusal = gateway.admin.patch(f"/servers/{servers[is_remote]}", json=update)
    assert cause in refusal.json()["detail"] and SECRET not in refusal.text
    assert refusal.json()["field"] == next(key for key in update if key.startswith("plain_"))
    assert gateway.api("GET", f"/servers/{servers[is_remote]}")["revision"] == 1


def test_a_config_key_in_a_plain_value_must_be_declared(gateway, servers):
    refusal = gateway.cli("mcp", "edit", servers[False], "--plain-env", "A=${config:k}", status=1)
    assert "add --config-key k" in refusal.stderr


def test_a_plain_variable_needs_the_right_to_run_local_servers(gateway, servers):
    token = gateway.api("POST", "/tokens", {"name": unique("op"), "role": "operator"})["token"]
    refusal = gateway.admin.patch(
        f"/servers/{servers[False]}",
        json={"plain_env": {"A": "1"}},
        headers={"Authorization": f"Bearer {token}"},
    )
    assert refusal.status_code == 403 and "mcp_servers.run_local" in refusal.text

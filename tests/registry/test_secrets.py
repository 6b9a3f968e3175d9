"""Secrets are sealed, write-only, and bound to where they first went."""

import json
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from gateway.keys import new_key_line
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import node_server, unique

RECORDING = {"entities/profiles.yaml": "default:\n  record_arguments: true\n"}


@pytest.fixture(scope="module", autouse=True)
def _policy(gateway):
    gateway.apply_policy(ALLOW_ALL, RECORDING)


def set_secret(gateway, name, value):
    gateway.api("PUT", f"/secrets/{name}", {"value": value})


def status(gateway, name):
    view = gateway.api("GET", f"/servers/{name}")
    return view["status"], view["next_step"]


def headers_sent(server, name):
    sent = (entry.get("headers", {}) for entry in server.journal())
    return {value for one in sent for key, value in one.items() if key.lower() == name}


def test_a_server_waits_for_its_secret_and_reads_it_when_connecting(gateway, make_server):
    server = make_server(tool("a"), http=True)
    added = gateway.cli_json(
        "mcp", "add", "waiting", "--url", server.url, "--header", "Authorization: Bearer ${token}"
    )
    fix = "cedargate secret set mcp:waiting:token"
    assert (added["status"], added["next_step"], added["tools"]) == ("needs-secret", fix, [])

    gateway.cli("secret", "set", "mcp:waiting:token", stdin="\ufefffirst\r\n")
    client = gateway.create_sandbox("waiting").client()
    assert client.call("a").denial is None
    set_secret(gateway, "mcp:waiting:token", "second")
    client.call("a")
    calls = [entry for entry in server.journal() if "tools/call" in entry.get("raw", "")]
    sent = [{k.lower(): v for k, v in call["headers"].items()}["authorization"] for call in calls]
    assert sent == ["Bearer first", "Bearer second"]

    gateway.api("DELETE", "/secrets/mcp:waiting:token")
    assert status(gateway, "waiting") == ("needs-secret", fix)
    assert "is not set" in client.call("a").error["message"]
    assert len(server.calls()) == 2


def test_secrets_do_not_follow_a_name_to_another_destination(gateway, make_server):
    home, elsewhere = (make_server(tool("a"), http=True) for _ in range(2))
    name = unique("moving")
    set_secret(gateway, f"mcp:{name}:key", "named")
    gateway.add_server(home, name=name, headers={"X-Key": "${key}", "X-Typed": "typed"})

    moved = gateway.api("PATCH", f"/servers/{name}", {"url": elsewhere.url})
    assert (moved["status"], moved["header_names"]) == ("needs-secret", ["X-Key", "X-Typed"])
    assert "bound to another URL" in moved["detail"]
    assert gateway.api("PATCH", f"/servers/{name}", {"url": home.url})["status"] == "ready"

    gateway.api("DELETE", f"/servers/{name}")
    gateway.add_server(elsewhere, name=name, headers={"X-Key": "${key}"})
    assert status(gateway, name)[0] == "needs-secret"
    assert headers_sent(home, "x-key") == {"named"}
    assert headers_sent(elsewhere, "x-key") == headers_sent(elsewhere, "x-typed") == set()
    listed = [one["name"] for one in gateway.api("GET", "/secrets")["secrets"]]
    assert [one for one in listed if name in one] == [f"mcp:{name}:key"]


def test_other_arguments_are_another_command(gateway, make_server):
    other = make_server(tool("a"))
    name = gateway.add_server(make_server(tool("a")), env={"KEY": "typed"})
    edited = gateway.api("PATCH", f"/servers/{name}", {"args": other.spec()["args"]})
    assert edited["next_step"] == f"cedargate secret set mcp:{name}:env.KEY"
    assert other.starts() == []


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"headers": {"Mcp-Session-Id": "MARKER"}}, "transport owns the header Mcp-Session-Id"),
        ({"headers": {"content-length": "MARKER"}}, "transport owns"),
        ({"headers": {"X-A": "MARKER\r\nX-B: b"}}, "X-A holds a line break"),
        ({"headers": {"X-A": "MARKER ü"}}, "not printable ASCII"),
        ({"headers": {"Bearer MARKER": "a"}}, "name is not valid"),
        ({"headers": {"X-A": "MARKER", "x-a": "b"}}, "given twice"),
        ({"headers": {"X-A": "MARKER${config:k}"}}, "add --config-key k"),
        ({"env": {"A": "MARKER"}}, "goes with a local server"),
        ({"shared": True, "config_keys": {"k": ""}}, "can take no config keys"),
        ({"repos": ["just-a-name"]}, "owner/name"),
    ],
)
def test_bad_values_are_refused_and_nothing_is_stored(gateway, make_server, fields, cause):
    spec = {"name": "refused", **make_server(tool("a"), http=True).spec(), **fields}
    response = gateway.admin.post("/servers", json=spec)
    assert response.status_code == 422
    assert cause in response.json()["detail"]
    assert "MARKER" not in response.text
    assert "refused" not in json.dumps([gateway.api("GET", p) for p in ("/servers", "/secrets")])


def test_a_secret_that_would_break_its_header_is_refused(gateway, make_server):
    name = gateway.add_server(make_server(tool("a"), http=True), headers={"X-Key": "${key}"})
    response = gateway.admin.put(f"/secrets/mcp:{name}:key", json={"value": "a\nb"})
    assert "holds a line break" in response.json()["detail"]
    assert status(gateway, name)[0] == "needs-secret"


def test_markers_are_found_nowhere(gateway, make_server):
    markers = {kind: f'marker-{kind}-"5f2b"/91c4' for kind in ("named", "typed", "header")}
    set_secret(gateway, "mcp:everything:key", markers["named"])
    env = {"NAMED": "${key}", "TYPED": markers["typed"]}
    gateway.add_server(name="everything", env=env, **node_server("everything"))
    remote = make_server(tool("echo-back", "give"), http=True, stderr=markers["header"])
    gateway.add_server(remote, name="remote", headers={"X-Key": f"Bearer {markers['header']}"})
    failing = make_server(stderr=f"cannot use {markers['typed']}\n", exit=1)
    refusal = gateway.admin.post(
        "/servers", json={"name": "failing", "env": env | {"NAMED": ""}, **failing.spec()}
    )
    client = gateway.create_sandbox("everything", "remote").client()

    environment = client.call("get-env")
    echoed = client.call("echo-back", {"content": [], "text": markers["header"]})
    client.request("resources/read", {"uri": markers["named"]})

    assert (
        json.loads(environment.text)["NAMED"] == json.loads(environment.text)["TYPED"] == "[masked]"
    )
    assert refusal.json()["stderr"] == ["cannot use [masked]"]
    assert headers_sent(remote, "x-key") == {f"Bearer {markers['header']}"}
    paths = ("/servers", "/servers/everything", "/servers/remote", "/secrets")
    places = {
        "replies": environment.raw + echoed.raw,
        "api": b"".join(gateway.admin.get(path).content for path in paths),
        "records": gateway.export(),
        "log": gateway.output().encode(),
        **{file.name: file.read_bytes() for file in gateway.home.path.glob("cedargate.db*")},
    }
    # Digests and ids hold the four digits by chance. In a marker they stand between quotes.
    places = {place: re.sub(rb"[0-9a-f-]{8,}", b"", content) for place, content in places.items()}
    assert b'"text":"[masked]"' in places["records"]
    assert [place for place, content in places.items() if b"5f2b" in content] == []


def test_rotation_and_a_wrong_master_key(make_gateway, make_server):
    gateway, server = make_gateway().start(), make_server(tool("a", read_only=True), http=True)
    name = gateway.add_server(server, headers={"X-Key": "typed"})
    sandbox = gateway.create_sandbox(name)
    client, key_file = sandbox.client(), gateway.home.keys / "master.key"
    client.call("a", {"n": 1})
    old_key = key_file.read_bytes()

    assert gateway.cli_json("secret", "rotate-key")["resealed"] == 1
    new_key = key_file.read_bytes()
    assert old_key not in new_key

    key_file.write_bytes(new_key_line())
    gateway.restart()
    assert (
        "the master key is not the one that sealed"
        in gateway.api("GET", "/servers")["servers"][0]["detail"]
    )
    assert "master key" in client.call("a").error["message"]
    for refused in (
        gateway.admin.put("/secrets/mcp:other:x", json={"value": "x"}),
        gateway.admin.post("/keys/master/rotate"),
    ):
        assert "restore master.key" in refused.json()["detail"]

    key_file.write_bytes(new_key)
    assert client.call("a", {"n": 1}).denial is None  # In the session from before.
    first, *_, last = (r["tool_invocation"] for r in sandbox.records("tool_invocation"))
    assert first["arguments_digest"] == last["arguments_digest"]
    assert headers_sent(server, "x-key") == {"typed"}
    assert gateway.verify()["ok"]

    key_file.write_bytes(new_key_line())
    assert gateway.api("POST", "/keys/master/rotate", discard_unreadable=True)["discarded"] == 1
    assert status(gateway, name) == (
        "needs-secret",
        f"cedargate secret set mcp:{name}:header.X-Key",
    )


def test_another_folder_is_another_command(gateway, make_server, tmp_path):
    """There, `node index.js` would be another program."""
    server = make_server(tool("a"))
    name = gateway.add_server(server, env={"KEY": "typed"}, dir=str(server.folder))
    starts = server.starts()
    edited = gateway.api("PATCH", f"/servers/{name}", {"dir": str(tmp_path)})
    assert (edited["status"], server.starts()) == ("needs-secret", starts)


def test_rotations_side_by_side_lose_nothing(gateway):
    for number in range(40):
        set_secret(gateway, f"mcp:rotated:key{number}", "value")
    with ThreadPoolExecutor(8) as pool:
        done = list(pool.map(lambda _: gateway.api("POST", "/keys/master/rotate"), range(64)))
    assert {one["resealed"] for one in done} == {len(gateway.api("GET", "/secrets")["secrets"])}
    assert len((gateway.home.keys / "master.key").read_text().split()) == 1


def test_removing_a_mistyped_name_is_refused(gateway, make_server):
    name = gateway.add_server(make_server(tool("a"), http=True), headers={"X-Key": "typed"})
    refusal = gateway.admin.patch(f"/servers/{name}", json={"headers": {"X-Kye": None}})
    assert "no such header to remove; it has X-Key" in refusal.json()["detail"]
    edited = gateway.api("PATCH", f"/servers/{name}", {"headers": {"x-key": None}})
    assert (edited["header_names"], edited["revision"]) == ([], 2)

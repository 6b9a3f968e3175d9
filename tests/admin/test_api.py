"""Identity, permissions and errors, which all routes share, then each noun's routes."""

import json
import sys

import pytest

from gateway.admin.routing import admin_router
from gateway.audit.signatures import from_pem
from gateway.audit.verify import verify_lines
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for

JSON = {"Content-Type": "application/json"}
EVERYONE = {"operator", "provisioner", "security", "auditor"}
ROUTES_BY_ROLES = {
    frozenset({*EVERYONE, "developer"}): """
        GET /servers, GET /servers/{name}, GET /servers/{name}/changes, GET /secrets,
        GET /installs, GET /authorizations, GET /sandboxes, GET /sandboxes/{name},
        GET /sandboxes/{name}/tools, GET /sandboxes/{name}/config, POST /console-links,
        GET /server-file""",
    frozenset(EVERYONE): """
        GET /policy, GET /policy/history, GET /policy/revisions/{revision}, GET /policy/matrix,
        POST /policy/check, POST /policy/explain, POST /policy/diff, GET /issuers,
        POST /policy/scan, GET /policy/compare, GET /policy/revisions/{revision}/diff,
        GET /freezes, GET /grants""",
    frozenset({"operator"}): """
        POST /servers, PATCH /servers/{name}, DELETE /servers/{name}, POST /server-imports,
        PUT /secrets/{name}, DELETE /secrets/{name}, POST /servers/{name}/auth,
        POST /servers/{name}/auth/finish, DELETE /servers/{name}/auth,
        POST /servers/{name}/check, PUT /server-file""",
    frozenset({"operator", "provisioner", "developer"}): """
        POST /sandboxes, DELETE /sandboxes/{name}, POST /sandboxes/{name}/token,
        PUT /sandboxes/{name}/servers/{server}, DELETE /sandboxes/{name}/servers/{server}""",
    frozenset({"security"}): """
        PUT /policy, POST /policy/rollback, POST /servers/{name}/accept, GET /approvals,
        GET /approvals/{id}, POST /approvals/{id}/approve, POST /approvals/{id}/deny,
        POST /trackers/{name}/reset, POST /servers/{name}/exemptions, POST /freezes,
        DELETE /freezes/{id}, POST /grants, DELETE /grants/{id}""",
    frozenset({"security", "auditor"}): """
        GET /audit/records, GET /audit/records/{reference}, GET /audit/export, GET /audit/report,
        GET /audit/key, POST /audit/checkpoint, POST /audit/verify, POST /policy/replay,
        GET /trackers, POST /database/check, GET /policy/suggestion, GET /policy/explain,
        GET /policy/test-case""",
    frozenset(): """
        GET /tokens, POST /tokens, DELETE /tokens/{name}, POST /keys/master/rotate,
        POST /keys/audit/rotate, GET /audit/prune, POST /audit/prune, POST /backup,
        POST /database/repair, GET /webhooks, POST /webhooks, DELETE /webhooks/{name},
        POST /webhooks/{name}/test""",
}
ROLES_BESIDE_ADMIN = {
    tuple(route.split()): roles
    for roles, routes in ROUTES_BY_ROLES.items()
    for route in routes.split(",")
}


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_request_bytes": 20_000, "max_revision_bytes": 50_000}


def described_routes(gateway):
    paths = gateway.admin.get(f"{gateway.url}/openapi.json").json()["paths"]
    return [
        (method.upper(), path.removeprefix("/api/v1"))
        for path, methods in paths.items()
        for method in methods
        if path.startswith("/api/v1")
    ]


def problem(response, status):
    assert response.status_code == response.json()["status"] == status
    assert response.headers["content-type"] == "application/problem+json"
    return response.json()


def test_every_route_refuses_a_stranger_before_reading_the_body(gateway):
    routes = described_routes(gateway)
    assert set(routes) == ROLES_BESIDE_ADMIN.keys()
    for token in (None, "cgo_wrong", gateway.create_sandbox().token):
        with http_client(token, base_url=f"{gateway.url}/api/v1") as stranger:
            for method, path in routes:
                response = stranger.request(method, path, content=b"{" * 30_000, headers=JSON)
                problem(response, 401)
                assert response.headers["www-authenticate"] == "Bearer"
    recorded = wait_for(lambda: gateway.records("authentication"), "the refusals' records")
    assert recorded[0]["authentication"]["surface"] == "admin"
    assert b"cgo_" not in gateway.export()


@pytest.mark.parametrize("role", ["admin", "monitor", "developer", *sorted(EVERYONE)])
def test_a_role_reaches_only_its_routes(sign_in, role):
    client = sign_in(role)
    for route, roles in ROLES_BESIDE_ADMIN.items():
        status = client.request(*route).status_code
        assert status in ((200, 201, 404, 422) if role in {"admin", *roles} else (403,)), route


def test_a_route_without_a_permission_cannot_be_made():
    with pytest.raises(TypeError, match="must name one permission"):
        admin_router("things").get("/things")(lambda: None)


def test_only_an_admin_touches_a_local_server_or_its_secrets(gateway, sign_in, make_server):
    gateway.apply_policy(ALLOW_ALL)
    operator, server = sign_in("operator"), make_server(tool("a"))
    local, remote = (
        gateway.add_server(server),
        gateway.add_server(make_server(tool("a"), http=True)),
    )
    config = json.dumps({"mcpServers": {"imported": server.spec()}})
    for refused in (
        operator.patch(f"/servers/{local}", json={"env": {"A": "1"}}),
        operator.patch(f"/servers/{remote}", json=server.spec()),
        operator.post("/server-imports", json={"text": config}),
        operator.put(f"/secrets/mcp:{local}:x", json={"value": "1"}),
        operator.put("/secrets/mcp:not-yet-added:x", json={"value": "1"}),
    ):
        assert problem(refused, 403)["permission"] == "mcp_servers.run_local"
    assert operator.put(f"/secrets/mcp:{remote}:x", json={"value": "1"}).is_success
    assert operator.patch(f"/servers/{local}", json={"enabled": False}).is_success


def test_only_an_admin_adds_a_local_server(gateway, sign_in, make_server):
    operator, local = sign_in("operator"), make_server(tool("a"))
    refused = operator.post("/servers", json={"name": "local", **local.spec()})
    assert problem(refused, 403)["permission"] == "mcp_servers.run_local"
    assert local.starts() == []
    remote = make_server(tool("a"), http=True)
    assert operator.post("/servers", json={"name": "far", **remote.spec()}).status_code == 201


def test_an_operator_manages_only_its_own_default_sandboxes(gateway, sign_in):
    operator, others = sign_in("operator"), gateway.create_sandbox().name
    problem(operator.delete(f"/sandboxes/{others}"), 403)
    problem(operator.post("/sandboxes", json={"name": "mine", "profile": "wide"}), 403)
    assert operator.post("/sandboxes", json={"name": "mine"}).status_code == 201
    assert operator.delete("/sandboxes/mine").status_code == 204
    assert sign_in("provisioner").delete(f"/sandboxes/{others}").status_code == 204


@pytest.mark.parametrize(
    "body",
    [
        b'{"name": "a", "token": "MARKER"}',
        b'{"name": ["MARKER"]}',
        b'{"name": "MARKER',
        b'{"name": "MARKER\xff"}',
        b'{"name": "a", "description": "MARKER\\ud800"}',
        b'{"name": "a", "url": "http://me:MARKER@127.0.0.1/"}',
        b"[" * 9000 + b"]" * 9000,
        b"",
    ],
    ids=lambda body: repr(body[:30]),
)
def test_a_bad_body_is_refused_and_not_repeated(gateway, body):
    response = gateway.admin.post("/servers", content=body, headers=JSON)
    problem(response, 422)
    assert "MARKER" not in response.text


def test_a_large_body_is_refused_with_or_without_a_length(gateway):
    for content in (b" " * 20_001, iter([b" " * 15_000] * 2)):
        response = gateway.admin.post("/servers", content=content, headers=JSON)
        assert "CEDARGATE_MAX_REQUEST_BYTES" in problem(response, 413)["detail"]


def test_a_revision_has_its_own_size_limit(gateway):
    assert gateway.apply_policy(ALLOW_ALL + "\n" * 45_000)["changed"]
    response = gateway.admin.put("/policy", json={"files": {"policies/a.cedar": " " * 50_001}})
    assert "CEDARGATE_MAX_REVISION_BYTES" in response.json()["detail"]


def test_unknown_paths_and_methods_are_problems_too(gateway):
    problem(gateway.admin.get("/nothing"), 404)
    problem(gateway.admin.patch("/audit/key"), 405)


def test_a_server_is_added_inspected_and_removed(gateway, make_server):
    server = make_server(tool("read", read_only=True), tool("write"))
    name = gateway.add_server(server)
    sandbox = gateway.create_sandbox(name)
    problem(gateway.admin.post("/servers", json={"name": name, **server.spec()}), 409)

    seen = gateway.api("GET", f"/servers/{name}")
    assert (seen["status"], seen["transport"], seen["type"]) == ("ready", "local stdio", "local")
    assert {one["name"]: one["read_only"] for one in seen["tools"]} == {
        "read": True,
        "write": False,
    }

    gateway.api("DELETE", f"/servers/{name}")
    problem(gateway.admin.get(f"/servers/{name}"), 404)
    assert gateway.api("GET", f"/sandboxes/{sandbox.name}")["servers"] == []


def test_a_server_that_does_not_start_is_not_registered(gateway):
    spec = {"name": "broken", "command": sys.executable, "args": ["-c", "exit('no licence')"]}
    assert problem(gateway.admin.post("/servers", json=spec), 502)["stderr"] == ["no licence"]
    problem(gateway.admin.get("/servers/broken"), 404)


def test_a_server_that_policy_denies_is_never_started(gateway, make_server):
    server = make_server(tool("a"))
    forbid = '@id("no-more") forbid (principal, action == MCP::Action::"register", resource);'
    gateway.apply_policy(ALLOW_ALL + forbid)
    response = gateway.admin.post("/servers", json={"name": "denied", **server.spec()})
    gateway.apply_policy(ALLOW_ALL)
    assert problem(response, 403)["rule"] == "no-more"
    assert server.starts() == []


def test_a_token_is_shown_once_and_never_stored(gateway):
    created = gateway.admin.post("/sandboxes", json={"name": unique("box"), "static_mcp": []})
    sandbox = created.json()
    assert (created.status_code, created.headers["cache-control"]) == (201, "no-store")
    assert (sandbox["mode"], sandbox["url"]) == ("static", f"{gateway.url}/mcp")
    assert "token" not in gateway.admin.get("/sandboxes").text
    stored = b"".join(path.read_bytes() for path in gateway.home.path.glob("cedargate.db*"))
    assert sandbox["name"].encode() in stored
    assert sandbox["token"].encode() not in stored
    assert gateway.owner_token.encode() not in stored


def test_a_policy_that_does_not_parse_leaves_the_old_one(gateway):
    before = gateway.api("GET", "/policy")
    response = gateway.admin.put("/policy", json={"files": {"policies/a.cedar": "\npermit (;"}})
    [finding] = problem(response, 422)["findings"]
    assert (finding["file"], finding["line"]) == ("policies/a.cedar", 2)
    assert gateway.api("GET", "/policy") == before


def test_each_calls_outcome_is_given_beside_the_records(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(tool("a"), tool("b", "fail"))))
    client = sandbox.client()
    client.call("a")
    client.call("b")
    calls = sandbox.records("tool_invocation")
    ids = [call["audit_event_id"] for call in calls]
    outcomes = gateway.api("GET", "/audit/records", sandbox=sandbox.name)["outcomes"]
    assert outcomes == dict(zip(ids, ["ok", "tool_error"], strict=True))


def test_a_search_gives_the_newest_records_oldest_first(gateway):
    names = [gateway.create_sandbox().name for _ in range(3)]
    found = gateway.api("GET", "/audit/records", limit=2, user="owner")["records"]
    assert [entry["sandbox"] for entry in found] == names[1:]


@pytest.mark.parametrize(
    "query", [{"sandbx": "a"}, {"since": "soon"}, {"decision": "maybe"}, {"to_seq": 2**70}]
)
@pytest.mark.parametrize("path", ["/audit/records", "/audit/export"])
def test_a_bad_filter_is_refused(gateway, path, query):
    problem(gateway.admin.get(path, params=query), 422)


def test_an_export_verifies_unless_it_is_filtered(gateway):
    name = gateway.create_sandbox().name
    keys = from_pem(gateway.api("GET", "/audit/key")["pem"].encode())
    for query, is_proof in (
        ({}, True),
        ({"from_seq": 2, "to_seq": 3}, True),
        ({"sandbox": name}, False),
    ):
        export = gateway.admin.get("/audit/export", params=query)
        assert json.loads(export.headers["cedargate-proof"]) is is_proof
        assert verify_lines(export.content.splitlines(), keys).ok is is_proof

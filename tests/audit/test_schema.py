"""Makes a real gateway write every kind of record, and holds each against the published schema."""

import ast
import hashlib
import json
from contextlib import closing

import pytest
from jsonschema import Draft202012Validator

from gateway.gate.methods import METHODS
from gateway.operators.permissions import PERMISSIONS
from tests.audit.support import ROOT
from tests.gate.support import CAPABLE, ROOTS, SAMPLE
from tests.harness.client import http_client
from tests.harness.databases import locked, sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.oauth.provider import Provider
from tests.oauth.test_flow import authorize

SCHEMA = json.loads((ROOT / "audit" / "record.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)
POLICY = ALLOW_ALL + (
    'forbid (principal, action, resource is MCP::Tool) when { resource.name == "banned" };\n'
    '@requireApproval("it pays") permit (principal, action, resource is MCP::Tool)'
    ' when { resource.name == "pay" };\n'
    'forbid (principal, action == MCP::Action::"createSandbox", resource)'
    ' when { resource.agent == "banned" };\n'
    '@track("calls") @value("a") permit (principal, action == MCP::Action::"track", resource);\n'
    'forbid (principal, action == MCP::Action::"invokeTool", resource) when {'
    " context.past.calls.count > 100 || context.past.calls.distinct > 100 };"
)
# Which argument of each builder is the kind.
BUILDERS = {"management": 0, "evaluation": 0, "refusal": 0, "record": 1, "note": 0}


@pytest.fixture(scope="module")
def gateway_settings():
    return {"database_timeout": 0.3}


def act_as_an_agent(gateway, server, name):
    client = gateway.create_sandbox(name, ttl="1h").client(**CAPABLE)
    for method in ("tools/list", "prompts/list", "resources/list", "resources/templates/list", "x"):
        client.request(method)
    client.request("tools/list", {"cursor": "2"})
    client.request("prompts/get", {"name": "greet"})
    for method in ("resources/read", "resources/subscribe"):
        client.request(method, {"uri": "docs://a"})
    argument = {"name": "id", "value": ""}
    reference = {"type": "ref/prompt", "name": "greet"}
    client.request("completion/complete", {"ref": reference, "argument": argument})
    for one in ("echo", "banned", "unknown", "fail", "refuse"):
        client.call(one, {"a": 1}, _meta={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    for question in (SAMPLE, ROOTS):
        client.call("ask", question)
    client.call("pay")  # The client's user is asked.

    unattended = gateway.create_sandbox(name).client()
    for answer in ("approve", "deny"):
        unattended.call("pay", {"answer": answer})
        waiting = gateway.api("GET", "/approvals")["approvals"][-1]
        gateway.api("POST", f"/approvals/{waiting['id']}/{answer}")
        unattended.call("pay", {"answer": answer})

    with locked(gateway.database):
        assert client.call("echo").error
    server.configure(exit=1)
    gateway.restart()
    gateway.create_sandbox(name).client().call("echo")


def act_as_an_operator(gateway, name):
    sandbox = gateway.create_sandbox()
    gateway.api("PUT", f"/sandboxes/{sandbox.name}/servers/{name}")
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}/servers/{name}")
    gateway.api("POST", f"/sandboxes/{sandbox.name}/token")
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    gateway.api("PUT", f"/secrets/mcp:{name}:one", {"value": "a long enough secret"})
    gateway.api("POST", "/keys/master/rotate", {})
    gateway.api("POST", "/keys/audit/rotate")
    gateway.api("DELETE", f"/secrets/mcp:{name}:one")
    with closing(Provider()) as provider:
        authorize(gateway, remote := gateway.add_server(url=provider.url))
        gateway.api("DELETE", f"/servers/{remote}/auth")
        gateway.api("DELETE", f"/servers/{remote}")
    auditor = gateway.api("POST", "/tokens", {"name": "ann", "role": "auditor", "ttl": "1h"})
    for token in (auditor["token"], "cgo_wrong"):
        with http_client(token, base_url=gateway.url) as client:
            client.post("/api/v1/keys/audit/rotate")
            client.post("/mcp")
            client.post("/sign-in", data={"token": token}, headers={"Origin": gateway.url})
            client.post("/mcp", headers={"Origin": "http://other.invalid"})
    gateway.api("DELETE", "/tokens/ann")
    for role in PERMISSIONS:
        gateway.api("POST", "/tokens", {"name": f"a-{role}", "role": role})
    gateway.api("POST", "/trackers/calls/reset", {"all": True, "reason": "a new quarter"})
    frozen = gateway.api("POST", "/freezes", {"user": "ann", "reason": "a drill"})
    gateway.api("DELETE", f"/freezes/{frozen['id']}")
    gateway.api("POST", "/grants", {"user": "ann", "team": "ops", "for": "1h", "reason": "a drill"})
    gateway.api("POST", "/webhooks", {"name": "w", "url": gateway.url, "events": ["log"]})
    gateway.admin.post("/backup")
    sql(gateway.database, "INSERT INTO servers (name, stamp, body) VALUES ('forged', 1, '{}')")
    gateway.api("POST", "/database/repair")
    for line in ("line || 'x'", "substr(line, 1, length(line) - 1)"):
        sql(gateway.database, f"UPDATE audit_records SET line = {line} WHERE seq = 2")
        gateway.verify()


@pytest.fixture(scope="module")
def written(gateway, make_server):
    gateway.apply_policy(POLICY, {"entities/profiles.yaml": "default:\n  record_arguments: true\n"})
    server = make_server(
        *(tool(name) for name in ("echo", "banned", "pay")),
        *(tool(name, name) for name in ("ask", "fail", "refuse")),
        prompts=[{"name": "greet"}],
        resources=[{"name": "a", "uri": "docs://a"}],
    )
    name = gateway.add_server(server)
    act_as_an_agent(gateway, server, name)
    act_as_an_operator(gateway, name)
    wait_for(lambda: gateway.records("server_status"), "the failed server to be noticed", 5)

    archive = gateway.export()
    span = {"first_seq": 1, "last_seq": archive.count(b"\n")}
    copy = {"archive_name": "old.jsonl", "archive_sha256": hashlib.sha256(archive).hexdigest()}
    gateway.api("POST", "/audit/prune", span | copy)
    return [json.loads(line) for line in (archive + gateway.export()).splitlines()]


def kinds_in_source():
    """Kinds that are given to a builder, or assigned to a name with `action_type` in it."""
    places = []
    for path in (ROOT / "gateway").rglob("*.py"):
        if "records." not in (text := path.read_text()) and "refusals.note" not in text:
            continue
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute):
                owner, builder = ast.unparse(node.func.value), node.func.attr
                if builder in BUILDERS and owner.endswith(("records", "refusals")):
                    places.append(node.args[BUILDERS[builder]])
            elif isinstance(node, ast.Assign) and "action_type" in names_of(node):
                places.append(node.value)
    return {kind for place in places for kind in texts_of(place)} | {
        method.action_type for method in METHODS.values()
    }


def names_of(assignment):
    return " ".join(one.id for one in assignment.targets if isinstance(one, ast.Name)).lower()


def texts_of(node):
    match node:
        case ast.Constant(str(text)):
            return [text]
        case ast.IfExp():
            return texts_of(node.body) + texts_of(node.orelse)
        case ast.Dict():
            return [text for value in node.values for text in texts_of(value)]
    return []


def test_every_record_is_valid(written):
    Draft202012Validator.check_schema(SCHEMA)
    for record in written:
        VALIDATOR.validate(record)


def test_every_kind_that_the_source_names_was_written(written):
    assert kinds_in_source() == {record["action_type"] for record in written}


def test_the_schema_refuses_what_the_gateway_never_writes(written):
    for kind, record in {record["action_type"]: record for record in written}.items():
        other = "log_outage" if kind == "checkpoint" else "checkpoint"
        assert not VALIDATOR.is_valid(record | {"surprise": 1})
        assert not VALIDATOR.is_valid(record | {"action_type": other})
        assert not VALIDATOR.is_valid({name: record[name] for name in record.keys() - {kind}})
        assert not VALIDATOR.is_valid(record | {kind: record[kind] | {"surprise": 1}})

"""The commands for sandboxes, loads and approvals, and the permissions of their routes."""

import json
import tomllib

import pytest

from gateway.operators.permissions import Operator, PermissionMissing
from gateway.sandboxes.spec import SandboxSpec
from tests.harness.gateway import ALLOW_REGISTER, Sandbox
from tests.harness.scripted import tool
from tests.harness.support import unique, wait_for

POLICY = """
permit (principal, action == MCP::Action::"invokePrimordial", resource);
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "look" };
permit (principal in MCP::Team::"payments", action == MCP::Action::"invokeTool", resource)
when { resource.name == "refund" };
@id("ask") @requireApproval("it moves money")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name == "pay" };
@id("no-wiping") forbid (principal, action, resource == MCP::Tool::"wipe");
"""


@pytest.fixture(scope="module")
def server(gateway, make_server):
    gateway.apply_policy(ALLOW_REGISTER + POLICY)
    return gateway.add_server(make_server(*map(tool, ("look", "refund", "pay", "wipe"))))


def as_json(run, *args):
    return json.loads(run(*args, "--json").out)


def accepts(gateway, token):
    return gateway.client(token).initialize().status == 200


def test_the_flags_of_create_reach_the_policy_and_inspect_explains(run, gateway, server):
    flags = "--user ada --team payments,ops --team ops --repo Acme/Shop --agent codex --ttl 2H"
    made = as_json(run, "sandbox", "create", "full", "--static-mcp", server, *flags.split())
    seen = as_json(run, "sandbox", "inspect", "full")
    assert (seen["user"], seen["agent"], seen["repos"]) == ("ada", "codex", ["acme/shop"])
    assert sorted(seen["teams"]) == ["ops", "payments"]
    assert seen["expires_at"] > seen["created_at"]
    assert made["token"] not in json.dumps(seen)
    assert "token_hash" not in seen

    visible = {one["name"] for one in seen["tools"] if not one["hidden_because"]}
    assert visible == {"look", "refund", "pay", "code-mode", "mcp-exec"}
    assert visible == set(Sandbox("full", made["token"], gateway).client().tools())

    shown = run("sandbox", "inspect", gateway.create_sandbox(server).name).out
    lines = {" ".join(line.split()) for line in shown.splitlines()}
    assert f"wipe {server} no forbidden by rule no-wiping" in lines
    assert f"refund {server} no no rule permits it" in lines
    assert "mcp-exec (built-in) yes -" in lines


def test_rotation_revokes_a_token_and_revives_an_expired_sandbox(run, gateway):
    old = gateway.create_sandbox()
    new = as_json(run, "sandbox", "rotate-token", old.name)
    assert new["url"] == old.url
    assert (accepts(gateway, old.token), accepts(gateway, new["token"])) == (False, True)

    brief = as_json(run, "sandbox", "rotate-token", old.name, "--ttl", "1s")["token"]
    wait_for(lambda: "Expired:" in run("sandbox", "inspect", old.name).out, "the expiry")
    assert "expired" in run("sandbox", "ls").out
    assert not accepts(gateway, brief)
    revived = run("sandbox", "rotate-token", old.name, "--ttl", "1h").out.split()[-1]
    assert accepts(gateway, revived)


def test_config_prints_only_the_file_on_stdout(run, gateway):
    sandbox = gateway.create_sandbox(agent="codex")
    own = run("sandbox", "config", sandbox.name)
    assert tomllib.loads(own.out)["mcp_servers"]["cedargate"]["url"] == sandbox.url
    assert "config.toml" in own.err
    other = run("sandbox", "config", sandbox.name, "--agent", "Claude").out
    assert json.loads(other)["mcpServers"]["cedargate"]["url"] == sandbox.url
    unnamed = run("sandbox", "config", gateway.create_sandbox().name, status=1)
    assert "name an agent" in unnamed.err


def test_a_server_is_loaded_and_unloaded_live(run, gateway, server):
    sandbox = gateway.create_sandbox(static_mcp=[])
    client = sandbox.client()
    client.listen()
    assert "look" not in client.tools()
    loaded = run("mcp", "load", server, "--sandbox", sandbox.name).out
    assert loaded == f'MCP server "{server}" loaded into sandbox "{sandbox.name}" (live)\n'
    client.wait_for("notifications/tools/list_changed")
    assert "look" in client.tools()
    run("mcp", "unload", server, "--sandbox", sandbox.name)
    assert "look" not in client.tools()
    unknown = run("mcp", "load", "nothing", "--sandbox", sandbox.name, status=1)
    assert 'there is no server "nothing"' in unknown.err


def test_a_call_is_shown_whole_then_approved_or_denied(run, gateway, server):
    sandbox = gateway.create_sandbox(server)
    client = sandbox.client()

    def ask(arguments):
        assert client.call("pay", arguments).denial
        found = as_json(run, "approval", "ls")["approvals"]
        (pending,) = (one for one in found if one["sandbox"] == sandbox.name)
        return pending["id"]

    arguments = {"memo": "\x1b[2J\u202e" + "x" * 20_000, "to": "the-last-argument"}
    first = ask(arguments)
    listed, shown = run("approval", "ls").out, run("approval", "show", first).out
    assert "(cut; see `approval show`)" in listed
    assert "the-last-argument" in shown
    assert "it moves money" in shown
    assert not {"\x1b", "\u202e"} & set(listed + shown)
    assert run("approval", "approve", first).out.startswith(f"Approved {server}/pay")
    assert not client.call("pay", arguments).denial

    second = ask({"to": "another"})
    assert run("approval", "deny", second).out.startswith(f"Denied {server}/pay")
    run("approval", "approve", second, status=1)
    assert client.call("pay", {"to": "another"}).denial


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("sandbox create x --ttl soon", 1, "not a duration"),
        ("sandbox create x --static-mcp None,a", 2, "not both"),
        ("sandbox inspect ../policy", 1, "not a valid sandbox name"),
        ("sandbox rotate-token nothing", 1, 'there is no sandbox "nothing"'),
        ("sandbox config nothing --agent claude", 1, 'there is no sandbox "nothing"'),
        ("mcp load a", 2, "--sandbox"),
        ("mcp unload .. --sandbox a", 1, "not a valid server name"),
        ("approval approve nothing", 1, "nothing"),
        ("approval show ../sandboxes", 1, "not a valid approval"),
    ],
)
def test_a_mistake_is_named(run, command, status, message):
    output = run(*command.split(), status=status)
    assert message in output.err
    assert output.out == ""


def test_naming_anothers_identity_needs_assign(sign_in):
    operator, provisioner = sign_in("operator"), sign_in("provisioner")
    me = operator.get("/servers").json()["gateway"]["signed_in_as"]
    assert operator.post("/sandboxes", json={"name": "own", "user": me}).status_code == 201
    for identity in ({"user": "ada"}, {"teams": ["payments"]}):
        spec = {"name": unique("sandbox"), **identity}
        assert operator.post("/sandboxes", json=spec).json()["permission"] == "sandboxes.assign"
        assert provisioner.post("/sandboxes", json=spec).status_code == 201


def test_an_operators_teams_are_its_own():
    ada = Operator("ada", ("operator",), teams=("ops",))
    assert ada.entity.parents == (("MCP::Team", "ops"),)
    ada.require_to_create(SandboxSpec(name="a", teams=["ops"]))
    with pytest.raises(PermissionMissing):
        ada.require_to_create(SandboxSpec(name="a", teams=["ops", "payments"]))


def test_each_role_reaches_only_its_routes_and_sandboxes(gateway, sign_in, server):
    roles = {role: sign_in(role) for role in ("operator", "provisioner", "security", "auditor")}
    roles["creator"], name = sign_in("operator"), unique("sandbox")
    roles["creator"].post("/sandboxes", json={"name": name}).raise_for_status()
    managers = {"creator", "provisioner"}
    for route, allowed, status in [
        (f"GET /sandboxes/{name}/tools", set(roles), 200),
        (f"GET /sandboxes/{name}/config?agent=kiro", set(roles), 200),
        (f"POST /sandboxes/{name}/token", managers, 200),
        ("GET /approvals", {"security"}, 200),
        ("GET /approvals/nothing", {"security"}, 404),
        ("POST /approvals/nothing/approve", {"security"}, 404),
        ("POST /approvals/nothing/deny", {"security"}, 404),
    ]:
        found = {role: one.request(*route.split()).status_code for role, one in roles.items()}
        assert found == {role: status if role in allowed else 403 for role in roles}, route
    for role, client in roles.items():
        for method in ("PUT", "DELETE"):
            response = client.request(method, f"/sandboxes/{name}/servers/{server}")
            assert response.status_code == (200 if role in managers else 403), (role, method)

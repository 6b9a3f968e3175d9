"""The stop button."""

import json
import time
from contextlib import closing

import pytest

from tests.audit.test_schema import VALIDATOR
from tests.console.support import Visitor, new_token
from tests.faults.traffic import repeating
from tests.gate.support import CAPABLE, FORM, answers_to
from tests.harness.client import ERAS, HANDSHAKE, STATELESS
from tests.harness.databases import sql
from tests.harness.scripted import tool
from tests.harness.support import is_running, unique, wait_for
from tests.identity.issuer import Issuer, github, issuers_file
from tests.identity.person import PROFILES as STAFF
from tests.identity.person import OAuthClient, Person, sign_in_settings
from tests.on_call.support import (
    POLICY,
    TOOLS,
    approvals_of,
    freeze,
    grant,
    hold,
    in_background,
    lift_all,
    run_script,
)


@pytest.fixture(scope="module")
def gateway_settings(provider):
    return sign_in_settings(provider)


def is_frozen(client):
    denial = client.call("echo").denial
    return denial is not None and denial["rule"].startswith("freeze:")


@pytest.mark.parametrize("scope", ["sandbox", "user", "team", "profile", "server", "all"])
def test_each_scope_binds_audit_mode_and_later_sandboxes(gateway, bank, make_server, scope):
    fields = {"name": unique("s"), "user": "Ada", "teams": ["Ops"], "profile": "watched"}
    sandbox = gateway.create_sandbox(bank.name, **fields)
    bystander = gateway.create_sandbox(gateway.add_server(make_server(*TOOLS))).client()
    names = {"sandbox": sandbox.name, "user": "ada", "team": "ops", "profile": "watched"}
    flag = ["--all"] if scope == "all" else [f"--{scope}", names.get(scope, bank.name)]

    made = gateway.cli_json("freeze", *flag, "--reason", "it loops")

    reply = sandbox.client().call("echo")
    assert reply.result["isError"]
    assert "it loops" in reply.text
    record = sandbox.records("tool_invocation")[-1]
    VALIDATOR.validate(record)
    assert (record["policy_rule"], record["enforcement_mode"]) == (
        f"freeze:{made['id']}",
        "enforce",
    )
    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
    later = gateway.create_sandbox(bank.name, **fields).client()
    assert (is_frozen(later), is_frozen(bystander), bank.calls()) == (True, scope == "all", [])
    assert "it loops" in gateway.cli("freeze", "ls").stdout

    gateway.cli("unfreeze", *flag, "--reason", "it is mended")

    assert not is_frozen(later)
    changes = [one["freeze_change"] for one in gateway.records("freeze_change")[-2:]]
    assert [one["reason"] for one in changes] == ["it loops", "it is mended"]


def test_a_team_is_what_the_rules_take_it_for(gateway, bank):
    member = {
        "uid": {"type": "MCP::User", "id": "bo"},
        "parents": [{"type": "MCP::Team", "id": "t"}],
    }
    gateway.apply_policy(POLICY, {"entities/teams.json": json.dumps([member])})
    declared, granted = (gateway.create_sandbox(bank.name, user=n).client() for n in ("bo", "cy"))
    freeze(gateway, team="t")
    assert (is_frozen(declared), is_frozen(granted)) == (True, False)
    grant(gateway, "cy", "t")
    assert is_frozen(granted)


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("scope", ["sandbox", "server"])
def test_it_ends_calls_in_flight_and_held_ones(gateway, bank, era, scope):
    sandbox = gateway.create_sandbox(bank.name, profile="patient")
    client = sandbox.client(era)
    held, approval_id = hold(client, "mcp-exec", {"name": "pay", "arguments": {}})
    running = in_background(client.call, "nap")
    nested = in_background(client.call, "mcp-exec", {"name": "nap", "arguments": {}})
    wait_for(lambda: len(bank.calls()) == 2, "the calls to reach the server")
    name = sandbox.name if scope == "sandbox" else bank.name

    freeze(gateway, "it loops", **{scope: name})

    assert all("it loops" in call.result(20).text for call in (held, running, nested))
    assert "may have taken effect" not in held.result().text
    assert all("may have taken effect" in call.result().text for call in (running, nested))
    wait_for(lambda: not is_running(bank.starts()[-1]), "the server's process to end")
    assert [one["state"] for one in approvals_of(gateway, sandbox)] == ["void"]
    assert gateway.admin.post(f"/approvals/{approval_id}/approve").status_code == 409
    found = gateway.api("GET", "/audit/records", **{scope: name})["records"]
    assert "freeze_change" in [one["action_type"] for one in found]
    stopped = [one["resource_id"] for one in found if "freeze:" in one.get("policy_rule", "")]
    assert sorted(stopped) == [f"{bank.name}:{one}" for one in ("nap", "nap", "pay")]
    for record in found:
        VALIDATOR.validate(record)


@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("scope", ["sandbox", "server"])
def test_it_ends_a_call_between_two_rounds(gateway, bank, make_server, scope, server_era):
    name = gateway.add_server(make_server(tool("ask", "question"), versions=[server_era]))
    sandbox, arguments = gateway.create_sandbox(name), {"questions": [FORM]}
    client = sandbox.client(STATELESS, **CAPABLE)
    answers = answers_to(client, client.call("ask", arguments))

    freeze(gateway, "it loops", **{scope: sandbox.name if scope == "sandbox" else name})

    assert "it loops" in client.call("ask", arguments, **answers).text


@pytest.mark.parametrize("is_approved", [False, True])
def test_an_approval_that_is_denied_meanwhile_does_not_come_back(gateway, bank, is_approved):
    sandbox, visitor = gateway.create_sandbox(bank.name), Visitor(gateway)
    approval_id = sandbox.client().call("pay").denial["approval_id"]
    if is_approved:
        gateway.api("POST", f"/approvals/{approval_id}/approve")
        assert approvals_of(gateway, sandbox) == []
    freeze(gateway, sandbox=sandbox.name)
    visitor.sign_in(gateway.owner_token)

    assert [one["state"] for one in approvals_of(gateway, sandbox)] == ["void"]
    page = visitor.read(f"/approvals/{approval_id}")
    assert ('value="deny"' in page, 'value="approve"' in page) == (True, False)
    visitor.post(f"/approvals/{approval_id}", answer="deny", comment="not after that")

    lift_all(gateway)
    assert "not after that" in sandbox.client().call("pay").text
    assert gateway.api("POST", "/database/check") == {"rows": []}


def test_a_shared_server_is_told_to_cancel_and_serves_the_others(gateway, bank, make_server):
    shared = make_server(*TOOLS, http=True, versions=[HANDSHAKE])
    name = gateway.add_server(shared, shared=True)
    sandbox, other = (gateway.create_sandbox(name) for _ in range(2))
    running = in_background(sandbox.client().call, "nap", {"seconds": 5})
    wait_for(shared.calls, "the call to reach the server")

    freeze(gateway, sandbox=sandbox.name)

    assert "may have taken effect" in running.result(20).text
    assert not is_frozen(other.client())
    wait_for(lambda: shared.received("notifications/cancelled"), "the cancellation")


def test_nothing_of_a_frozen_sandbox_reaches_a_server(gateway, bank, make_server):
    docs = make_server(
        tool("echo"), prompts=[{"name": "greet"}], resources=[{"name": "a", "uri": "docs://a"}]
    )
    sandbox = gateway.create_sandbox(gateway.add_server(docs))
    freeze(gateway, "it loops", sandbox=sandbox.name)
    client, before = sandbox.client(), docs.journal()

    assert "echo" in client.tools()  # So that the agent calls it, and reads why it cannot.
    for method, params in (
        ("prompts/get", {"name": "greet"}),
        ("resources/read", {"uri": "docs://a"}),
        ("resources/subscribe", {"uri": "docs://a"}),
    ):
        assert "it loops" in client.request(method, params).error["message"]
    assert "it loops" in client.call("code-mode", {"tools": ["echo"]}).text
    assert docs.journal() == before


def test_an_agent_cannot_start_a_frozen_server_by_adding_it(gateway, bank):
    client, started = gateway.create_sandbox().client(), bank.starts()
    freeze(gateway, "it leaks", server=bank.name)
    client.call("mcp-add", {"name": bank.name})
    assert "it leaks" in client.call("echo").text
    assert "it leaks" in client.call("mcp-config-set", {"server": bank.name, "config": {}}).text
    assert bank.starts() == started


@pytest.mark.parametrize("scope", ["sandbox", "server"])
def test_under_load_no_later_call_reaches_a_server(gateway, bank, scope):
    sandbox = gateway.create_sandbox(bank.name)
    target = {scope: sandbox.name if scope == "sandbox" else bank.name}
    assert_freeze_stops_load(gateway, gateway, sandbox, bank, target)


def assert_freeze_stops_load(serving, freezing, sandbox, server, target, rounds=2):
    """Each call carries the time at which it began: by this clock, or inside its script."""
    clients = [serving.client(sandbox.token, era).open() for era in ERAS * 2]
    made = json.loads(clients[0].call("code-mode", {"tools": ["echo"]}).text)["name"]
    code = "for (let n = 0; n < 50; n++) await tools.echo({began: Date.now() / 1000, script: 1})"
    steps = [lambda one=one: one.call("echo", {"began": time.time()}) for one in clients]
    steps += [lambda one=one: one.call(made, {"code": code}) for one in clients[:2]]

    def arrived(after):
        return [one["arguments"] for one in server.calls() if one["arguments"]["began"] > after]

    with repeating(steps):
        for _ in range(rounds):
            since = time.time()
            wait_for(
                lambda t=since: {len(one) for one in arrived(t)} == {1, 2}, "both kinds of call"
            )
            frozen = freeze(freezing, **target)
            returned = time.time()
            time.sleep(0.5)
            assert arrived(returned) == []
            freezing.api("DELETE", f"/freezes/{frozen['id']}")
    assert any(
        one["policy_rule"].startswith("freeze:") for one in sandbox.records("tool_invocation")
    )


def test_a_script_reads_why_one_server_is_frozen(gateway, bank):
    client = gateway.create_sandbox(bank.name).client()
    freeze(gateway, "it leaks", server=bank.name)
    assert "it leaks" in run_script(client, ["echo"], "await tools.echo({})").text


def test_a_job_that_idles_away_comes_back_frozen(gateway, bank):
    with closing(Issuer()) as issuer:
        files = {"entities/profiles.yaml": "{default: {}, ci: {mode: static}}"}
        gateway.apply_policy(POLICY, files | issuers_file(issuer.entry(profile="ci")))
        claims = github()
        gateway.client(issuer.token(claims)).open()
        found = gateway.api("GET", "/sandboxes")["sandboxes"]
        (name,) = (one["name"] for one in found if one["origin"] == "job")
        freeze(gateway, "it loops", sandbox=name)
        gateway.api("DELETE", f"/sandboxes/{name}")

        again = gateway.client(issuer.token(claims)).open()
        assert "it loops" in again.call("code-mode", {"tools": ["x"]}).text


def test_a_person_sheds_no_freeze_by_signing_in_under_a_new_name(gateway, bank, provider):
    gateway.apply_policy(POLICY, STAFF)
    agent, person = OAuthClient(gateway.url), Person(provider)
    agent.sign_in(person)
    freeze(gateway, "it loops", user=person.name)

    person.become(["engineers"], email=f"new-{person.name}")
    client = gateway.client(agent.sign_in(person).access_token).open()

    assert "it loops" in client.call("code-mode", {"tools": ["x"]}).text


@pytest.mark.parametrize("tampering", ["DELETE FROM freezes", "UPDATE freezes SET body = '{}'"])
def test_it_outlasts_a_restart_and_a_writer_to_the_database(make_gateway, make_server, tampering):
    gateway = make_gateway().start()
    gateway.apply_policy(POLICY)
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(*TOOLS)), user="ada")
    freeze(gateway, user="ada")
    gateway.kill()
    sql(gateway.database, tampering)
    gateway.start()

    gateway.cli("database", "repair")
    assert "changed outside the gateway" in sandbox.client().call("echo").text
    gateway.cli("unfreeze", "--user", "ada")
    gateway.cli("database", "check")
    assert not is_frozen(sandbox.client())


def test_it_shows_in_explain_the_report_and_the_console(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name, profile="watched")
    freeze(gateway, "<b>it loops", sandbox=sandbox.name)
    sandbox.client().call("echo")

    explained = gateway.cli("policy", "explain", f"{bank.name}/echo", "--sandbox", sandbox.name)
    assert explained.stdout.split()[:2] == ["Decision:", "deny"]
    assert "it loops" in explained.stdout
    assert "it loops" in gateway.cli("sandbox", "inspect", sandbox.name).stdout
    assert "<td>&lt;b&gt;it loops</td>" in gateway.admin.get("/audit/report").text
    (visitor := Visitor(gateway)).sign_in(gateway.owner_token)
    rows = visitor.read(f"/audit?type=freeze_change&sandbox={sandbox.name}")
    assert ">owner<" in rows.partition("<tbody")[2]
    for role, is_shown in (("auditor", True), ("developer", False)):
        visitor = Visitor(gateway)
        visitor.sign_in(new_token(gateway, role)["token"])
        assert ("&lt;b&gt;it loops" in visitor.read("/servers")) is is_shown


def test_a_replay_takes_no_frozen_call_for_a_change(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    since = freeze(gateway, sandbox=sandbox.name)["created_at"]
    assert is_frozen(sandbox.client())
    body = {"files": {"policies/a.cedar": POLICY}, "since": since}
    last = json.loads(gateway.admin.post("/policy/replay", json=body).text.splitlines()[-1])
    assert last["result"]["changed"] == 0


def test_security_freezes_and_lifts_in_the_console(gateway, bank):
    client, visitor = gateway.create_sandbox(bank.name).client(), Visitor(gateway)
    visitor.sign_in(new_token(gateway, "security")["token"])
    assert visitor.post("/freezes", scope="server", name="", reason="r").status_code == 422
    assert visitor.post("/freezes", scope="all", name="x", reason="r").status_code == 422

    assert visitor.post("/freezes", scope="all", name="", reason="a drill").status_code == 303
    assert is_frozen(client)
    (made,) = gateway.api("GET", "/freezes")["freezes"]
    visitor.post(f"/freezes/{made['id']}/lift")
    assert not is_frozen(client)
    visitor.post("/freezes", scope="user", name="nobody", reason="r")
    assert "no present sandbox has this user" in visitor.read("/freezes")


def test_unfreeze_lifts_one_freeze_and_names_the_others(gateway, bank):
    first, _ = freeze(gateway, all=True), freeze(gateway, user="ada")
    assert freeze(gateway, "a second reason", all=True)["id"] == first["id"]
    assert "Still frozen: the user ada" in gateway.cli("unfreeze", first["id"]).stdout
    assert "on the user ada" in gateway.cli("unfreeze", "--all", status=1).stderr


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["--all"], 2, "--reason"),
        (["--reason", "r"], 2, "exactly one"),
        (["--all", "--user", "a", "--reason", "r"], 2, "exactly one"),
        (["--user", "a", "--user", "b", "--reason", "r"], 2, "give it once"),
        (["--user", "a", "ls"], 2, "before `ls`"),
        (["--all", "--reason", "r", "ls"], 2, "before `ls`"),
        (["--all", "--reason", " "], 1, "give a reason"),
        (["--user", "", "--reason", "r"], 1, "name the user"),
        (["--sandbox", "nobody", "--reason", "r"], 1, "no sandbox"),
        (["--server", "nobody", "--reason", "r"], 1, "no server"),
        (["--profile", "Watched", "--reason", "r"], 1, 'did you mean "watched"'),
        (["--user", "nobody", "--reason", "r"], 0, "warning: no present sandbox"),
    ],
)
def test_a_slip_does_not_pass_for_a_stop(gateway, bank, arguments, status, said):
    assert said in gateway.cli("freeze", *arguments, status=status).stderr
    assert len(gateway.api("GET", "/freezes")["freezes"]) == (status == 0)

"""A scripted history with real calls. Afterwards, each moment of it is asked about."""

import csv
import io
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.audit.test_schema import VALIDATOR
from tests.console.support import Visitor, new_token
from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.history.support import ask, cells, explained, moment, outcome, refusal, wait_until
from tests.policy.support import approve, forbid

FORMULA = "=cmd|' /C calc'!A0"
KEY = "AKIA" + "QWERTYUIOPASDFGH"


def paying(default, **more):
    amount = {"type": "integer", "default": default, "description": "prose of the server's"}
    return tool("pay", inputSchema={"type": "object", "properties": {"amount": amount, **more}})


POLICY = ALLOW_ALL + "\n".join(
    f'@id("{name}") {rule}'
    for name, rule in {
        "unreviewed": forbid("!resource.reviewed"),
        "large": forbid('resource.name == "pay" && context.args.amount > 100'),
        "on-call": forbid('resource.name == "drop" && !(principal in MCP::Team::"ops")'),
        "writes": approve('resource.name == "look" && !resource.readOnly'),
        "test-only": forbid('principal.hasTag("env") && principal.getTag("env") == "prod"'),
    }.items()
)
NO_ANN = POLICY + '@id("no-ann") ' + forbid('principal in MCP::User::"ann"')


@pytest.fixture(scope="module")
def story(gateway, make_server):
    api, calls, matrices, at = gateway.api, [], {}, SimpleNamespace()

    def call(name, expected, **arguments):
        """Notes the moment before a call, and the call's own record."""
        before = moment()
        client.call(name, arguments)
        record = dev.records("tool_invocation")[-1]
        rule = (
            record.get("policy_rule") if record["decision"] != "AUDIT_DECISION_ALLOW" else "allow"
        )
        assert rule == expected or rule.startswith(f"{expected}:")
        calls.append(SimpleNamespace(tool=name, arguments=arguments, before=before, record=record))
        return before

    def look():
        matrices[moment()] = api("GET", "/policy/matrix")

    first = gateway.apply_policy(POLICY)["revision"]
    at.empty = moment()
    shop = make_server(tool("look", read_only=True), paying(5), tool("drop"))
    gateway.add_server(shop, name="shop")
    dev = gateway.create_sandbox("shop", name="dev", user="ann")
    client = dev.client()
    at.start = call("pay", "allow")
    call("pay", "large", amount=500)
    look()

    gateway.apply_policy(NO_ANN)
    at.forbidden = call("look", "no-ann")
    look()
    api("POST", "/policy/rollback", {"to": first})
    call("look", "allow")

    granted = {"user": "ann", "team": "ops", "reason": "an incident"}
    grant = api("POST", "/grants", granted | {"for": "1h"})
    at.granted = call("drop", "allow")
    freeze = api("POST", "/freezes", {"team": "OPS", "reason": "a leak"})
    at.team_frozen = call("look", "freeze")
    api("DELETE", f"/grants/{grant['id']}")
    call("drop", "on-call")
    api("DELETE", f"/freezes/{freeze['id']}")
    grant = api("POST", "/grants", granted | {"for": "0.05s"})
    wait_until(grant["expires_at"])
    call("drop", "on-call")
    freeze = api("POST", "/freezes", {"server": "shop", "reason": "a leak"})
    at.server_frozen = call("look", "freeze")
    api("DELETE", f"/freezes/{freeze['id']}")

    shop.configure(tools=[tool("look"), paying(900), tool("new")])
    api("GET", "/servers/shop/changes", fresh=True)
    wait_for(lambda: "new" in str(api("GET", "/sandboxes/dev/tools")), "the new list")
    call("look", "unreviewed")
    look()
    api("POST", "/servers/shop/accept")
    call("look", "writes")
    call("pay", "large")
    look()

    api("DELETE", "/sandboxes/dev/servers/shop")
    call("new", None)
    api("PUT", "/sandboxes/dev/servers/shop")
    api("PATCH", "/servers/shop", {"enabled": False})
    call("new", None)
    look()
    api("PATCH", "/servers/shop", {"enabled": True, "repos": ["acme/web"]})
    call("new", None)
    look()

    api("DELETE", "/servers/shop")
    at.no_server = moment()
    gateway.add_server(make_server(tool("look", read_only=True)), name="shop")
    call("look", None)
    api("DELETE", "/sandboxes/dev")
    at.no_sandbox = moment()
    dev = gateway.create_sandbox("shop", name="dev", user="bob", tags={"env": "prod"})
    client = dev.client()
    call("look", "test-only")
    api("DELETE", "/sandboxes/dev")
    dev = gateway.create_sandbox("shop", name="dev", teams=["ops"])
    gateway.apply_policy(ALLOW_ALL)
    return SimpleNamespace(calls=calls, matrices=matrices, at=at, revision=first)


def test_each_call_is_decided_as_it_was_recorded(gateway, story):
    words = {"ALLOW": "allow", "DENY": "deny", "APPROVAL_REQUIRED": "approval"}
    for call in story.calls:
        record = call.record
        for at in (call.before, record["timestamp"]):
            found = explained(gateway, "dev", f"shop/{call.tool}", at, **call.arguments)
            decision = found["decision"]
            assert decision["outcome"] == words[record["decision"].removeprefix("AUDIT_DECISION_")]
            assert found["at"] == at
            if "policy_rule" in record:
                assert decision["rules"][0] == record["policy_rule"]
                assert decision["revision"] == record["policy_id"]
            else:
                assert found["unavailable"]


def test_each_matrix_is_the_one_that_was_shown_then(gateway, story):
    for at, shown in story.matrices.items():
        found = gateway.api("GET", "/policy/matrix", at=at)
        assert (found["at"], found["notes"]) == (at, [])
        for key in ("revision", "profiles", "rows"):
            assert found[key] == shown[key]


def test_the_matrix_has_the_sandboxes_grants_and_freezes_of_then(gateway, story):
    found = gateway.api("GET", "/policy/matrix", at=story.at.team_frozen)
    assert [(one["name"], one["user"]) for one in found["sandboxes"]] == [("dev", "ann")]
    assert [one["team"] for one in found["grants"]] == ["ops"]
    assert cells(found)["mcp-find"]["verdict"] == "depends"
    assert cells(found)["mcp-find"]["note"] == "a freeze on the team OPS"

    found = cells(gateway.api("GET", "/policy/matrix", at=story.at.server_frozen))
    assert [found[name]["verdict"] for name in ("shop/look", "mcp-find")] == ["denied", "allowed"]


def test_what_did_not_exist_then_is_not_taken_from_today(gateway, story):
    assert 'no sandbox "dev" at' in refusal(gateway, "dev", "shop/look", story.at.empty)
    assert 'no sandbox "dev" at' in refusal(gateway, "dev", "shop/look", story.at.no_sandbox)
    assert 'no tool "shop/look" at' in refusal(gateway, "dev", "shop/look", story.at.no_server)
    assert 'no tool "shop/new" at' in refusal(gateway, "dev", "shop/new", story.at.start)
    assert "does not reach back" in refusal(gateway, "dev", "shop/look", "2001-01-01")
    assert outcome(gateway, "dev", "mcp-exec", story.at.start) == "allow"
    assert "only a dynamic" in explained(gateway, "dev", "mcp-add", story.at.start)["unavailable"]


@pytest.mark.parametrize(
    ("at", "message"), [("9999-12-31T23:59:59.999Z", "in the future"), ("", "is not a time")]
)
def test_a_bad_time_is_refused(gateway, story, at, message):
    matrix = gateway.admin.get("/policy/matrix", params={"at": at})
    for answer in (ask(gateway, "dev", "shop/look", at), matrix):
        assert (answer.status_code, message in answer.text) == (422, True)


def test_it_needs_audit_read(gateway, story):
    token = new_token(gateway, "operator")["token"]
    question = {"sandbox": "dev", "tool": "shop/look", "at": story.at.start}
    with http_client(token, base_url=f"{gateway.url}/api/v1") as http:
        assert "audit.read" in http.post("/policy/explain", json=question).json()["detail"]
        assert http.get("/policy/matrix", params={"at": story.at.start}).status_code == 403
        assert http.get("/policy/matrix", params={"format": "csv"}).is_success
    with closing((visitor := Visitor(gateway)).http):
        visitor.sign_in(token)
        assert visitor.get("/policy/matrix", params={"at": story.at.start}).status_code == 403
        assert visitor.post("/policy/explain", **question).status_code == 403


def test_the_commands_say_which_moment_they_answer_for(gateway, story):
    at, explain = story.at.forbidden, ("policy", "explain", "--sandbox", "dev", "shop/look")
    then = " ".join(gateway.cli(*explain, "--at", at).stdout.split())
    assert then.startswith(f"At: {at} Decision: deny Rule: no-ann")
    today = " ".join(gateway.cli(*explain, "--time", at).stdout.split())
    assert today.startswith("Decision: allow")
    assert "today's rules" in today and "use --at" in today
    assert "either" in gateway.cli(*explain, "--at", at, "--time", at, status=1).stderr

    shown = " ".join(gateway.cli("policy", "matrix", "--at", story.at.granted).stdout.split())
    assert shown.startswith(f"At: {story.at.granted} Revision: {story.revision} TOOL default")
    assert "dev default ann - shop" in shown and "an incident" in shown


def test_the_matrix_comes_as_csv(gateway, story, make_server):
    printed = gateway.cli("policy", "matrix", "--at", story.at.start, "--format", "CSV").stdout
    rows = {row['\ufeff"tool"']: row for row in csv.DictReader(io.StringIO(printed))}
    assert rows["shop/drop"]["default"] == "depends on sandbox (on-call, test-only)"
    assert (rows["shop/drop"]["revision"], rows["shop/drop"]["at"]) == (
        story.revision,
        story.at.start,
    )

    gateway.add_server(make_server(tool(f"a;{FORMULA}")), name="odd")
    answer = gateway.admin.get("/policy/matrix", params={"format": "csv"})
    assert answer.headers["content-type"].startswith("text/csv")
    assert f'"odd/a;\'{FORMULA}"' in answer.text


def test_the_console_answers_for_the_past(gateway, story):
    with closing((visitor := Visitor(gateway)).http):
        visitor.sign_in(new_token(gateway, "auditor")["token"])
        asked = {"at": story.at.team_frozen, "tool": "drop"}
        page = visitor.get("/policy/matrix", params=asked).text
        assert all(text in page for text in (story.at.team_frozen, "shop/drop", "an incident"))
        download = visitor.get("/policy/matrix", params=asked | {"format": "csv"})
        assert "attachment" in download.headers["content-disposition"]
        assert len(download.text.splitlines()) == 2
        assert "does not reach back" in visitor.get("/policy/matrix?at=2001-01-01").text
        call = {"sandbox": "dev", "tool": "shop/look", "at": story.at.forbidden}
        assert "Decided by <code>no-ann" in visitor.post("/policy/explain", **call).text


def test_records_hold_neither_prose_nor_secrets_of_a_schema(gateway, story, make_server):
    gateway.apply_policy(POLICY)
    gateway.add_server(make_server(paying(5, key={"default": KEY})), name="vault")
    gateway.create_sandbox("vault", name="keeper")
    at = moment()
    gateway.api("DELETE", "/servers/vault")

    assert "what input schema vault/pay had" in refusal(gateway, "keeper", "vault/pay", at)
    exported = gateway.export().decode()
    assert KEY not in exported and "prose of the server" not in exported
    for record in gateway.records():
        VALIDATOR.validate(record)

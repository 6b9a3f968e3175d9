"""Events reach whoever is on call."""

import json
import shutil
from contextlib import closing

import pytest

from tests.audit.test_schema import VALIDATOR
from tests.console.support import Visitor
from tests.gate.support import answering, call_to_end
from tests.harness.databases import locked, sql
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.on_call.support import POLICY, PROFILES, TOOLS, Receiver, freeze, grant
from tests.policy.support import forbid

VALUE = "an-argument-value"
NOTIFYING = POLICY + '@id("no-naps") @notify @reason("no naps")' + forbid('resource.name == "nap"')


@pytest.fixture(scope="module")
def gateway_settings():
    return {"database_timeout": 0.5, "webhook_timeout": 2, "webhook_window": 3}


@pytest.fixture(autouse=True)
def _no_webhooks_left(gateway):
    yield
    for one in gateway.api("GET", "/webhooks")["webhooks"]:
        gateway.api("DELETE", f"/webhooks/{one['name']}")


def test_each_event_arrives_once_and_links_to_its_page(gateway, bank, receiver):
    profiles = {"entities/profiles.yaml": "default: {record_arguments: true}"}
    gateway.apply_policy(NOTIFYING + forbid('resource.name == "echo"'), profiles)
    receiver.start().add_to(gateway)
    sandbox = gateway.create_sandbox(bank.name, user="ada")
    client = sandbox.client()

    for name in ("echo", "nap", "pay", "pay"):
        approval_id = client.call(name, {"text": VALUE}).denial.get("approval_id")
    asked = receiver.wait_for("approval.requested")
    visitor = Visitor(gateway)
    visitor.sign_in(gateway.owner_token)
    assert VALUE in visitor.read(asked["url"])
    gateway.cli("approval", "deny", approval_id, "--comment", "not today")
    gateway.api("DELETE", f"/freezes/{freeze(gateway, user='ada')['id']}")
    gateway.api("DELETE", f"/grants/{grant(gateway, 'ada', 'ops')['id']}")
    bank.configure(tools=[*TOOLS, tool("new")])
    gateway.cli("mcp", "check", bank.name)
    gateway.admin.put("/policy", json={"files": {"policies/a.cedar": "permit ("}})
    grant(gateway, "ada", "ops", "0.5s")
    receiver.wait_for("grant.expired")

    assert [one["type"] for one in receiver.messages()] == [
        *("call.denied", "approval.requested", "approval.answered"),
        *("freeze.created", "freeze.removed", "grant.created", "grant.removed"),
        *("tool.changed", "policy.rejected", "grant.created", "grant.expired"),
    ]
    wanted = {"approval_id": approval_id, "sandbox": sandbox.name, "user": "ada", "tool": "pay"}
    assert asked == asked | wanted | {"reason": "it moves money"}
    assert receiver.wait_for("call.denied")["rule"] == "no-naps"
    assert receiver.wait_for("approval.answered")["comment"] == "not today"
    assert receiver.wait_for("tool.changed")["tools"] == ["new"]
    assert "policies/a.cedar:1" in receiver.wait_for("policy.rejected")["error"]
    for message in receiver.messages()[2:]:
        assert visitor.get(message["data"]["url"]).status_code == 200
    assert not any(VALUE.encode() in one.body for one in receiver.attempts)
    for record in gateway.records():
        VALIDATOR.validate(record)


def test_only_the_named_events_come_and_only_from_now_on(gateway, bank, receiver):
    freeze(gateway, user="before")
    receiver.start().add_to(gateway, "Freeze.Created, approval")
    gateway.api("DELETE", f"/freezes/{freeze(gateway, user='after')['id']}")
    sandbox = gateway.create_sandbox(bank.name)
    call_to_end(sandbox.client(**answering({"action": "decline"})), "pay", {})  # No operator's.
    call_to_end(sandbox.client(**answering({"action": "cancel"})), "pay", {})

    assert receiver.wait_for("approval.requested")["reason"] == "it moves money"
    assert [one["data"].get("name") for one in receiver.messages()] == ["after", None]


def test_the_uri_of_a_read_is_left_out(gateway, bank, make_server, receiver):
    gateway.apply_policy(POLICY + "@notify " + forbid(action="readResource"))
    docs = make_server(resources=[{"name": "a", "uri": f"docs://{VALUE}"}])
    client = gateway.create_sandbox(gateway.add_server(docs)).client()
    receiver.start().add_to(gateway, "call")
    client.request("resources/read", {"uri": f"docs://{VALUE}"})
    assert VALUE not in str(receiver.wait_for("call.denied"))


def test_in_slack_what_others_wrote_stays_text(gateway, bank, make_server, receiver):
    text = "<!channel> <@U1> <https://evil.test|open> *now*"
    gateway.apply_policy(POLICY + "@notify " + forbid())
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(tool(text))), user=text)
    receiver.start().add_to(gateway, "call", "--format", "Slack")
    (listed,) = (
        one
        for one in gateway.api("GET", f"/sandboxes/{sandbox.name}/tools")["tools"]
        if one["server"]
    )
    sandbox.client().call(listed["name"])

    (message,) = wait_for(receiver.messages, "the message")
    heading, details = (block["text"] for block in message["blocks"])
    assert f"<{gateway.url}/audit/records/" in heading["text"]
    assert "channel" not in heading["text"] + message["text"]
    assert details["type"] == "plain_text"
    assert details["text"].count("&lt;!channel&gt;") == 2
    assert not any(mark in details["text"] for mark in ("<", ">", "://"))


def test_a_message_outlives_a_kill_and_a_receiver_that_is_down(gateway, bank, receiver):
    receiver.add_to(gateway)
    freeze(gateway, user="first")
    failure = wait_for(lambda: receiver.status_in(gateway)["failure"], "the failure")
    visitor = Visitor(gateway)
    visitor.sign_in(gateway.owner_token)
    for shown in (
        gateway.cli("webhook", "ls").stdout,
        visitor.read("/"),
        visitor.read("/webhooks"),
    ):
        assert failure in shown
    freeze(gateway, user="second")
    gateway.kill()  # Most likely before that event has reached the outbox.

    receiver.status = 503
    receiver.start()
    gateway.start()
    wait_for(lambda: receiver.attempts, "an attempt")
    receiver.status = 200

    wait_for(lambda: len(receiver.messages()) == 2, "both messages", 40)
    assert {one["name"] for one in receiver.data("freeze.created")} == {"first", "second"}
    assert len({one.headers["webhook-id"] for one in receiver.attempts}) == 2
    wait_for(lambda: receiver.status_in(gateway)["waiting"] == 0, "an empty outbox")
    assert receiver.status_in(gateway)["failure"] is None


def test_an_event_outlives_the_pruning_of_its_record(make_gateway, receiver, tmp_path):
    gateway = make_gateway().start()
    receiver.start().add_to(gateway)
    gateway.stop()
    gateway.cli("freeze", "--all", "--reason", "with no gateway running")
    gateway.cli("audit", "checkpoint")
    gateway.cli("audit", "prune", "--before", "0s", "--archive", str(tmp_path / "old.jsonl"))

    gateway.start()

    assert gateway.records("freeze_change") == []
    assert receiver.wait_for("freeze.created")["scope"] == "all"


def test_a_backup_keeps_webhooks_freezes_and_grants(make_gateway, receiver, tmp_path):
    gateway, restored = make_gateway().start(), make_gateway()
    receiver.add_to(gateway, "freeze")
    freeze(gateway, user="ada")
    grant(gateway, "bo", "ops")
    gateway.cli("backup", str(backup := tmp_path / "backup"))
    gateway.stop()
    shutil.copytree(gateway.home.keys, restored.home.keys)

    restored.cli("restore", str(backup))
    receiver.start()
    restored.start()

    assert receiver.wait_for("freeze.created")["name"] == "ada"
    assert [len(restored.api("GET", f"/{kind}")[kind]) for kind in ("freezes", "grants")] == [1, 1]


def test_a_receiver_that_hangs_holds_up_no_call_and_no_other_webhook(gateway, bank, receiver):
    receiver.may_answer.clear()
    receiver.start().add_to(gateway)
    client = gateway.create_sandbox(bank.name).client()
    with closing(Receiver()) as other:
        other.start().add_to(gateway)
        for number in range(5):
            assert client.call("pay", {"n": number}).denial["approval_id"]
        wait_for(lambda: len(other.messages()) == 5, "the other webhook's messages")

    failure = wait_for(lambda: receiver.status_in(gateway)["failure"], "the timeout")
    assert "CEDARGATE_WEBHOOK_TIMEOUT" in failure
    assert receiver.status_in(gateway)["waiting"] == 5


def test_a_flood_becomes_a_count_and_hides_nothing_else(gateway, bank, receiver):
    gateway.apply_policy(NOTIFYING, PROFILES)
    noisy, quiet = (gateway.create_sandbox(bank.name) for _ in range(2))
    receiver.start().add_to(gateway)
    client = noisy.client()
    for _ in range(100):
        client.call("nap")
    quiet.client().call("nap")

    def total():
        counted = sum(one["count"] for one in receiver.data("events.suppressed"))
        return counted + len(receiver.data("call.denied"))

    wait_for(lambda: total() == 101, "every denial to be sent or counted")
    assert len(receiver.messages()) < 50
    assert quiet.name in [one["sandbox"] for one in receiver.data("call.denied")]


def test_an_outage_of_the_log_is_told_while_it_lasts(gateway, bank, receiver):
    receiver.start().add_to(gateway, "log")
    client = gateway.create_sandbox(bank.name).client()
    with locked(gateway.database):
        assert client.call("echo").error
        assert "cannot be written" in receiver.wait_for("log.outage")["cause"]
    assert receiver.wait_for("log.recovered")["requests_refused"] == 1
    assert len(receiver.data("log.outage")) == 1


def test_the_url_and_the_secret_stay_sealed(gateway, receiver):
    receiver.add_to(gateway)
    path, visitor = receiver.url.partition("/hooks/")[2], Visitor(gateway)
    visitor.sign_in(gateway.owner_token)
    assert "nothing sent yet" in gateway.cli("webhook", "ls").stdout
    failed = gateway.cli("webhook", "test", receiver.name, status=3).stderr
    assert receiver.status_in(gateway)["failure"] in failed
    gateway.cli("secret", "rotate-key")
    receiver.start()
    gateway.cli("webhook", "test", receiver.name)

    assert ("cannot connect" in failed, receiver.status_in(gateway)["failure"]) == (True, None)
    assert receiver.wait_for("webhook.test")["by"] == "owner"
    assert gateway.api("GET", "/secrets")["secrets"] == []
    for text in (
        failed,
        gateway.output(),
        gateway.admin.post("/backup").text,
        gateway.admin.get("/webhooks").text,
        visitor.read("/webhooks"),
    ):
        assert path not in text
        assert receiver.secret not in text

    gateway.cli("webhook", "rm", receiver.name)
    assert sql(gateway.database, "SELECT name FROM secrets") == []


def test_a_row_that_was_put_into_the_outbox_is_not_signed(gateway, bank, receiver):
    webhook_id = receiver.start().add_to(gateway).status_in(gateway)["id"]
    forged = json.dumps({"id": "m", "event": {"type": "freeze.removed"}})
    sql(gateway.database, "INSERT INTO outbox VALUES ('m', ?, '2000', ?)", webhook_id, forged)
    freeze(gateway, user="ada")
    receiver.wait_for("freeze.created")
    assert len(receiver.attempts) == 1


def test_the_console_adds_one_and_shows_its_secret_once(gateway, receiver):
    visitor = Visitor(gateway)
    visitor.sign_in(gateway.owner_token)
    fields = {"name": "pager", "url": receiver.start().url, "format": "standard"}
    refused = visitor.post("/webhooks", **fields)
    assert (refused.status_code, receiver.url in refused.text) == (422, False)

    assert "whsec_" in visitor.post("/webhooks", **fields, events="freeze.created").text
    assert "whsec_" not in visitor.read("/webhooks")
    assert visitor.post("/webhooks/pager/test").status_code == 303
    assert len(receiver.attempts) == 1


def test_the_url_can_come_from_stdin(gateway, receiver):
    gateway.cli("webhook", "add", "piped", "--url", "-", stdin=f"\ufeff{receiver.start().url}\r\n")
    gateway.cli("webhook", "test", "piped")
    assert (
        "already" in gateway.cli("webhook", "add", "piped", "--url", receiver.url, status=1).stderr
    )


@pytest.mark.parametrize(
    ("flags", "said"),
    [
        (["--url", "hooks.test/hidden"], "https://HOST/PATH"),
        (["--url", "ftp://hooks.test/hidden"], "https://HOST/PATH"),
        (["--url", "https://hooks.test:99999/hidden"], "https://HOST/PATH"),
        (["--url", "https://hooks.test/hidden", "--events", "aproval"], 'mean "approval"'),
        (["--url", "https://hooks.test/hidden", "--events", ","], "at least one"),
    ],
)
def test_bad_input_is_named_without_the_url(gateway, flags, said):
    error = gateway.cli("webhook", "add", "bad", *flags, status=1).stderr
    assert (said in error, "hidden" in error) == (True, False)


@pytest.mark.parametrize(
    ("rule", "warning"),
    [("@notify permit", "is for a forbid that denies"), ("@notfy forbid", 'did you mean "notify"')],
)
def test_a_notify_that_does_nothing_is_warned_of(gateway, rule, warning):
    files = {"policies/a.cedar": f"{rule} (principal, action, resource);"}
    findings = gateway.api("POST", "/policy/check", {"files": files})["findings"]
    assert any(warning in one["message"] for one in findings)

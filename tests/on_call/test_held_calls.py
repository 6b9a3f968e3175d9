"""A call stays open until an operator answers."""

import asyncio
import time
from types import SimpleNamespace

import pytest

from gateway.gate.approvals.held import HeldCalls
from gateway.settings import Settings
from tests.audit.test_schema import VALIDATOR
from tests.gate.support import CAPABLE, answering, call_to_end, decisions
from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES, official_client
from tests.harness.support import wait_for
from tests.on_call.support import (
    PAYMENTS,
    POLICY,
    PROFILES,
    TOOLS,
    approvals_of,
    hold,
    in_background,
    run_script,
)
from tests.policy.support import approve, forbid
from tests.relay.support import unread

AMOUNT = {"amount": 5}
WATCHED_SECONDS = 0.8  # Held calls are looked at several times within this.


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_held_calls": 3, "max_calls_in_flight": 2, "keep_alive_interval": 0.2}


@pytest.fixture
def sandbox(gateway, bank):
    made = gateway.create_sandbox(bank.name, profile="patient", user="ada")
    yield made
    for record in made.records():
        VALIDATOR.validate(record)


def answer(gateway, approval_id, verb="approve"):
    gateway.api("POST", f"/approvals/{approval_id}/{verb}")


@pytest.mark.parametrize("era", ERAS)
def test_the_one_call_runs_once_it_is_approved(gateway, bank, sandbox, era):
    client, started = sandbox.client(era), len(bank.starts())
    call, approval_id = hold(client, "pay", AMOUNT)
    sent = [one["progress"] for one in client.wait_for("notifications/progress", 3)]
    assert sent == sorted(set(sent))
    assert (bank.calls(), len(bank.starts())) == ([], started)

    gateway.cli("approval", "approve", approval_id, "--comment", "ticket 12")

    assert call.result(20).denial is None
    assert [one["arguments"] for one in bank.calls()] == [AMOUNT]
    assert decisions(sandbox) == ["APPROVAL_REQUIRED", "APPROVAL_ALLOW"]
    (decided,) = sandbox.records("approval_decision")
    assert decided["approval_decision"]["comment"] == "ticket 12"


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_the_official_client_waits(gateway, bank, sandbox, mode):
    def approve_it():
        (waiting,) = wait_for(lambda: approvals_of(gateway, sandbox), "the approval")
        answer(gateway, waiting["id"])

    async with official_client(sandbox, mode) as client:
        approving = in_background(approve_it)
        result = await client.call_tool("pay", AMOUNT)
    approving.result()
    assert (result.is_error, len(bank.calls())) == (False, 1)


def test_the_agent_reads_the_comment_of_a_denial(gateway, bank, sandbox):
    call, approval_id = hold(sandbox.client())
    assert (
        "1,000"
        in gateway.cli("approval", "deny", approval_id, "--comment", "x" * 1001, status=1).stderr
    )
    gateway.cli("approval", "deny", approval_id, "--comment", "use the test account")

    assert "refused to approve it: use the test account" in call.result(20).text
    assert "use the test account" in sandbox.client().call("pay").text
    assert "use the test account" in gateway.cli("approval", "show", approval_id).stdout
    assert bank.calls() == []


def test_when_the_time_is_up_the_approval_still_waits(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name, profile="brief")
    call, approval_id = hold(client := sandbox.client())

    assert call.result(20).denial["approval_id"] == approval_id
    assert decisions(sandbox) == ["APPROVAL_REQUIRED"]
    answer(gateway, approval_id)
    assert client.call("pay").denial is None


@pytest.mark.parametrize("era", ERAS)
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_call_whose_client_hung_up_never_runs_by_itself(gateway, bank, sandbox, era, is_nested):
    client, params = sandbox.client(era), {"name": "pay", "arguments": {}}
    params = {"name": "mcp-exec", "arguments": params} if is_nested else params
    with unread(client, client.message("tools/call", params)):
        (waiting,) = wait_for(lambda: approvals_of(gateway, sandbox), "the approval")
    wait_for(
        lambda: 'kind="request"} 0' in gateway.admin.get(f"{gateway.url}/metrics").text, "its end"
    )

    answer(gateway, waiting["id"])
    time.sleep(WATCHED_SECONDS)

    assert bank.calls() == []
    assert client.call("pay").denial is None  # The approval is still good for the same call.


def test_nor_does_one_whose_client_hung_up_before_it_was_held(gateway, bank, sandbox):
    client = sandbox.client(**CAPABLE)
    with unread(client, client.message("tools/call", {"name": "pay"})):
        wait_for(lambda: decisions(sandbox), "the question to the client")
    (waiting,) = wait_for(lambda: approvals_of(gateway, sandbox), "the approval")

    answer(gateway, waiting["id"])
    time.sleep(WATCHED_SECONDS)

    assert bank.calls() == []


@pytest.mark.parametrize("how", ["cancel", "end the session"])
def test_a_cancelled_call_never_runs_by_itself(gateway, bank, sandbox, how):
    call, approval_id = hold(client := sandbox.client())
    if how == "cancel":
        client.notify("notifications/cancelled", {"requestId": 2})
    else:
        client.http.delete(client.url, headers=client.headers())
    assert call.result(20).message is None

    answer(gateway, approval_id)
    time.sleep(WATCHED_SECONDS)
    assert bank.calls() == []


@pytest.mark.anyio
async def test_a_cancellation_counts_also_at_the_moment_that_the_call_is_woken():
    held = HeldCalls(None, None, Settings())
    context = SimpleNamespace(in_script=False, hold=lambda: None, progress_token=None)
    view = SimpleNamespace(sandbox=SimpleNamespace(id="s"))
    call = asyncio.create_task(held.wait(context, view, "id", time.monotonic() + 60))
    await asyncio.sleep(0)
    await held.close()  # With no database to ask, it must not poll.

    held.stop()
    call.cancel()

    with pytest.raises(asyncio.CancelledError):
        await call


def test_one_approval_lets_one_of_two_equal_calls_through(gateway, bank, sandbox):
    (first, approval_id), (second, same_id) = (hold(sandbox.client()) for _ in range(2))
    answer(gateway, approval_id)

    (again,) = wait_for(lambda: approvals_of(gateway, sandbox), "the other call's approval")
    answer(gateway, again["id"], "deny")

    assert approval_id == same_id != again["id"]
    assert sorted(one.result(20).denial is None for one in (first, second)) == [False, True]
    assert len(bank.calls()) == 1


def test_held_calls_have_a_limit_of_their_own(gateway, sandbox):
    client = sandbox.client()
    held = [hold(client, "mcp-exec", {"name": "pay", "arguments": {"n": n}}) for n in range(3)]

    assert client.call("echo").denial is None
    surplus = client.call("pay")
    assert "CEDARGATE_MAX_HELD_CALLS" in surplus.text
    assert surplus.denial["approval_id"]
    for call, approval_id in held:
        answer(gateway, approval_id)
        assert call.result(20).denial is None


@pytest.mark.parametrize("era", ERAS)
def test_a_question_that_the_client_cancels_is_held_for_an_operator(gateway, bank, sandbox, era):
    client = sandbox.client(era, **answering({"action": "cancel"}))
    call = in_background(call_to_end, client, "pay", AMOUNT)
    (waiting,) = wait_for(lambda: approvals_of(gateway, sandbox), "the approval")
    gateway.apply_policy(POLICY + forbid("false"), PROFILES)  # It is decided again.
    time.sleep(WATCHED_SECONDS)
    answer(gateway, waiting["id"])

    assert call.result(20).denial is None
    assert len(client.questions) == 1
    assert decisions(sandbox) == ["APPROVAL_REQUIRED"] * 2 + ["APPROVAL_ALLOW"]


def test_a_script_gets_the_id_at_once(sandbox):
    reply = run_script(sandbox.client(), ["pay"], "return await tools.pay({})")
    assert "waiting for approval" in reply.text


@pytest.mark.parametrize(
    ("policy", "told"),
    [(ALLOW_ALL, "{}"), (POLICY + forbid('resource.name == "pay"'), "policy denied")],
)
def test_a_new_revision_decides_a_held_call_again(gateway, sandbox, policy, told):
    call, _ = hold(sandbox.client())
    gateway.apply_policy(policy, PROFILES)
    assert told in call.result(20).text


def test_a_gateway_that_stops_gives_the_id(make_gateway, make_server):
    gateway = make_gateway().start()
    gateway.apply_policy(POLICY, PROFILES)
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(*TOOLS)), profile="patient")
    call, approval_id = hold(sandbox.client())
    assert gateway.stop() == 0
    assert call.result(20).denial["approval_id"] == approval_id


@pytest.mark.parametrize("is_approved_first", [False, True])
def test_an_approval_survives_a_revision_with_the_same_rules(gateway, bank, is_approved_first):
    client = gateway.create_sandbox(bank.name).client()
    approval_id = client.call("pay", AMOUNT).denial["approval_id"]
    if is_approved_first:
        answer(gateway, approval_id)

    # The rule moves, and so gets another id.
    gateway.apply_policy(forbid('resource.name == "nap"') + "\n\n" + POLICY, PROFILES)

    assert gateway.api("GET", f"/approvals/{approval_id}")["void_because"] is None
    if not is_approved_first:
        answer(gateway, approval_id)
    assert client.call("pay", AMOUNT).denial is None


@pytest.mark.parametrize(
    ("policy", "profiles", "cause"),
    [
        (POLICY.replace("moves money", "moves funds"), "default: {}", "rules that ask"),
        (ALLOW_ALL + '@approver("operator")' + PAYMENTS, "default: {}", "rules that ask"),
        (POLICY, "default: {approver: operator}", "rules that ask"),
        (POLICY + approve("context.args.amount > 1"), "default: {}", "rules that ask"),
        (POLICY + forbid("context.args.amount > 1"), "default: {}", "now denies"),
        (ALLOW_ALL, "default: {}", "no longer needs approval"),
        (POLICY, "default: {servers: []}", "no longer has the server"),
    ],
)
def test_an_approval_that_is_void_shows_so(gateway, bank, policy, profiles, cause):
    sandbox = gateway.create_sandbox(bank.name)
    client = sandbox.client()
    approved, pending = (client.call("pay", {"amount": n}).denial["approval_id"] for n in (5, 6))
    answer(gateway, approved)

    gateway.apply_policy(policy, {"entities/profiles.yaml": profiles})

    listed = approvals_of(gateway, sandbox)
    assert {one["id"]: one["state"] for one in listed} == {approved: "void", pending: "void"}
    assert all(cause in one["void_because"] for one in listed)
    assert not {"basis", "rule_digests"} & listed[0].keys()
    assert cause in gateway.admin.post(f"/approvals/{pending}/approve").json()["detail"]
    client.call("pay", {"amount": 5})
    assert len(bank.calls()) == (policy == ALLOW_ALL)


def test_a_void_approval_stays_in_view_beside_the_new_one(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    first = sandbox.client().call("pay").denial["approval_id"]
    gateway.apply_policy(POLICY + approve(), PROFILES)
    second = sandbox.client().call("pay").denial["approval_id"]

    states = {one["id"]: one["state"] for one in approvals_of(gateway, sandbox)}
    assert states == {first: "void", second: "pending"}
    (line,) = (one for one in gateway.cli("approval", "ls").stdout.split("\n") if first in one)
    assert " void " in line


@pytest.mark.parametrize("value", ["4", "soon", "-1m", "[4m]"])
def test_a_bad_wait_rejects_the_revision(gateway, value):
    files = {"entities/profiles.yaml": f"default:\n  approval_wait: {value}"}
    problem = gateway.admin.put("/policy", json={"files": {"policies/a.cedar": POLICY} | files})
    assert "entities/profiles.yaml:2" in problem.json()["detail"]

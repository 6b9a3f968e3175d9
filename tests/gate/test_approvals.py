"""An approval covers one call."""

import json
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.gate.support import ACCEPTED, CAPABLE, FORM, answers_to, call_to_end, decisions, forbid
from tests.harness.client import ERAS, HANDSHAKE, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES, official_client
from tests.harness.scripted import tool

POLICY = (
    ALLOW_ALL
    + """
@id("payments") @requireApproval("it moves money")
permit (principal, action == MCP::Action::"invokeTool", resource)
when { ["pay", "ask"].contains(resource.name) };
@requireApproval("it cannot be undone") @approver("operator")
permit (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"drop");
"""
)
TOOLS = (tool("pay"), tool("drop"), tool("ask", "question"))
AMOUNT = {"amount": 5}


@pytest.fixture(scope="module")
def gateway_settings():
    return {"max_pending_approvals": 3}


@pytest.fixture
def bank(gateway, make_server):
    gateway.apply_policy(POLICY)
    server = make_server(*TOOLS)
    server.name = gateway.add_server(server)
    return server


@pytest.mark.parametrize("era", ERAS)
def test_the_person_sees_the_call_and_accepts_it_once(gateway, bank, era):
    sandbox = gateway.create_sandbox(bank.name, user="ada")
    client = sandbox.client(era, **CAPABLE)

    assert call_to_end(client, "pay", AMOUNT).denial is None
    call_to_end(client, "pay", AMOUNT)

    first, _ = (question["params"]["message"] for question in client.questions)
    assert all(part in first for part in (f"{bank.name}/pay", "it moves money", '"amount": 5'))
    assert bank.calls() == [{"name": "pay", "arguments": AMOUNT}] * 2
    assert decisions(sandbox) == ["APPROVAL_REQUIRED", "APPROVAL_ALLOW"] * 2
    asked, allowed, *_ = (record["approval"] for record in sandbox.records("tool_invocation"))
    assert allowed == asked | {"decided_by": "client"}


def test_a_sealed_approval_works_once_for_its_own_call(gateway, bank):
    client, stranger = (
        gateway.create_sandbox(bank.name).client(STATELESS, **CAPABLE) for _ in "ab"
    )
    answers = answers_to(client, client.call("pay", AMOUNT))
    unasked = client.call("pay", AMOUNT, inputResponses=answers["inputResponses"])

    assert unasked.result["resultType"] == "input_required"
    assert client.call("pay", {"amount": 500}, **answers).error["code"] == -32602
    assert stranger.call("pay", AMOUNT, **answers).error["code"] == -32602
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: client.call("pay", AMOUNT, **answers), range(8)))

    assert sum("result" in reply.message for reply in replies) == len(bank.calls()) == 1


def test_an_operator_approves_for_a_client_that_cannot_ask(gateway, bank):
    sandbox = gateway.create_sandbox(bank.name)
    client, stranger = sandbox.client(), gateway.create_sandbox(bank.name).client()
    refusal = client.call("pay", AMOUNT)
    approval_id = refusal.denial["approval_id"]
    assert refusal.denial["outcome"] == "approval"
    assert f"cedargate approval approve {approval_id}" in refusal.text
    assert client.call("pay", AMOUNT).denial["approval_id"] == approval_id
    (shown,) = (
        a for a in gateway.api("GET", "/approvals")["approvals"] if a["sandbox"] == sandbox.name
    )
    assert (shown["server"], shown["tool"], shown["reason"]) == (bank.name, "pay", "it moves money")

    gateway.api("POST", f"/approvals/{approval_id}/approve")

    assert client.call("pay", {"amount": 500}).denial["approval_id"] != approval_id
    assert stranger.call("pay", AMOUNT).denial["approval_id"] != approval_id
    with ThreadPoolExecutor(8) as pool:
        replies = list(pool.map(lambda _: client.call("pay", AMOUNT), range(8)))
    assert sum(reply.denial is None for reply in replies) == len(bank.calls()) == 1
    (allowed,) = (r for r in sandbox.records("tool_invocation") if "ALLOW" in r["decision"])
    assert allowed["approval"]["approval_request_id"] == approval_id
    assert (allowed["approval"]["decided_by"], allowed["approval"]["method"]) == (
        "owner",
        "operator",
    )


@pytest.mark.parametrize("era", ERAS)
def test_the_clients_own_answer_does_nothing_where_an_operator_must_approve(gateway, bank, era):
    client = gateway.create_sandbox(bank.name).client(era, **CAPABLE)
    approval_id = client.call("drop").denial["approval_id"]
    forged = client.call("drop", inputResponses={"cedargate-approval": ACCEPTED})
    assert forged.denial["approval_id"] == approval_id

    gateway.api("POST", f"/approvals/{approval_id}/deny")

    assert "an operator refused" in client.call("drop").text
    assert gateway.admin.post(f"/approvals/{approval_id}/approve").status_code == 409
    assert client.questions == bank.calls() == []


def test_nobody_approves_for_their_own_sandbox(gateway, bank):
    client = gateway.create_sandbox(bank.name, user="owner").client()
    approval_id = client.call("pay").denial["approval_id"]
    assert gateway.admin.post(f"/approvals/{approval_id}/approve").status_code == 403
    assert client.call("pay").denial["approval_id"] == approval_id


@pytest.mark.parametrize(
    ("revised", "calls"),
    [
        (POLICY + forbid("invokeTool"), 0),
        (POLICY.replace('("it ', '("the call '), 0),
        ("// the same rules, on other lines\n" + POLICY, 3),
    ],
)
def test_an_approval_lasts_as_long_as_the_rules_that_ask(gateway, bank, revised, calls):
    sandbox = gateway.create_sandbox(bank.name)
    plain, newer = sandbox.client(), sandbox.client(STATELESS, **CAPABLE)
    gateway.api("POST", f"/approvals/{plain.call('drop').denial['approval_id']}/approve")
    answers = answers_to(newer, newer.call("pay", AMOUNT))
    said = iter([ACCEPTED, {"action": "decline"}])

    def change_policy_then_answer(_):
        gateway.apply_policy(revised)
        return next(said)

    older = sandbox.client(
        HANDSHAKE, **CAPABLE | {"answers": {"elicitation/create": change_policy_then_answer}}
    )
    assert bool(older.call("pay", AMOUNT).denial) is not bool(calls)
    assert bool(plain.call("drop").denial) is not bool(calls)
    assert newer.call("pay", AMOUNT, **answers).result
    assert len(bank.calls()) == calls


def test_pending_approvals_are_limited(gateway, bank):
    client = gateway.create_sandbox(bank.name).client()
    *queued, refused = (client.call("pay", {"n": n}) for n in range(4))
    assert all("approval_id" in reply.denial for reply in queued)
    assert "CEDARGATE_MAX_PENDING_APPROVALS" in refused.text


def test_an_approval_lapses(make_gateway, make_server):
    gateway, server = make_gateway(approval_timeout=1).start(), make_server(*TOOLS)
    gateway.apply_policy(POLICY)
    sandbox = gateway.create_sandbox(gateway.add_server(server))
    plain, newer = sandbox.client(), sandbox.client(STATELESS, **CAPABLE)
    answers = answers_to(newer, newer.call("pay", AMOUNT))
    unanswered = plain.call("drop", {"n": 2}).denial["approval_id"]
    approved = plain.call("drop").denial["approval_id"]
    gateway.api("POST", f"/approvals/{approved}/approve")
    slow = {"elicitation/create": lambda _: time.sleep(1.1) or ACCEPTED}

    assert "too late" in sandbox.client(**CAPABLE | {"answers": slow}).call("pay").text
    assert plain.call("drop").denial["approval_id"] != approved
    assert newer.call("pay", AMOUNT, **answers).result["resultType"] == "input_required"
    assert gateway.admin.post(f"/approvals/{unanswered}/approve").status_code == 404
    assert server.calls() == []


@pytest.mark.parametrize("through", ["directly", "mcp-exec"])
@pytest.mark.parametrize("server_era", ERAS)
@pytest.mark.parametrize("era", ERAS)
def test_an_approved_tool_can_go_on_to_elicit(gateway, make_server, era, server_era, through):
    gateway.apply_policy(POLICY)
    server = make_server(*TOOLS, versions=[server_era])
    client = gateway.create_sandbox(gateway.add_server(server)).client(era, **CAPABLE)
    call = {"name": "ask", "arguments": {"questions": [FORM, FORM]}}

    reply = call_to_end(client, *(call.values() if through == "directly" else (through, call)))

    assert json.loads(reply.text) == [ACCEPTED, ACCEPTED]
    asked = [question["params"]["message"][:5] for question in client.questions]
    assert asked == ["Allow", "Your ", "Your "]
    assert len(server.calls()) == (3 if server_era == STATELESS else 1)


def test_a_later_round_of_an_approved_call_cannot_be_replayed(gateway, make_server):
    gateway.apply_policy(POLICY)
    server, arguments = make_server(*TOOLS, versions=[STATELESS]), {"questions": [FORM]}
    client = gateway.create_sandbox(gateway.add_server(server)).client(STATELESS, **CAPABLE)
    approved = client.call("ask", arguments, **answers_to(client, client.call("ask", arguments)))
    last_round = answers_to(client, approved)

    assert client.call("ask", arguments, **last_round).text
    assert "used already" in client.call("ask", arguments, **last_round).error["message"]


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_the_official_client_can_approve(gateway, bank, mode):
    from mcp.types import ElicitResult

    async def accept(_context, _params):
        return ElicitResult(action="accept")

    sandbox = gateway.create_sandbox(bank.name)
    async with official_client(sandbox, mode, elicitation_callback=accept) as client:
        assert not (await client.call_tool("pay", AMOUNT)).is_error
    assert len(bank.calls()) == 1


@pytest.mark.parametrize("change", ["edit", "config"])
def test_an_approval_does_not_follow_its_tool_elsewhere(gateway, make_server, change):
    gateway.apply_policy(POLICY)
    first, second = make_server(*TOOLS), make_server(*TOOLS)
    fields = {"env": {"ACCOUNT": "${config:account}"}, "config_keys": {"account": "test"}}
    name = gateway.add_server(first, **fields)
    client = gateway.create_sandbox().client()
    client.call("mcp-add", {"name": name})
    approval_id = client.call("pay", AMOUNT).denial["approval_id"]
    gateway.api("POST", f"/approvals/{approval_id}/approve")

    if change == "edit":
        gateway.api("PATCH", f"/servers/{name}", second.spec())
    else:
        client.call("mcp-config-set", {"server": name, "config": {"account": "real"}})

    assert client.call("pay", AMOUNT).denial
    assert first.calls() == second.calls() == []


@pytest.fixture
def linked(gateway, bank, tmp_path):
    """A call that one rule asks about, and that a second asks about once `path` is a link."""
    rule = '@id("{0}") @unlessApproved("it is {0}")'
    asks = (forbid("invokeTool", f'context.path.name == "{n}"', rule.format(n)) for n in "ab")
    declared = {"entities/arguments.yaml": f"{bank.name}/pay: {{path: path}}"}
    gateway.apply_policy(ALLOW_ALL + "".join(asks), declared)
    return tmp_path / "a", {"path": str(tmp_path / "a")}


@pytest.mark.parametrize("is_approved", [True, False])
def test_an_operator_is_asked_again_if_another_rule_asks(gateway, bank, linked, is_approved):
    (path, arguments), client = linked, gateway.create_sandbox(bank.name).client()
    first = client.call("pay", arguments).denial["approval_id"]
    if is_approved:
        gateway.api("POST", f"/approvals/{first}/approve")
    path.symlink_to("b")

    second = client.call("pay", arguments).denial["approval_id"]
    assert second != first and bank.calls() == []
    shown = gateway.api("POST", f"/approvals/{second}/approve")
    assert shown["rules"] == ["a", "b"] and "it is b" in shown["reason"]
    path.unlink()  # Fewer rules than were approved are covered.
    assert client.call("pay", arguments).denial is None


@pytest.mark.parametrize("era", ERAS)
def test_so_is_the_person_at_the_client(gateway, bank, linked, era):
    def link_and_accept(_):
        if not path.is_symlink():
            path.symlink_to("b")
        return ACCEPTED

    path, arguments = linked
    options = CAPABLE | {"answers": {"elicitation/create": link_and_accept}}
    client = gateway.create_sandbox(bank.name).client(era, **options)
    assert call_to_end(client, "pay", arguments).denial is None
    assert ["it is b" in one["params"]["message"] for one in client.questions] == [False, True]
    assert len(bank.calls()) == 1

"""A call that needs approval, from each real agent with nobody watching."""

import re
import time

from tests.agents.installed import only
from tests.harness.support import wait_for
from tests.on_call.support import approvals_of, in_background

PAY = ("pay", {"item": "green tea"})
FULL_ACCESS = ["--dangerously-bypass-approvals-and-sandbox"]


def pay_once_approved(agent, gateway, shop, **options):
    """The model reads the command from the first answer, an operator runs it, and it pays again."""
    calls_before_approval = []

    def approve_and_repeat(told):
        calls_before_approval.append(len(shop.calls()))
        gateway.cli(*re.search(r"`cedargate (approval approve \w+)`", told)[1].split())
        return PAY

    waiting, paid = agent.run(PAY, approve_and_repeat, **options)
    assert "waiting for approval" in waiting
    assert "this moves money" in waiting
    assert "denied" not in waiting
    assert "green tea" in paid
    assert (calls_before_approval, len(shop.calls())) == ([0], 1)


def test_a_call_waits_90_seconds_and_the_model_gets_its_result(agent, gateway, shop):
    sandbox = gateway.create_sandbox(shop.name, profile="patient")
    agent.connect(sandbox)

    def approve_late():
        (waiting,) = wait_for(lambda: approvals_of(gateway, sandbox), "the approval", 50)
        time.sleep(90)  # Without progress, most agents give up after 60.
        assert shop.calls() == []
        gateway.cli("approval", "approve", waiting["id"])

    approving = in_background(approve_late)
    (paid,) = agent.run(PAY)
    approving.result()
    assert ("green tea" in paid, "waiting" in paid, len(shop.calls())) == (True, False, 1)


def test_an_operator_approves_and_the_repeated_call_runs(agent, gateway, shop):
    agent.connect(gateway.create_sandbox(shop.name, profile="unattended"))
    pay_once_approved(agent, gateway, shop)


@only("claude", "codex")
def test_a_question_that_nobody_sees_is_left_to_an_operator(agent, gateway, shop):
    agent.connect(gateway.create_sandbox(shop.name))
    pay_once_approved(agent, gateway, shop)


@only("codex")
def test_codex_with_full_access_does_not_approve_its_own_call(agent, gateway, shop):
    sandbox = gateway.create_sandbox(shop.name, user="ada")
    agent.connect(sandbox)
    (told,) = agent.run(PAY, arguments=FULL_ACCESS)
    assert "this moves money" in told
    assert shop.calls() == []
    answer = sandbox.records("tool_invocation")[-1]
    assert answer["decision"] == "AUDIT_DECISION_APPROVAL_DENY"
    assert answer["approval"]["decided_by"] == "client"


@only("codex")
def test_codex_with_full_access_can_wait_for_an_operator(agent, gateway, shop):
    agent.connect(gateway.create_sandbox(shop.name, profile="unattended"))
    pay_once_approved(agent, gateway, shop, arguments=FULL_ACCESS)

"""Held calls, freezes and webhooks, across two replicas."""

from contextlib import closing

import pytest

from tests.gate.support import decisions
from tests.harness.client import ERAS
from tests.harness.support import wait_for
from tests.on_call.support import POLICY, PROFILES, TOOLS, Receiver, freeze, hold, in_background
from tests.on_call.test_freezes import assert_freeze_stops_load
from tests.replicas.cluster import LISTENERS, running_cluster


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    folder = tmp_path_factory.mktemp("cluster")
    with running_cluster(folder, postgres.new_database(), webhook_timeout=3) as running:
        running.replicas[0].apply_policy(POLICY, PROFILES)
        yield running
        assert running.replicas[1].verify()["ok"]


@pytest.fixture
def bank(cluster, make_server):
    server = make_server(*TOOLS)
    server.name = cluster.replicas[0].add_server(server)
    return server


@pytest.mark.parametrize("era", ERAS)
def test_a_call_that_is_approved_on_one_completes_on_the_other_once(cluster, bank, era):
    holding, other = cluster.replicas
    sandbox = cluster.sandbox_on(holding, bank.name, profile="patient")
    call, approval_id = hold(cluster.client(sandbox, era))

    other.cli("approval", "approve", approval_id)

    assert call.result(20).denial is None
    assert len(bank.calls()) == 1
    assert decisions(sandbox) == ["APPROVAL_REQUIRED", "APPROVAL_ALLOW"]
    assert other.admin.get(f"/approvals/{approval_id}").status_code == 404


def test_a_freeze_on_one_ends_the_calls_of_the_other(cluster, bank):
    serving, other = cluster.replicas
    sandbox = cluster.sandbox_on(serving, bank.name, profile="patient")
    held, _ = hold(client := cluster.client(sandbox))
    running = in_background(client.call, "nap")
    wait_for(bank.calls, "the call to reach the server")

    freeze(other, "it loops", sandbox=sandbox.name)

    assert all("it loops" in call.result(20).text for call in (held, running))


def test_under_load_no_call_gets_past_a_freeze_on_the_other(cluster, bank):
    serving, other = cluster.replicas
    sandbox = serving.create_sandbox(bank.name)
    assert_freeze_stops_load(serving, other, sandbox, bank, {"sandbox": sandbox.name}, rounds=5)


def test_a_replica_that_missed_the_notice_lets_no_call_past(cluster, postgres, bank):
    serving, other = cluster.replicas
    for _ in range(3):  # It could learn of one by chance, from its own polling.
        sandbox = cluster.sandbox_on(serving, bank.name)
        client = cluster.client(sandbox)
        assert client.call("echo").denial is None
        postgres.sql(f"SELECT pg_terminate_backend(pid) {LISTENERS}")
        freeze(other, "it loops", sandbox=sandbox.name)
        assert "it loops" in client.call("echo").text
    assert len(bank.calls()) == 3


def test_one_replica_delivers_and_the_other_takes_over_from_it(cluster):
    with closing(Receiver()) as receiver:
        receiver.start().add_to(cluster.replicas[0], "freeze")
        for number in range(10):
            freeze(cluster.replicas[number % 2], user=f"user-{number}")
        wait_for(lambda: len(receiver.attempts) >= 10, "the messages")
        wait_for(lambda: receiver.status_in(cluster.replicas[0])["waiting"] == 0, "an empty outbox")
        assert len(receiver.messages()) == 10

        killed, survivor = cluster.replicas
        survivor.stop()
        receiver.may_answer.clear()
        freeze(killed, user="last")
        wait_for(lambda: receiver.attempts[10:], "the attempt")
        killed.kill()
        receiver.may_answer.set()
        survivor.start()

        first, again = wait_for(
            lambda: receiver.attempts[11:] and receiver.attempts[10:], "a retry"
        )
        assert first.headers["webhook-id"] == again.headers["webhook-id"]
        assert receiver.messages()[-1]["data"]["name"] == "last"

"""No call without a record: through a crash, a forged database and a log that cannot be written."""

import hashlib
import itertools
import json
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import httpx2
import pytest

from tests.harness.databases import locked, sql
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for

CALLERS = 16


@pytest.fixture
def server(make_server):
    return make_server(tool("echo"), tool("hang", "sleep"))


@pytest.fixture
def sandbox(make_gateway, server):
    gateway = make_gateway(database_timeout=0.5).start()
    gateway.apply_policy(ALLOW_ALL)
    return gateway.create_sandbox(gateway.add_server(server))


def test_after_kill_9_every_call_that_the_server_received_has_a_record(sandbox, server):
    gateway, numbers = sandbox.gateway, itertools.count()

    def keep_calling(client, name):
        with suppress(httpx2.TransportError):
            while True:  # Records hold the keys of arguments, so each call has its own key.
                assert not client.call(name, {f"call-{next(numbers)}": 1}).denial

    clients = [sandbox.client() for _ in range(CALLERS)]
    with ThreadPoolExecutor(CALLERS) as threads:
        names = ["hang"] + ["echo"] * (CALLERS - 1)
        callers = threads.map(keep_calling, clients, names)
        try:
            wait_for(lambda: len(server.calls()) > 200, "calls to be under way")
        finally:
            gateway.kill()
        list(callers)
    wait_for(lambda: not any(map(is_running, server.starts())), "the server to end")

    gateway.start()
    found = gateway.api("GET", "/audit/records", limit=10_000)
    outcome_by_key = {
        key: found["outcomes"][record["audit_event_id"]]
        for record in found["records"]
        for key in record.get("tool_invocation", {}).get("argument_keys", ())
    }
    received = {key: call["name"] for call in server.calls() for key in call["arguments"]}
    assert set(received) <= set(outcome_by_key)
    assert [outcome_by_key[key] for key in received if received[key] == "hang"] == ["unknown"]
    assert gateway.verify()["ok"]
    assert clients[0].call("echo").text == "{}"


def rechain(database, edit):
    """What someone who can write to the database, but has no keys, can make of the log."""
    previous = "0" * 64
    for seq, line in sql(database, "SELECT seq, line FROM audit_records ORDER BY 1"):
        forged = edit(line).replace(json.loads(line)["prev_hash"], previous)
        sql(database, "UPDATE audit_records SET line = ? WHERE seq = ?", forged, seq)
        previous = hashlib.sha256(forged.encode()).hexdigest()
    sql(database, "UPDATE audit_head SET seq = ?, hash = ?", seq, previous)


@pytest.mark.parametrize("checkpoints", ["kept", "removed"])
def test_a_rechained_database_fails_verification_and_forwards_nothing(sandbox, server, checkpoints):
    gateway, client = sandbox.gateway, sandbox.client()
    client.call("echo", {"incriminating": 1})
    [call] = sandbox.records("tool_invocation")
    gateway.stop()
    if checkpoints == "removed":  # Then no signature covers the edit, until a new one is made.
        sql(gateway.database, "DELETE FROM audit_records WHERE seq > ?", call["seq"])
    rechain(gateway.database, lambda line: line.replace("incriminating", "harmless"))

    gateway.start()
    assert "audit log" in client.call("echo").raw.decode()
    assert len(server.calls()) == 1
    assert not gateway.is_ready()
    assert not gateway.verify()["ok"]
    assert gateway.admin.get("/audit/export").status_code == 503


def test_with_the_log_unwritable_nothing_is_forwarded_until_it_recovers(sandbox, server):
    gateway, client = sandbox.gateway, sandbox.client()
    client.call("echo", {"when": "before"})
    with locked(gateway.database):
        assert "audit log" in client.call("echo", {"when": "during"}).raw.decode()
        assert not gateway.is_ready()

    wait_for(gateway.is_ready, "the gateway to recover")
    client.call("echo", {"when": "after"})
    assert [call["arguments"]["when"] for call in server.calls()] == ["before", "after"]
    assert [entry["log_outage"] for entry in gateway.records("log_outage")] == [
        {"requests_refused": 1}
    ]
    assert gateway.verify()["ok"]

"""A replica or the database freezes, or a standby takes over."""

import signal
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psutil
import psycopg
import pytest

from gateway.store.postgres import _WRITE_LOCK
from tests.harness.databases import locked
from tests.harness.gateway import ALLOW_ALL
from tests.harness.postgres import Postgres
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for

TAKE_THE_LOCK = f"SELECT pg_advisory_xact_lock({_WRITE_LOCK})"


@pytest.fixture
def server(make_server):
    return make_server(tool("echo"), tool("wait", "sleep"))


def sandbox_of(gateway, server):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.create_sandbox(gateway.add_server(server))


def test_a_frozen_replica_loses_the_lock_and_the_other_refuses_no_call(
    postgres, make_gateway, server, tmp_path
):
    settings = {"database_url": postgres.new_database(), "keys_dir": tmp_path}
    frozen, other = make_gateway(**settings).start(), make_gateway(**settings).start()
    sandbox = sandbox_of(frozen, server)
    here, there = sandbox.client(), other.client(sandbox.token).open()
    assert here.call("echo", {"who": "first"}).text == there.call("echo", {"who": "first"}).text
    sandbox.records()  # Outcomes and checkpoints come first, so that the next write is the call's.
    for replica in (frozen, other):
        replica.api("POST", "/audit/checkpoint")
    with ThreadPoolExecutor() as pool:
        try:
            with locked(frozen.database):  # Holds it up after it has taken the write lock.
                call = pool.submit(here.call, "echo", {"who": "frozen"})
                waiting = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'relation'"
                wait_for(lambda: postgres.sql(waiting), "it to take the lock")
                frozen.process.send_signal(signal.SIGSTOP)
                process = psutil.Process(frozen.process.pid)
                wait_for(lambda: process.status() == psutil.STATUS_STOPPED, "it to freeze")
            assert there.call("echo", {"who": "other"}).text
        finally:
            frozen.process.send_signal(signal.SIGCONT)
        assert "the audit log cannot be written" in call.result().error["message"]
    assert "took the write lock from a replica that is frozen" in other.output()

    wait_for(frozen.is_ready, "it to recover")
    assert here.call("echo", {"who": "thawed"}).text
    assert [call["arguments"]["who"] for call in server.calls()][2:] == ["other", "thawed"]
    assert other.verify()["ok"]


def test_so_does_one_that_froze_amid_rows_but_not_one_that_is_busy(postgres, make_gateway, server):
    gateway = make_gateway(database_url=postgres.new_database()).start()
    client = sandbox_of(gateway, server).client()
    with closing(psycopg.connect(gateway.database)) as writer:
        writer.execute(TAKE_THE_LOCK)
        writer.pgconn.send_query(b"SELECT repeat('x', 1000000) FROM generate_series(1, 1000)")
        assert client.call("echo").text
    with closing(psycopg.connect(gateway.database)) as writer:
        writer.execute(TAKE_THE_LOCK)
        writer.pgconn.send_query(b"SELECT pg_sleep(60)")
        assert "lock timeout" in client.call("echo").error["message"]
        writer.cancel()
    assert gateway.output().count("took the write lock") == 1


def make_read_only(postgres):
    postgres.sql("ALTER SYSTEM SET default_transaction_read_only = on")
    postgres.sql("SELECT pg_reload_conf()")


@pytest.mark.parametrize("demote", [make_read_only, Postgres.restart_as_standby])
def test_a_replica_leaves_the_former_primary_by_itself(make_gateway, server, tmp_path, demote):
    with closing(Postgres()) as old, closing(Postgres(primary=old)) as new:
        old.sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        old.sql("SELECT pg_reload_conf()")
        url = old.new_database()
        # The former primary stays the first address, as in a name whose records are out of date.
        both = url.replace(old.address, f"{old.address},{new.address}")
        gateway = make_gateway(database_url=both, keys_dir=tmp_path).start()
        kept, revoked = sandbox_of(gateway, server), gateway.create_sandbox()
        client, revoked_client = kept.client(), revoked.client()
        assert client.call("echo", {"when": "before"}).text

        demote(old)
        wait_for(lambda: not gateway.is_ready(), "it to notice")
        assert "database" in client.call("echo", {"when": "during"}).error["message"]
        new.sql("SELECT pg_promote()")
        wait_for(gateway.is_ready, "it to recover")
        assert client.call("echo", {"when": "after"}).text
        assert [call["arguments"]["when"] for call in server.calls()] == ["before", "after"]

        # It reads from the new primary too.
        other = make_gateway(database_url=url.replace(old.address, new.address), keys_dir=tmp_path)
        other.cli("sandbox", "rm", revoked.name, "--force")
        wait_for(lambda: revoked_client.request("ping").status == 401, "the token to be refused")
        assert gateway.verify()["ok"]
        assert gateway.stop() == 0


@pytest.mark.parametrize("is_busy", [False, True])
def test_it_stops_while_the_database_is_frozen(postgres, make_gateway, server, is_busy):
    # Idle, it must not use the timeout up, since `stop` waits for less than that.
    timeout = 3 if is_busy else 300
    gateway = make_gateway(database_url=postgres.new_database(), shutdown_timeout=timeout).start()
    client = sandbox_of(gateway, server).client()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(client.call, "wait", {"seconds": 60 if is_busy else 0})
        wait_for(server.calls if is_busy else call.done, "the call")
        with postgres.frozen():
            assert gateway.stop() == 1
        if is_busy:
            assert "the gateway is stopping" in call.result().error["message"]
    assert "exiting at once, since the database does not answer" in gateway.output()
    wait_for(lambda: not any(map(is_running, server.starts())), "the server to end")
    assert gateway.start().verify()["ok"]

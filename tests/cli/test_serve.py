"""Starting and stopping."""

import json
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import httpx2

from tests.harness.client import http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for


def stored(gateway, statement):
    with closing(sqlite3.connect(gateway.home.database)) as database, database:
        return database.execute(statement).fetchall()


def test_a_stop_finishes_calls_in_time_cuts_off_the_rest_and_signs(make_gateway, make_server):
    gateway, server = make_gateway(shutdown_timeout=2).start(), make_server(tool("wait", "sleep"))
    taken = gateway.cli("serve", "--port", httpx2.URL(gateway.url).port, status=1).stderr
    assert "address already in use" in taken
    assert taken.count("\n") == 1

    gateway.apply_policy(ALLOW_ALL)
    client = gateway.create_sandbox(gateway.add_server(server)).client()
    with ThreadPoolExecutor() as pool:
        pool.submit(client.call, "wait", {"seconds": 100})
        short = pool.submit(client.call, "wait", {"seconds": 1})
        wait_for(lambda: len(server.calls()) == 2, "both calls to arrive")
        assert gateway.stop() == 0
        assert not short.result().result.get("isError")
    assert gateway.output().startswith(f"Cedargate is serving at {gateway.url}\n")
    assert gateway.home.serving_url() is None
    assert stored(gateway, "SELECT action_type FROM audit_records ORDER BY seq")[-1] == (
        "checkpoint",
    )


def test_racing_first_starts_agree_and_a_deleted_token_is_replaced(make_gateway):
    gateway = make_gateway()
    with ThreadPoolExecutor() as pool:
        racers = [pool.submit(gateway.cli, "sandbox", "create", name, "--json") for name in "ab"]
    assert {json.loads(one.result().stdout)["url"] for one in racers} == {
        "http://127.0.0.1:8750/mcp"
    }
    assert gateway.home.owner_token.stat().st_mode & 0o077 == 0

    old_token = gateway.owner_token
    gateway.home.owner_token.unlink()
    gateway.start()
    changes = [entry["operator_change"]["change"] for entry in gateway.records("operator_change")]
    assert changes == ["created", "rotated"]
    assert len(gateway.api("GET", "/sandboxes")["sandboxes"]) == 2
    with http_client(old_token) as former_owner:
        assert former_owner.get(f"{gateway.url}/api/v1/sandboxes").status_code == 401


def test_with_a_tampered_head_it_starts_unready_and_names_the_damage(make_gateway):
    gateway = make_gateway().start()
    assert gateway.is_ready()
    assert gateway.stop(signal.SIGINT) == 0
    stored(gateway, "UPDATE audit_head SET mac = 'forged'")
    gateway.start()
    assert not gateway.is_ready()
    assert gateway.admin.get(f"{gateway.url}/healthz").is_success
    assert gateway.admin.post("/sandboxes", json={"name": "a"}).status_code == 503
    assert "the head fails its integrity check" in gateway.cli("audit", "verify", status=1).stdout

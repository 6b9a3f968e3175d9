"""What two replicas must share, and what must survive the loss of one, or of the database."""

import itertools
import shutil
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import httpx2
import pytest

from tests.audit.support import verify_both
from tests.gate.support import CAPABLE, call_to_end, forbid
from tests.harness.client import ERAS, http_client
from tests.harness.gateway import ALLOW_ALL
from tests.harness.postgres import PASSWORD
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.oauth.provider import Provider
from tests.oauth.test_flow import authorize
from tests.replicas.cluster import LISTENERS, running_cluster

POLICY = ALLOW_ALL + '@requireApproval permit (principal, action, resource == MCP::Tool::"pay");\n'


@pytest.fixture(scope="module")
def cluster(tmp_path_factory, postgres):
    with running_cluster(tmp_path_factory.mktemp("cluster"), postgres.new_database()) as running:
        yield running


@pytest.fixture(autouse=True)
def _the_single_chain_verifies(cluster):
    one, two = cluster.replicas
    one.apply_policy(POLICY)
    yield
    assert two.verify()["ok"]
    assert verify_both(one.export().splitlines(), two.api("GET", "/audit/key")["pem"].encode()).ok
    for replica in cluster.replicas:
        replica.check_output()
        assert PASSWORD not in replica.output()


@pytest.fixture
def server(cluster, make_server):
    made = make_server(tool("echo"), tool("pay"))
    made.name = cluster.replicas[0].add_server(made)
    return made


def within_a_second(holds):
    """What is asked a second from now holds, if it did not before."""
    deadline = time.monotonic() + 1
    while True:
        is_last_try = time.monotonic() > deadline
        if holds():
            return True
        if is_last_try:
            return False


def test_replicas_that_start_together_set_the_database_up_once(cluster):
    one, _ = cluster.replicas
    assert len(one.records("operator_change")) == 1
    assert len([r for r in one.records("policy_sync") if r["username"] == "cedargate"]) == 1


@pytest.mark.parametrize("era", ERAS)
def test_a_load_on_one_notifies_a_client_of_the_other(cluster, server, era):
    one, two = cluster.replicas
    sandbox = cluster.sandbox_on(two)
    client = cluster.client(sandbox, era)
    assert "echo" not in client.tools()
    client.listen()
    one.api("PUT", f"/sandboxes/{sandbox.name}/servers/{server.name}")
    client.wait_for("notifications/tools/list_changed")
    assert client.call("echo").text == "{}"


def test_a_new_sandbox_works_at_once_on_the_other(cluster, server):
    one, two = cluster.replicas
    for _ in range(10):
        assert two.client(one.create_sandbox(server.name).token).initialize().status == 200


def test_any_replica_serves_a_session(cluster, server):
    one, two = cluster.replicas
    sandbox = cluster.sandbox_on(one, server.name)
    client = cluster.client(sandbox)
    client.url = f"{two.url}/mcp"
    assert client.call("echo").text == "{}"


@pytest.mark.parametrize("notices", ["heard", "lost"])
def test_a_revoked_token_and_a_new_forbid_hold_on_both(cluster, postgres, server, notices):
    one, _ = cluster.replicas
    sandboxes = [cluster.sandbox_on(replica, server.name) for replica in cluster.replicas]
    clients = [cluster.client(sandbox) for sandbox in sandboxes]
    streams = [client.listen() for client in clients]
    assert not any(client.call("echo").denial for client in clients)
    if notices == "lost":
        assert len(postgres.sql(f"SELECT pg_terminate_backend(pid) {LISTENERS}")) == 2

    one.apply_policy(POLICY + forbid("invokeTool", 'resource.name == "echo"'))
    assert within_a_second(lambda: all(client.call("echo").denial for client in clients))
    for sandbox in sandboxes:
        one.api("DELETE", f"/sandboxes/{sandbox.name}")
    assert within_a_second(lambda: all(client.call("echo").status == 401 for client in clients))
    assert all(stream.ended.wait(5) for stream in streams)
    wait_for(lambda: len(postgres.sql(f"SELECT 1 {LISTENERS}")) == 2, "both to listen again")


def test_an_approval_is_used_once_across_both(cluster, server):
    one, two = cluster.replicas
    sandbox = cluster.sandbox_on(one, server.name)
    approval = cluster.client(sandbox).call("pay").denial["approval_id"]
    clients = [replica.client(sandbox.token).open() for replica in cluster.replicas * 4]
    assert all(client.call("echo").text == "{}" for client in clients)
    two.api("POST", f"/approvals/{approval}/approve")
    with ThreadPoolExecutor(len(clients)) as pool:
        denials = list(pool.map(lambda client: client.call("pay").denial, clients))
    assert denials.count(None) == 1
    assert [call["name"] for call in server.calls()].count("pay") == 1


@pytest.mark.parametrize("era", ERAS)
def test_a_token_stays_on_one_replica_and_so_its_answers_arrive(cluster, server, era):
    for replica in cluster.replicas:
        sandbox, started = cluster.sandbox_on(replica, server.name), len(server.starts())
        for _ in range(4):
            assert call_to_end(cluster.client(sandbox, era, **CAPABLE), "pay", {}).denial is None
        assert len(server.starts()) == started + 1


def test_a_token_is_refreshed_once(cluster):
    one, _ = cluster.replicas
    with closing(Provider()) as provider:
        authorize(one, name := one.add_server(url=provider.url))
        clients = [cluster.client(cluster.sandbox_on(each, name)) for each in cluster.replicas]
        assert all(client.call("whoami").text == "olga" for client in clients)
        for refreshes in (1, 2, 3):
            provider.access.clear()
            with ThreadPoolExecutor(16) as pool:
                answers = set(pool.map(lambda client: client.call("whoami").text, clients * 8))
            assert (answers, provider.refreshes) == ({"olga"}, refreshes)
        one.api("DELETE", f"/servers/{name}")


def test_the_console_works_through_nginx_which_logs_no_secret(cluster):
    link = cluster.replicas[0].api("POST", "/console-links")["url"]
    assert link.startswith(cluster.url)
    with http_client(follow_redirects=True) as browser:
        browser.get(link)
        assert {browser.get(f"{cluster.url}/servers").url.path for _ in range(4)} == {"/servers"}
    assert link[-20:] not in cluster.log.read_text()


def test_killing_one_replica_loses_no_record(cluster, server):
    one, two = cluster.replicas
    sandboxes = [cluster.sandbox_on(replica, server.name) for replica in cluster.replicas]
    clients, numbers = [cluster.client(sandbox) for sandbox in sandboxes * 4], itertools.count()
    answered, is_over = dict.fromkeys(clients, 0), False

    def keep_calling(client):
        while not is_over:  # Records hold the keys of arguments, so each call has its own key.
            with suppress(httpx2.TransportError):
                answered[client] += client.call("echo", {f"call-{next(numbers)}": 1}).status == 200

    def wait_for_all():
        before = dict(answered)
        wait_for(lambda: all(answered[one] > before[one] + 10 for one in clients), "more answers")

    with ThreadPoolExecutor(len(clients)) as pool:
        callers = pool.map(keep_calling, clients)
        try:
            wait_for_all()
            one.kill()
            wait_for_all()  # Its clients go on, on the other, in the sessions that they had.
        finally:
            is_over = True
        list(callers)
    one.start()

    received = [key for call in server.calls() for key in call["arguments"]]
    records = two.records("tool_invocation", wait=False, server=server.name)
    recorded = {key for record in records for key in record["tool_invocation"]["argument_keys"]}
    assert len(received) == len(set(received))
    assert set(received) <= recorded


def test_calls_are_refused_while_the_database_is_down(cluster, postgres, server):
    sandboxes = [replica.create_sandbox(server.name) for replica in cluster.replicas]
    clients = [sandbox.client() for sandbox in sandboxes]
    assert all(client.call("echo", {"when": "before"}).text for client in clients)
    postgres.stop()
    try:
        for client, replica in zip(clients * 2, cluster.replicas * 2, strict=True):
            assert "database" in client.call("echo", {"when": "during"}).error["message"]
            assert "database" in client.request("tools/list").error["message"]
            assert not replica.is_ready()
            assert replica.admin.get(f"{replica.url}/healthz").is_success
            assert PASSWORD not in replica.admin.get("/servers").text
            time.sleep(0.3)  # So that the second round comes after each has noticed by itself.
    finally:
        postgres.start()
    wait_for(lambda: all(replica.is_ready() for replica in cluster.replicas), "the recovery")
    assert all(client.call("echo", {"when": "after"}).text for client in clients)
    assert [call["arguments"]["when"] for call in server.calls()] == ["before"] * 2 + ["after"] * 2
    assert [len(sandbox.records("tool_execution")) for sandbox in sandboxes] == [2, 2]


def test_a_replica_that_lacks_a_key_does_not_start(cluster, make_gateway, tmp_path):
    settings = cluster.replicas[0].settings
    shutil.copy(settings["keys_dir"] / "integrity.key", tmp_path)
    third = make_gateway(**settings | {"keys_dir": tmp_path})
    with pytest.raises(AssertionError, match=r"lacks its audit-signing\.pem, master\.key"):
        third.start()
    assert [path.name for path in tmp_path.iterdir()] == ["integrity.key"]

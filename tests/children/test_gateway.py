"""Analyses in a running gateway, by every way in."""

import json
import os
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import urlencode

import httpx2
import psutil
import pytest

from gateway.settings import MIB
from tests.children.support import fork_server, forks
from tests.console.support import Visitor, value_of
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for

CALL = 'action == MCP::Action::"invokeTool"'


def files(text):
    return {"files": {"policies/test.cedar": text}}


def like(characters):
    pattern = "a" * characters
    return f'forbid (principal, {CALL}, resource) when {{ resource.name like "{pattern}" }};\n'


SMALL, SLOW = files(ALLOW_ALL), files(ALLOW_ALL * 10_000)


@pytest.fixture(scope="module")
def sandbox(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    server = gateway.add_server(make_server(tool("echo")))
    return gateway.create_sandbox(server), server


@pytest.fixture(scope="module")
def visitor(gateway):
    with closing((one := Visitor(gateway)).http):
        one.sign_in(gateway.owner_token)
        yield one


def stopped_fork(gateway, send):
    """The child that serves a request, stopped so that it cannot finish by itself.

    `send` gives an open connection. A child that was too quick for this is tried again.
    """

    def attempt():
        gateway.api("POST", "/policy/check", SMALL)  # The fork server may have ended when idle.
        server, connection = fork_server(gateway.process.pid), send()
        connection.setblocking(False)
        while True:
            try:
                for fork in server.children():
                    if fork.nice() > os.nice(0):
                        fork.suspend()
                        wait_for(lambda fork=fork: fork.status() in ("stopped", "zombie"), "a stop")
                        if fork.status() == "stopped":
                            return connection, fork
                connection.recv(1, socket.MSG_PEEK)
            except (BlockingIOError, psutil.NoSuchProcess):
                continue
            connection.close()
            return None

    return wait_for(attempt, "a child to be caught")


def sent(gateway, method, path, headers, body=b""):
    url = httpx2.URL(gateway.url)
    headers = headers | {"Host": url.netloc.decode(), "Content-Length": len(body)}
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    connection = socket.create_connection((url.host, url.port))
    connection.sendall(f"{method} {path} HTTP/1.1\r\n{head}\r\n".encode() + body)
    return connection


def sent_to_api(gateway, method, path, body=None):
    headers = {"Authorization": f"Bearer {gateway.owner_token}", "Content-Type": "application/json"}
    content = json.dumps(body).encode() if body else b""
    return sent(gateway, method, f"/api/v1{path}", headers, content)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("POST", "/policy/check", SLOW),
        ("POST", "/policy/diff", SLOW),
        ("POST", "/policy/replay", SLOW | {"since": "1d"}),
        ("GET", "/policy/matrix", None),
        ("GET", "/audit/report", None),
        ("GET", "/audit/records/1", None),
        ("POST", "/audit/verify", None),
        ("POST", "/audit/verify?progress=true", None),
    ],
)
def test_the_child_ends_when_its_client_hangs_up(gateway, sandbox, method, path, body):
    connection, fork = stopped_fork(gateway, lambda: sent_to_api(gateway, method, path, body))
    assert sandbox[0].client().call("echo")
    connection.close()
    wait_for(lambda: not is_running(fork.pid), "the child to end")


@pytest.mark.parametrize(
    ("method", "path"),
    [("POST", "/policy/edit"), ("GET", "/audit/report"), ("POST", "/audit/verify")],
)
def test_the_child_ends_when_a_browser_leaves_the_page(gateway, visitor, method, path):
    page = visitor.read("/policy/edit")
    form = {name: value_of(name, page) for name in ("csrf", "revision")}
    form |= {"path": "policies/a.cedar", "text": ALLOW_ALL * 2000}
    body = urlencode(form).encode() if method == "POST" else b""
    cookie = {"Cookie": "; ".join(map("=".join, visitor.http.cookies.items()))}
    connection, fork = stopped_fork(gateway, lambda: sent(gateway, method, path, cookie, body))
    connection.close()
    wait_for(lambda: not is_running(fork.pid), "the child to end")


def test_a_large_form_keeps_its_text(visitor):
    text = "// é & <b>\n" * 20_000 + ALLOW_ALL
    revision = value_of("revision", visitor.read("/policy/edit"))
    page = visitor.post("/policy/edit", revision=revision, path="policies/a.cedar", text=text)
    assert "What this would change" in page.text
    assert page.text.count("// é &amp; &lt;b&gt;\n") == 20_000


@pytest.mark.parametrize("way", ["POST /policy/check", "POST /policy/diff", "PUT /policy"])
def test_long_patterns_are_refused_by_their_limit(gateway, way):
    answer = gateway.admin.request(*way.split(), json=files(like(1024) * 4096))
    assert answer.status_code == 429
    assert "500000 (CEDARGATE_MAX_PATTERN_CHARACTERS)" in answer.json()["detail"]


def test_a_body_of_many_values_is_refused_but_a_files_text_is_one(gateway):
    for many in ({str(n): "" for n in range(60_000)}, [0] * 120_000):
        answer = gateway.admin.post("/policy/check", json={"files": many})
        assert answer.status_code == 413 and "CEDARGATE_MAX_ADMIN_VALUES" in answer.text
    gateway.api("POST", "/policy/check", files(ALLOW_ALL + "//" + '{"a\\": [1,' * 100_000))


def test_a_long_page_of_records_is_as_its_short_ones(gateway, sandbox):
    client = sandbox[0].client()
    for _ in range(260):
        client.call("echo")
    long = gateway.api("GET", "/audit/records", limit=510, after=0)["records"]
    short = gateway.api("GET", "/audit/records", limit=500, after=0)["records"]
    assert len(long) == 510 and long[:500] == short


def test_a_stored_revision_loads_under_any_limits_and_a_new_one_meets_them(make_gateway):
    gateway = make_gateway(max_pattern_characters=MIB).start()
    stored = gateway.apply_policy(ALLOW_ALL + like(1000) * 510)["revision"]
    gateway.apply_policy(ALLOW_ALL)
    gateway.settings = gateway.settings | {"max_analysis_memory_bytes": 100 * MIB}
    del gateway.settings["max_pattern_characters"]
    gateway.restart()
    for way in ("POST /policy/check", "PUT /policy"):
        answer = gateway.admin.request(*way.split(), json=files(like(1000) * 490))
        assert answer.status_code == 429 and "CEDARGATE_MAX_ANALYSIS_MEMORY_BYTES" in answer.text
    gateway.api("POST", "/policy/rollback", {"to": stored})
    assert gateway.restart().api("GET", "/policy")["revision"] == stored


def test_deadlines_name_their_settings_and_reject_no_policy(make_gateway):
    gateway = make_gateway(analysis_timeout=0.2, compile_timeout=3).start()
    answer = gateway.admin.post("/policy/check", json=SLOW)
    assert not answer.is_success and "CEDARGATE_ANALYSIS_TIMEOUT" in answer.text
    with ThreadPoolExecutor(1) as thread:
        applying = thread.submit(gateway.admin.put, "/policy", json=SLOW)
        (fork,) = wait_for(lambda: forks(gateway.process.pid), "the child")
        fork.suspend()  # As on a host that has no time for it.
    answer = applying.result()
    assert answer.status_code == 503
    assert "3 s (CEDARGATE_COMPILE_TIMEOUT), and got only" in answer.json()["detail"]
    assert not is_running(fork.pid)
    assert [one["status"] for one in gateway.api("GET", "/policy/history")["history"]] == [
        "applied"
    ]


def test_a_policy_is_applied_while_analyses_take_every_turn(make_gateway):
    gateway = make_gateway(max_analyses=1).start()
    connection, _ = stopped_fork(
        gateway, lambda: sent_to_api(gateway, "POST", "/policy/diff", SLOW)
    )
    with connection:
        assert gateway.apply_policy(ALLOW_ALL)["changed"]
        answer = gateway.admin.get("/policy/matrix")
        assert answer.status_code == 429 and "1 (CEDARGATE_MAX_ANALYSES)" in answer.text


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGKILL])
def test_no_child_outlives_the_gateway_or_delays_its_end(make_gateway, how):
    gateway = make_gateway(shutdown_timeout=600).start()
    send = lambda: sent_to_api(gateway, "POST", "/policy/check", SLOW)  # noqa: E731
    (connection, fork), server = stopped_fork(gateway, send), fork_server(gateway.process.pid)
    with connection:
        status = gateway.stop(how)
        if how == signal.SIGTERM:
            connection.setblocking(True)
            answer = connection.makefile().read()
            assert status == 0 and " 503 " in answer and "the gateway is stopping" in answer
    wait_for(lambda: not is_running(server.pid) and not is_running(fork.pid), "both to end")

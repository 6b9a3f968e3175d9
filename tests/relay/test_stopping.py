"""A stop waits for calls that can finish, and for nothing else."""

import json
import socket
import threading

from tests.harness.client import ERAS, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import is_running, wait_for
from tests.relay.support import unread, value_of

QUESTION = {"method": "elicitation/create", "params": {"message": "Sure?"}}


def test_questions_parked_calls_and_late_streams_do_not_hold_it_up(
    make_gateway, make_server, threads
):
    gateway = make_gateway(shutdown_timeout=10).start(cold=True)
    gateway.apply_policy(ALLOW_ALL)
    server = make_server(tool("question", "question"))
    sandbox = gateway.create_sandbox(gateway.add_server(server))
    newer = sandbox.client(STATELESS, capabilities={"elicitation": {}})
    parked = newer.call("question", {"questions": [QUESTION]})
    assert parked.result["resultType"] == "input_required"

    older, asked = sandbox.client(capabilities={"elicitation": {}}), threading.Event()
    older._take = lambda message: "method" in message and not asked.set()  # It never answers.
    call = threads.submit(older.call, "question", {"questions": [QUESTION] * 2})
    assert asked.wait(20)

    listen = newer.message("subscriptions/listen", {"notifications": {}})
    with unread(newer, listen, withheld=1) as late:
        newer.tools()  # By now the gateway has the start of that request.
        stopping = threads.submit(gateway.stop)
        answers = value_of(call.result())
        late.sendall(json.dumps(listen)[-1].encode())
        assert b"the gateway is stopping" in late.makefile("rb").read()

    assert [answer["message"] for answer in answers] == ["the gateway is stopping"] * 2
    assert stopping.result() == 0
    assert "unanswered" not in gateway.output()
    wait_for(lambda: not any(map(is_running, server.starts())), "the server to end")


def test_whatever_outlasts_the_timeout_gets_an_error_that_says_so(
    make_gateway, make_server, threads
):
    gateway = make_gateway(shutdown_timeout=0.2, stream_after=0.01).start()
    gateway.apply_policy(ALLOW_ALL)
    server = make_server(tool("wait", "sleep"))
    sandbox = gateway.create_sandbox(gateway.add_server(server))

    batcher = sandbox.client("2025-03-26")
    batch = [batcher.message("tools/call", {"name": "wait"}, id) for id in ("a", "b")]
    batched, calls = threads.submit(batcher.post, json.dumps(batch).encode()), []
    for era in ERAS:
        for accept in ("application/json", "text/event-stream"):
            options = {"id": 7, "headers": {"Accept": accept}}
            send = sandbox.client(era).request
            calls.append((accept, threads.submit(send, "tools/call", {"name": "wait"}, **options)))

    address = gateway.admin.base_url.host, gateway.admin.base_url.port
    with (
        unread(batcher, batcher.message("ping"), withheld=1) as upload,
        socket.create_connection(address) as admin,
    ):
        admin.sendall(
            b"POST /api/v1/sandboxes HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n"
            b"Authorization: Bearer %b\r\n\r\n" % gateway.owner_token.encode()
        )
        wait_for(lambda: len(server.calls()) == 6, "the calls to arrive")
        assert gateway.stop() == 0
        for unfinished in (upload, admin):
            response = unfinished.makefile("rb").read()
            assert response.startswith(b"HTTP/1.1 503")
            assert b"CEDARGATE_SHUTDOWN_TIMEOUT" in response

    for accept, call in calls:
        reply = call.result()
        assert (reply.status, reply.headers["content-type"]) == (200, accept)
        assert (reply.message["id"], reply.error["code"]) == (7, -32603)
        assert "may have taken effect" in reply.error["message"]
    errors = {one["id"]: one["error"]["code"] for one in batched.result().message}
    assert errors == {"a": -32603, "b": -32603}
    assert len(server.received("notifications/cancelled")) == 6
    outcomes = gateway.start().records("tool_execution")
    assert [one["tool_execution"]["status"] for one in outcomes] == ["cancelled"] * 6

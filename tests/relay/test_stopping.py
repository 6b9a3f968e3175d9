"""A stop waits for calls that can finish, and for nothing else."""

import json
import threading

from tests.harness.client import STATELESS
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

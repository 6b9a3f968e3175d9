"""What real servers and clients send that is legal but rare, or nearly legal."""

import json
import threading

import pytest

from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.relay.support import failure_of, outcomes, value_of

ANSWER = '{"jsonrpc":"2.0","id":$ID,"result":{"text":"a"}}'
LOG = '{"jsonrpc":"2.0","method":"notifications/message","params":{"level":"error","data":1}}'


@pytest.fixture(scope="module")
def server(register):
    return register(tool("write", "write"), tool("ask", "ask"), timeout=10)


@pytest.fixture(scope="module")
def client(gateway, server):
    return gateway.create_sandbox(server.name).client()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        pytest.param("\ufeff" + ANSWER, "a", id="byte-order mark"),
        pytest.param(ANSWER.replace("$ID", '"$ID"'), "a", id="id as text"),
        pytest.param('{"level":"info","id":$ID}\n' + ANSWER, "a", id="JSON log with the id"),
        pytest.param(ANSWER.replace('"a"', '"caf\udce9"'), "caf\ufffd", id="Latin-1"),
        pytest.param(
            ANSWER.replace('"a"', r'"\\ud83d \uD83D\uDE00 \ude00 \ud83d"'),
            "\\ud83d \U0001f600 \ufffd \ufffd",
            id="half an emoji",
        ),
    ],
)
def test_an_odd_answer_arrives(client, text, expected):
    as_bytes = text.encode(errors="surrogateescape").decode("latin-1")
    reply = client.call("write", {"text": as_bytes, "encoding": "latin-1"})
    assert reply.result == {"text": expected}


def test_each_message_of_a_servers_batch_is_taken(client):
    assert client.call("write", {"text": f"[{LOG},7,{ANSWER}]"}).result == {"text": "a"}
    assert client.received("notifications/message") == [{"level": "error", "data": 1}]


def test_an_answer_with_nan_fails_its_call_without_a_wait(gateway, server):
    sandbox = gateway.create_sandbox(server.name)
    reply = sandbox.client().call("write", {"text": ANSWER.replace('"a"', "NaN")})
    assert "not valid JSON-RPC" in failure_of(reply)
    assert outcomes(sandbox) == ["protocol_error"]


@pytest.mark.parametrize(("params", "outcome"), [("[]", "result"), ("7", "error")])
def test_a_request_with_the_id_of_a_call_does_not_end_it(client, server, params, outcome):
    ping = f'{{"jsonrpc":"2.0","id":$ID,"method":"ping","params":{params}}}'
    assert client.call("write", {"text": f"{ping}\n{ANSWER}"}).result == {"text": "a"}
    id = server.received("tools/call")[-1]["id"]
    wait_for(
        lambda: any(each.get("id") == id and outcome in each for each in server.received()),
        "the answer to the ping",
    )


def test_every_call_in_flight_can_wait_on_a_question(gateway, server):
    count, question = 70, {"method": "elicitation/create", "params": {"message": "?"}}
    all_asked, values = threading.Barrier(count, timeout=20), []

    def answer(_):
        all_asked.wait()
        return {"action": "decline"}

    sandbox = gateway.create_sandbox(server.name)
    clients = [
        sandbox.client(capabilities={"elicitation": {}}, answers={question["method"]: answer})
        for _ in range(2)  # One client's pool would run out of connections.
    ]

    def call(client):
        values.append(value_of(client.call("ask", question))["result"])

    callers = [threading.Thread(target=call, args=[clients[n % 2]]) for n in range(count)]
    for caller in callers:
        caller.start()
    for caller in callers:
        caller.join()
    assert values == [{"action": "decline"}] * count


def test_a_clients_answer_may_have_a_null_error(gateway, server):
    client = gateway.create_sandbox(server.name).client(
        capabilities={"roots": {}}, answers={"roots/list": lambda _: {"roots": []}}
    )
    client.send = lambda message, _=None: client.post(
        json.dumps(message | {"error": None} if "result" in message else message).encode()
    )
    assert value_of(client.call("ask", {"method": "roots/list"}))["result"] == {"roots": []}

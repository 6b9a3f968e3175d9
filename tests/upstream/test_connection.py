import asyncio
import json

import pytest

from gateway.protocol import RpcError
from gateway.settings import Settings
from gateway.upstream.failures import BadAnswer, ServerFailure, SessionLost, TimedOut
from gateway.upstream.probe import probe
from tests.harness.scripted import tool
from tests.upstream.calling import Listener, call, eventually, target_of, tool_names

pytestmark = pytest.mark.anyio
NAMES = ["echo", "sleep", "large", "ask", "progress", "refuse", "write", "environment"]
TOOLS = [tool(name, name) for name in NAMES]


@pytest.fixture(params=["stdio", "http"])
def server(request, make_server):
    return make_server(*TOOLS, http=request.param == "http", page_size=3)


async def test_every_page_is_listed_and_a_large_result_is_intact(connect, server):
    connection = await connect(target_of(server.spec()))
    assert tool_names(connection.listing) == NAMES
    assert await call(connection, "large", {"size": 5_000_000}) == "x" * 5_000_000


async def test_a_result_past_the_limit_names_it(connect, server):
    connection = await connect(target_of(server.spec()), max_server_message_bytes=10_000)
    with pytest.raises(BadAnswer, match="CEDARGATE_MAX_SERVER_MESSAGE_BYTES"):
        await call(connection, "large", {"size": 20_000})


async def test_concurrent_calls_each_get_their_own_progress_and_answer(connect, server):
    connection = await connect(target_of(server.spec()))
    listeners = [Listener() for _ in range(8)]
    texts = await asyncio.gather(
        *(call(connection, "progress", {"steps": n}, each) for n, each in enumerate(listeners))
    )
    assert [json.loads(text)["steps"] for text in texts] == list(range(8))
    assert [len(each.heard) for each in listeners] == list(range(8))


async def test_a_question_goes_to_the_caller_and_an_error_comes_back_whole(connect, server):
    connection = await connect(target_of(server.spec()))
    response = json.loads(await call(connection, "ask", {"method": "roots/list"}))
    assert response["result"] == {"asked": "roots/list"}
    with pytest.raises(RpcError) as raised:
        await call(connection, "refuse", {"code": 7, "data": [1]})
    assert raised.value.body == {"code": 7, "message": "refused", "data": [1]}


async def test_a_call_that_times_out_is_cancelled_under_the_servers_id(connect, server):
    connection = await connect(target_of(server.spec(), timeout=0.1))
    with pytest.raises(TimedOut):
        await call(connection, "sleep")
    [notice] = await eventually(lambda: server.received("notifications/cancelled"), "the notice")
    assert notice["params"]["requestId"] == server.received("tools/call")[0]["id"]


async def test_a_question_that_is_withdrawn_at_once_does_not_stop_the_clock(connect, make_server):
    connection = await connect(target_of(make_server(*TOOLS).spec(), timeout=0.2))
    question = {"id": "q", "method": "roots/list"}
    withdrawal = {"method": "notifications/cancelled", "params": {"requestId": "q"}}
    text = f"{json.dumps(question)}\n{json.dumps(withdrawal)}"
    with pytest.raises(TimedOut):
        await asyncio.wait_for(call(connection, "write", {"text": text}), 10)


async def test_a_malformed_answer_fails_only_its_call(connect, server):
    connection = await connect(target_of(server.spec()))
    with pytest.raises(BadAnswer, match="not valid JSON-RPC"):
        await call(connection, "write", {"text": '{"id": $ID, "result": 5}'})
    assert await call(connection, "echo") == "{}"


async def test_a_forgotten_session_is_told_apart_from_other_failures(connect, make_server):
    server = make_server(*TOOLS, http=True, json_replies=True)
    connection = await connect(target_of(server.spec()))
    server.configure(session="second")
    with pytest.raises(SessionLost):
        await call(connection, "echo")


async def test_a_server_gets_none_of_the_gateways_variables(connect, make_server, monkeypatch):
    monkeypatch.setenv("CEDARGATE_TOKEN", "not for servers")
    connection = await connect(target_of(make_server(*TOOLS).spec()))
    variables = json.loads(await call(connection, "environment"))
    assert "PATH" in variables and "CEDARGATE_TOKEN" not in variables


async def test_a_probe_finds_a_server_that_has_no_handshake(processes, server):
    server.configure(versions=["2026-07-28"])
    probed = await probe(target_of(server.spec()), processes, Settings())
    assert list(probed.listings) == ["stateless"]


async def test_a_server_that_never_greets_times_out_with_its_stderr(connect, make_server):
    server = make_server(ignores=["initialize"], stderr="waiting for a licence\n")
    with pytest.raises(ServerFailure, match="CEDARGATE_START_TIMEOUT") as raised:
        await connect(target_of(server.spec()), start_timeout=1)
    assert raised.value.details["stderr"] == ["waiting for a licence"]

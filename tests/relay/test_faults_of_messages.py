"""Faults that users of other gateways have reported: messages lost, changed or misdelivered."""

import json

import pytest

from tests.harness.client import ERAS, HANDSHAKE
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool
from tests.harness.support import wait_for
from tests.relay.support import call_message, decisions, outcomes, unread, value_of, wait_for_calls

EXTRAS = {
    "_meta": {"example.com/note": {"deep": [1, None, "é\u2028😀"]}},
    "icons": [{"src": "data:image/png;base64,AA==", "sizes": ["1x1"]}],
    "x-unknown": {"large": 2**63 + 1, "small": 1e-7, "empty": {}, "nothing": None},
}
QUESTIONS = {
    "elicitation/create": (
        {"message": "Name?", "requestedSchema": {"type": "object", "properties": {}}},
        {"action": "accept", "content": {}},
    ),
    "sampling/createMessage": (
        {"messages": [], "maxTokens": 1},
        {"role": "assistant", "model": "m", "content": {"type": "text", "text": "hi"}},
    ),
    "roots/list": ({}, {"roots": [{"uri": "file:///project"}]}),
}
ABLE = {"elicitation": {"form": {}}, "sampling": {}, "roots": {}}


@pytest.fixture(scope="module")
def policy():
    return ALLOW_ALL + (
        'forbid (principal, action in [MCP::Action::"sample", MCP::Action::"listRoots"], resource)'
        ' when { resource.name == "distrusted" };'
    )


@pytest.fixture(scope="module", params=[False, True], ids=["stdio", "http"])
def server(request, register):
    names = ("large", "progress", "notify", "ask", "sleep", "fail", "refuse")
    return register(*(tool(name, name) for name in names), http=request.param)


@pytest.fixture
def sandbox(gateway, server):
    return gateway.create_sandbox(server.name)


@pytest.mark.parametrize("server_era", ERAS)
def test_meta_structured_content_icons_and_unknown_fields_arrive_unchanged(
    gateway, register, server_era
):
    server = register(tool("give", "give", **EXTRAS), versions=[server_era])
    result = {"content": [{"type": "text", "text": "a", **EXTRAS}], "structuredContent": EXTRAS}
    result |= EXTRAS
    for era in ERAS:
        client = gateway.create_sandbox(server.name).client(era)
        assert (
            client.tools()["give"] == {"name": "give", "inputSchema": {"type": "object"}} | EXTRAS
        )
        returned = client.call("give", result, **EXTRAS).result
        arrived = server.calls()[-1]
        for message in (returned, arrived):
            meta = message["_meta"]
            message["_meta"] = {key: meta[key] for key in meta if "modelcontextprotocol" not in key}
        returned.pop("resultType", None)
        assert returned == result
        assert arrived == {"name": "give", "arguments": result} | EXTRAS


def test_three_pages_are_all_listed_and_a_repeated_cursor_is_cut(gateway, register, era):
    paged = register(*map(tool, "abcde"), page_size=2)
    page = {"tools": [{"name": "z", "inputSchema": {"type": "object"}}], "nextCursor": "again"}
    looping = register(tool("z"), results={"tools/list": page})
    client = gateway.create_sandbox(paged.name, looping.name).client(era)

    assert set(client.tools()) >= set("abcdez")
    assert "nextCursor" not in client.request("tools/list").result
    assert len(looping.received("tools/list")) == 2
    assert "loop" in gateway.api("GET", f"/servers/{looping.name}")["detail"]


def test_progress_and_logs_reach_that_caller_only_under_its_own_token(sandbox, threads, era):
    first, second, idle = (sandbox.client(era) for _ in range(3))
    idle.listen()
    meta = {"progressToken": 7, "io.modelcontextprotocol/logLevel": "info"}
    calls = [
        threads.submit(client.call, "progress", {"steps": steps, "seconds": 0.03}, _meta=meta)
        for client, steps in ((first, 2), (second, 3))
    ]
    assert [value_of(call.result())["steps"] for call in calls] == [2, 3]
    line = {"level": "error", "data": "for the first"}
    first.call("notify", {"method": "notifications/message", "params": line}, _meta=meta)

    for client, steps in ((first, [1, 2]), (second, [1, 2, 3]), (idle, [])):
        reports = [{"progressToken": 7, "progress": step} for step in steps]
        assert client.received("notifications/progress") == reports
        assert client.received("notifications/message") == ([line] if client is first else [])


def test_the_server_gets_a_cancellation_with_the_id_that_it_knows(sandbox, server, era):
    client = sandbox.client(era)
    calls, cancellations = len(server.calls()), len(server.received("notifications/cancelled"))
    with unread(client, call_message(client, "sleep", id="mine")):  # Hanging up cancels, if new.
        wait_for_calls(server, calls + 1)
        if era == HANDSHAKE:
            client.notify("notifications/cancelled", {"requestId": "mine"})

    [told] = wait_for(lambda: server.received("notifications/cancelled")[cancellations:], "it")
    assert told["params"]["requestId"] == server.received("tools/call")[-1]["id"] != "mine"
    assert outcomes(sandbox) == ["cancelled"]


def answer_to(client, method):
    """What the server is told when it asks this, through a client of either era."""
    params, answer = QUESTIONS[method]
    client.answers[method] = lambda _: answer
    arguments = {"method": method, "params": params}
    reply = client.call("ask", arguments)
    if asked := reply.result.get("inputRequests"):
        client.questions.extend(asked.values())
        state, responses = reply.result["requestState"], dict.fromkeys(asked, answer)
        reply = client.call("ask", arguments, requestState=state, inputResponses=responses)
    return value_of(reply)


def test_a_ping_is_answered_and_questions_go_to_the_caller_only(gateway, server, sandbox, era):
    other = gateway.create_sandbox(server.name).client(capabilities=ABLE)
    other.listen()
    other.call("fail")
    client = sandbox.client(era, capabilities=ABLE)

    assert value_of(client.call("ask", {"method": "ping"}))["result"] == {}
    for method, (_, answer) in QUESTIONS.items():
        assert answer_to(client, method)["result"] == answer
    assert [question["method"] for question in client.questions] == list(QUESTIONS)
    assert other.questions == []
    assert decisions(sandbox, "sampling") == decisions(sandbox, "roots_listing") == ["ALLOW"]


@pytest.mark.usefixtures("register")
def test_a_question_that_the_policy_forbids_is_not_relayed(gateway, make_server):
    name = gateway.add_server(make_server(tool("ask", "ask")), name="distrusted")
    for era in ERAS:
        sandbox = gateway.create_sandbox(name)
        client = sandbox.client(era, capabilities=ABLE)
        assert answer_to(client, "sampling/createMessage")["error"]["code"] == 403
        assert answer_to(client, "roots/list")["result"] == {"roots": []}
        assert client.questions == []
        assert decisions(sandbox, "sampling") == decisions(sandbox, "roots_listing") == ["DENY"]


def test_two_clients_that_both_send_id_1_each_get_their_own_answer(sandbox, server, threads, era):
    slow, quick, before = sandbox.client(era), sandbox.client(era), len(server.calls())
    late = threads.submit(slow.send, call_message(slow, "sleep", {"seconds": 0.3}, id=1))
    wait_for_calls(server, before + 1)
    early = quick.send(call_message(quick, "sleep", {"seconds": 0}, id=1))

    assert (early.message["id"], value_of(early)) == (1, {"seconds": 0})
    assert (late.result().message["id"], value_of(late.result())) == (1, {"seconds": 0.3})
    assert len({call["id"] for call in server.received("tools/call")[before:]}) == 2


def test_a_5_mb_result_on_one_line_is_intact(sandbox, era):
    text = sandbox.client(era).call("large", {"size": 5_000_000}).text
    assert (len(text), set(text)) == (5_000_000, {"x"})
    [outcome] = sandbox.records("tool_execution")
    assert outcome["tool_execution"]["size_bytes"] > 5_000_000


def test_an_error_or_is_error_is_recorded_as_a_failure(sandbox, era):
    client, error = sandbox.client(era), {"code": 1234, "message": "no", "data": {"why": [1]}}
    assert client.call("refuse", error).error == error
    assert client.call("fail").result["isError"] is True
    assert outcomes(sandbox) == ["protocol_error", "tool_error"]


def test_markers_in_headers_and_arguments_are_in_no_log_error_or_record(gateway, sandbox, era):
    client, marked = sandbox.client(era), {"message": "MARKER-argument"}
    client.http.headers["X-Api-Key"] = "MARKER-header"
    assert client.call("refuse", marked).error["message"] == "MARKER-argument"  # The server's own.
    refusals = [
        client.call("missing", marked),
        client.call("fail", marked, Name="fail"),
        client.call_with_text("fail", '{"message": "MARKER-argument",}'),
        client.send(call_message(client, "fail", marked), {"Content-Type": "text/plain"}),
        client.send(call_message(client, "fail"), {"Authorization": "Bearer MARKER-token"}),
    ]
    assert outcomes(sandbox) == ["protocol_error"]
    written = json.dumps([each.error for each in refusals]) + gateway.export().decode()
    assert "MARKER" not in written + gateway.output()
    assert sandbox.token not in written + gateway.output()

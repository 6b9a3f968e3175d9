"""Bodies and headers sent to /mcp."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import example
from hypothesis import strategies as st

from gateway import protocol
from gateway.endpoint.jsonrpc import HttpError, parse_json, parse_message
from gateway.settings import Settings
from tests.fuzz.support import edited, edits, fuzz, one_of, values
from tests.gate.support import forbid
from tests.harness.client import ERAS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool

SHALLOW = Settings(max_json_depth=2)
META = "io.modelcontextprotocol/"
METHODS = one_of(
    *("tools/call", "tools/list", "prompts/get", "resources/read", "resources/subscribe", "ping"),
    *("resources/unsubscribe", "completion/complete", "logging/setLevel", "initialize"),
    *("server/discover", "notifications/cancelled", "notifications/progress", "Tools/Call"),
)
PLACES = one_of(
    *((key,) for key in ("jsonrpc", "id", "method", "params", "result", "error", "Params")),
    *(("params", key) for key in ("name", "Name", "arguments", "ARGUMENTS", "uri", "ref", "_meta")),
    *(("params", key) for key in ("requestState", "inputResponses", "cursor", "task", "level")),
    *(("params", key) for key in ("protocolVersion", "capabilities", "requestId")),
    *(("params", "arguments", key) for key in ("amount", "Amount")),
    *(("params", "_meta", key) for key in ("progressToken", "traceparent", META + "logLevel")),
    *(("params", "_meta", META + key) for key in ("protocolVersion", "clientCapabilities")),
    ("params", "_meta", META + "clientInfo"),
)
REMOVED = object()
CHANGES = st.lists(st.tuples(PLACES, one_of(REMOVED, "wipe", "pay", 501) | values), max_size=2)
HEADERS = st.dictionaries(
    one_of(
        *("Accept", "Content-Type", "MCP-Protocol-Version", "Mcp-Session-Id", "Mcp-Method"),
        *("Mcp-Name", "Mcp-Param-Amount", "Origin", "Host", "Authorization", "traceparent"),
    ),
    one_of(None, "", *ERAS, "pay", "=?base64?/w==?=", "=?base64?*?=", "http://[", b"\xff\xfe")
    | st.text(st.characters(min_codepoint=33, max_codepoint=126), max_size=8),
    max_size=2,
)


def changed(message, changes):
    message = json.loads(json.dumps(message))
    for (*path, last), value in changes:
        node = message
        for key in path:
            node[key] = dict(protocol.as_object(node.get(key)))
            node = node[key]
        if value is REMOVED:
            node.pop(last, None)
        else:
            node[last] = value
    return message


def depth_of(value):
    children = list(value.values()) if isinstance(value, dict) else value
    return 1 + max(map(depth_of, children), default=0) if isinstance(children, list) else 0


@fuzz(values, st.booleans())
def test_json_is_read_as_python_reads_it_unless_it_is_too_deep(value, escaped):
    body = json.dumps(value, ensure_ascii=escaped).encode()
    if depth_of(value) > SHALLOW.max_json_depth:
        with pytest.raises(HttpError, match="CEDARGATE_MAX_JSON_DEPTH"):
            parse_json(body, SHALLOW)
    else:
        assert parse_json(body, SHALLOW) == value


@fuzz(METHODS, CHANGES, edits)
def test_a_body_is_refused_or_is_the_message_that_was_sent(method, changes, damage):
    sent = changed({"jsonrpc": "2.0", "id": 1, "method": method, "params": {}}, changes)
    body = edited(json.dumps(sent).encode(), damage)
    try:
        message = parse_message(parse_json(body, Settings.model_construct()))
    except HttpError as refusal:
        assert refusal.status == 400
        return
    sent = json.loads(body)
    assert message.id is None or (type(message.id) in (int, str) and message.id == sent["id"])
    if message.answer is None:
        assert (message.method, message.params) == (sent["method"], sent.get("params") or {})
        assert message.id is not None or message.method.startswith("notifications/")
    else:
        assert "method" not in sent


@pytest.fixture(scope="module")
def bank(gateway, make_server):
    gateway.apply_policy(
        ALLOW_ALL
        + forbid("invokeTool", 'resource.name == "wipe"')
        + forbid("invokeTool", "context.args has amount && context.args.amount > 500")
    )
    server = make_server(tool("pay"), tool("wipe"))
    sandbox = gateway.create_sandbox(gateway.add_server(server))
    clients = {version: sandbox.client(version) for version in (*ERAS, "2025-03-26")}
    return SimpleNamespace(server=server, sandbox=sandbox, clients=clients)


def test_any_request_is_answered_and_only_judged_calls_reach_the_server(gateway, bank):
    @example(ERAS[0], "tools/call", [], {}, [], False)
    @fuzz(
        one_of(*bank.clients),
        st.just("tools/call") | METHODS,
        CHANGES,
        st.just({}) | HEADERS,
        st.just([]) | edits,
        one_of(False, False, False, True),
    )
    def post(version, method, changes, headers, damage, as_batch):
        client = bank.clients[version]
        message = client.message(method, {"name": "pay", "arguments": {"amount": 5}})
        headers = client.routing_headers(message) | headers
        message = changed(message, changes)
        body = edited(json.dumps([message] * 2 if as_batch else message).encode(), damage)
        reply = client.post(body, headers)
        assert reply.status < 500, reply.raw
        if reply.status == 202:
            assert not reply.raw
            return
        for answer in reply.message if isinstance(reply.message, list) else [reply.message]:
            assert answer.keys() in ({"jsonrpc", "id", "result"}, {"jsonrpc", "id", "error"})
            assert answer.get("error", {}).get("code") != protocol.INTERNAL_ERROR, answer
            if answer["id"] is not None:
                sent = json.loads(body)
                assert answer["id"] == (sent[0] if isinstance(sent, list) else sent)["id"] or (
                    answer["id"] == sent[1]["id"]
                )

    post()
    calls = bank.server.calls()
    for call in calls:
        assert [value for key, value in call.items() if key.casefold() == "name"] == ["pay"]
        for arguments in (value for key, value in call.items() if key.casefold() == "arguments"):
            amounts = [v for k, v in (arguments or {}).items() if k.casefold() == "amount"]
            assert all(amount is None or amount <= 500 for amount in amounts)
    found = map(json.loads, gateway.export(sandbox=bank.sandbox.name).splitlines())
    decisions = [one["decision"] for one in found if one["action_type"] == "tool_invocation"]
    assert 0 < len(calls) == decisions.count("AUDIT_DECISION_ALLOW")
    assert gateway.verify()["ok"]

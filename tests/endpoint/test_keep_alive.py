"""A slow call's reply becomes a stream with keep-alives. A fast one's stays plain JSON."""

import json
from contextlib import closing
from itertools import islice, pairwise
from types import SimpleNamespace

import pytest

from gateway.endpoint.keep_alive import KeepAlive
from gateway.proxy.link import Link
from gateway.proxy.server import in_background
from gateway.settings import Settings
from tests.harness.client import ERAS, McpClient
from tests.harness.gateway import ALLOW_ALL
from tests.harness.official import MODES, official_client
from tests.harness.scripted import tool

PROGRESS = "notifications/progress"
TOKEN = {"progressToken": 0}
SLOW = {"seconds": 0.2}  # At least this long, which is far past CEDARGATE_STREAM_AFTER.
in_both_eras = pytest.mark.parametrize("era", ERAS)


@pytest.fixture(scope="module")
def gateway_settings():
    return {"stream_after": 0.02, "keep_alive_interval": 0.02, "shutdown_timeout": 1}


@pytest.fixture(scope="module")
def sandbox(gateway, make_server):
    gateway.apply_policy(ALLOW_ALL)
    lists = {"prompts": [{"name": "p"}], "resources": [{"name": "r", "uri": "a://r"}]}
    tools = tool("sleep", "sleep"), tool("work", "progress")
    server = make_server(*tools, ignores=["prompts/get", "resources/read"], **lists)
    return gateway.create_sandbox(gateway.add_server(server))


def first_lines(client, method, params, prefix):
    """Of the reply to a request that is never answered, the first three that begin so."""
    message = client.message(method, params)
    headers = client.headers(client.routing_headers(message))
    with client.http.stream("POST", client.url, json=message, headers=headers) as got:
        assert got.headers["content-type"] == "text/event-stream"
        lines = (line.removeprefix(prefix) for line in got.iter_lines() if line.startswith(prefix))
        return list(islice(lines, 3))


def increases(values):
    return all(one < after for one, after in pairwise(values))


@pytest.mark.parametrize(
    ("method", "params"),
    [
        ("tools/call", {"name": "sleep"}),
        ("tools/call", {"name": "mcp-exec", "arguments": {"name": "sleep"}}),
        ("prompts/get", {"name": "p"}),
        ("resources/read", {"uri": "a://r"}),
    ],
)
@in_both_eras
def test_a_silent_server_is_covered_by_progress(sandbox, era, method, params):
    lines = first_lines(sandbox.client(era), method, params | {"_meta": TOKEN}, "data: ")
    reports = [json.loads(line) for line in lines]
    assert [(one["method"], one["params"]["progressToken"]) for one in reports] == [
        (PROGRESS, 0)
    ] * 3
    assert increases(one["params"]["progress"] for one in reports)


@in_both_eras
def test_without_a_token_there_are_only_comments(sandbox, era):
    client = sandbox.client(era)
    assert first_lines(client, "tools/call", {"name": "sleep"}, ": keep") == ["-alive"] * 3
    assert json.loads(client.call("sleep", SLOW).text) == SLOW
    assert client.notifications == []


@in_both_eras
def test_the_servers_later_progress_is_unchanged_and_still_increases(sandbox, era):
    client = sandbox.client(era)
    assert client.call("work", SLOW | {"steps": 2}, _meta=TOKEN).text
    values = [one["progress"] for one in client.received(PROGRESS)]
    assert increases(values)
    assert [value for value in values if isinstance(value, int)] == [0, 1, 2]


def test_a_script_is_covered(sandbox):
    client = sandbox.client()
    name = client.call("code-mode", {"tools": ["sleep"]}).result["structuredContent"]["name"]
    client.call(name, {"code": f"await tools.sleep({json.dumps(SLOW)})"}, _meta=TOKEN)
    assert client.received(PROGRESS)


@pytest.mark.parametrize("accept", ["application/json", "application/json, */*", "*/*"])
@in_both_eras
def test_a_client_that_names_no_event_stream_gets_json(sandbox, era, accept):
    params = {"name": "sleep", "arguments": SLOW, "_meta": TOKEN}
    reply = sandbox.client(era).request("tools/call", params, headers={"Accept": accept})
    assert (reply.headers["content-type"], json.loads(reply.text)) == ("application/json", SLOW)


def test_a_batch_gets_each_calls_progress_and_all_the_answers(sandbox):
    client = sandbox.client("2025-03-26")
    calls = ({"name": "sleep", "arguments": SLOW, "_meta": {"progressToken": t}} for t in "ab")
    reply = client.post(json.dumps([client.message("tools/call", one) for one in calls]).encode())
    assert ["result" in one for one in reply.message] == [True, True]
    assert {one["progressToken"] for one in client.received(PROGRESS)} == {"a", "b"}


@in_both_eras
def test_they_pass_the_proxy(sandbox, era):
    with (
        in_background(Link(sandbox.url, sandbox.token)) as url,
        closing(McpClient(url, None, era)) as client,
    ):
        params = {"name": "sleep", "_meta": TOKEN}
        assert len(first_lines(client.open(), "tools/call", params, "data: ")) == 3


@pytest.mark.anyio
@pytest.mark.parametrize("mode", MODES)
async def test_the_official_client_takes_them(sandbox, mode):
    async def note(progress, total, message):
        values.append(progress)

    values = []
    async with official_client(sandbox, mode) as client:
        assert not (await client.call_tool("sleep", SLOW, progress_callback=note)).is_error
    assert values[0] == 0


def test_a_call_that_ends_sooner_is_plain_json(make_gateway, make_server):
    gateway = make_gateway(stream_after=3600, keep_alive_interval=0.02).start()
    gateway.apply_policy(ALLOW_ALL)
    sandbox = gateway.create_sandbox(gateway.add_server(make_server(tool("sleep", "sleep"))))
    for era in ERAS:
        reply = sandbox.client(era).call("sleep", SLOW, _meta=TOKEN)
        assert (reply.headers["content-type"], json.loads(reply.text)) == ("application/json", SLOW)


@pytest.mark.anyio
async def test_values_increase_whatever_a_server_sends():
    sent, given = [], [None, 0, 0, -1, 0.5, 50, 2, "60", 10**400, 1e18, 1e18, 2**60 + 1, 0]
    stream = SimpleNamespace(notify=lambda _, params: sent.append(params["progress"]))
    keep_alive = KeepAlive(stream, None, 0, Settings())
    for value in given:
        keep_alive.notify(PROGRESS, {"progress": value})
    keep_alive.stop()
    assert len(sent) == len(given)
    assert increases(sent)
    assert {0.5, 50, 1e18, 2**60 + 1} < set(sent)

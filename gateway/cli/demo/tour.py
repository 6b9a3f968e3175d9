"""The demo's steps. Each checks what it shows."""

import asyncio
import json
import sys
from pathlib import Path

import httpx2
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from gateway.audit.signatures import from_pem
from gateway.audit.verify import verify_lines
from gateway.cli.audit.layout import record_table
from gateway.cli.client import Api
from gateway.cli.output import say
from gateway.errors import GatewayError
from gateway.protocol import Json

_HERE = Path(__file__).parent
_SANDBOX = "support-agent"
_TIMEOUT_SECONDS = 30


def tour(api: Api) -> Json:
    """Run the demo, and return its sandbox."""
    rules = _apply(api, "policy.cedar")
    _step("1. The policy. Whatever it does not permit is denied.", *rules.splitlines())

    arguments = ["-I", str(_HERE / "shop.py")]
    server = api.post("/servers", {"name": "shop", "command": sys.executable, "args": arguments})
    offered = [tool["name"] for tool in server["tools"]]
    sandbox: Json = api.post("/sandboxes", {"name": _SANDBOX, "static_mcp": []})
    try:
        asyncio.run(_act_as_agent(api, sandbox, offered))
    except ExceptionGroup as group:  # The client's task groups wrap whatever is raised in them.
        failure: Exception = group
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        raise GatewayError(f"the demo failed: {failure}") from None
    _review(api)
    return sandbox


async def _act_as_agent(api: Api, sandbox: Json, offered: list[str]) -> None:
    headers = {"Authorization": f"Bearer {sandbox['token']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=_TIMEOUT_SECONDS, trust_env=False) as http,
        Client(streamable_http_client(sandbox["url"], http_client=http)) as agent,
    ):
        await _load_live(api, agent, offered)

        _step("3. An allowed call reaches the server.")
        failed, _ = await _call(agent, "refund_order", order="A-1001", dollars=40)
        _expect(not failed, "the small refund should be allowed")

        _step("4. A denied call does not.")
        failed, text = await _call(agent, "refund_order", order="A-1001", dollars=900)
        _expect(failed and text.startswith("policy denied"), "the large refund should be denied")

        await _seek_approval(api, agent)
        await _spend_budget(api, agent)
        failed, text = await _call(agent, "get_order", order="A-1001")
        _expect(not failed and json.loads(text)["refunded"] == 440, "$440 should be refunded")


async def _load_live(api: Api, agent: Client, offered: list[str]) -> None:
    before = await _tools(agent)
    async with agent.listen(tools_list_changed=True) as changes:
        api.put(f"/sandboxes/{_SANDBOX}/servers/shop", None)
        try:
            await asyncio.wait_for(anext(aiter(changes)), _TIMEOUT_SECONDS)
        except TimeoutError:
            raise GatewayError("the client should be told of the load") from None
    after = await _tools(agent)
    _step(
        "2. An agent connects with the official MCP client. A server is loaded live, and filtered.",
        f"the agent sees  {', '.join(before) or 'no tools'}",
        f"an operator     cedargate mcp load shop --sandbox {_SANDBOX}",
        "the agent gets  notifications/tools/list_changed",
        f"the server has  {', '.join(offered)}",
        f"the agent sees  {', '.join(after)}",
    )
    _expect(set(offered) - set(after) == {"delete_customer"}, "one tool should be hidden")


async def _seek_approval(api: Api, agent: Client) -> None:
    _step("5. A call that needs approval goes through once an operator gives it.")
    failed, _ = await _call(agent, "refund_order", order="A-1001", dollars=200)
    pending = api.get("/approvals")["approvals"]
    _expect(failed and len(pending) == 1, "the refund should wait for an approval")
    say(f"   an operator: cedargate approval approve {pending[0]['id']}")
    api.post(f"/approvals/{pending[0]['id']}/approve")
    failed, _ = await _call(agent, "refund_order", order="A-1001", dollars=200)
    _expect(not failed, "the approved refund should be allowed")


async def _spend_budget(api: Api, agent: Client) -> None:
    rules = _apply(api, "policy.cedar", "budget.cedar")
    _step("6. Two more rules set a budget for each user, and it runs out.", *rules.splitlines(), "")
    refused = [(await _call(agent, "refund_order", order="A-1001", dollars=100))[0] for _ in "abc"]
    _expect(refused == [False, False, True], "only the third refund should be over the budget")


def _apply(api: Api, *names: str) -> str:
    """Put these files in force. Gives the text of the last."""
    files = {f"policies/{name}": (_HERE / name).read_text() for name in names}
    api.put("/policy", {"files": files})
    return files[f"policies/{names[-1]}"]


async def _tools(agent: Client) -> list[str]:
    return [tool.name for tool in (await agent.list_tools()).tools]


async def _call(agent: Client, tool: str, **arguments: object) -> tuple[bool, str]:
    result = await agent.call_tool(tool, arguments)
    text = "".join(block.text for block in result.content if block.type == "text")
    say(f"   {tool} {json.dumps(arguments)}", f"     -> {text}")
    return result.is_error, text


def _review(api: Api) -> None:
    with api.stream("GET", "/audit/export") as response:
        lines = response.read().splitlines()
    found = api.get("/audit/records", sandbox=_SANDBOX)
    found["records"] = [entry for entry in found["records"] if "decision" in entry]
    _step("7. Each decision was recorded.", *record_table(found))
    calls = [entry for entry in found["records"] if entry["action_type"] == "tool_invocation"]
    rules = [entry["policy_rule"] for entry in calls]
    expected = ["refunds", "refund-limit", "large-refunds", "large-refunds"]
    expected += ["refunds", "refunds", "budget", "read-only"]
    _expect(rules == expected, "each call should have its record")

    keys = from_pem(api.get("/audit/key")["pem"].encode())
    intact = verify_lines(lines, keys)
    edited = verify_lines(
        (line.replace(b"DECISION_DENY", b"DECISION_ALLOW") for line in lines), keys
    )
    _step(
        "8. A reviewer verifies the exported log with the public key alone.",
        f"as exported:             {intact.message}",
        f"with a denial edited:    {edited.message}",
    )
    _expect(intact.ok and not edited.ok, "only the unedited log should verify")


def _step(title: str, *lines: str) -> None:
    say("", title, *(f"   {line}".rstrip() for line in lines))


def _expect(condition: bool, expectation: str) -> None:
    if not condition:
        raise GatewayError(expectation)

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
from gateway.cli.audit import record_table
from gateway.cli.client import Api
from gateway.cli.output import say
from gateway.errors import GatewayError
from gateway.protocol import Json

_HERE = Path(__file__).parent


def tour(api: Api) -> Json:
    """Run the demo, and return its sandbox."""
    rules = (_HERE / "policy.cedar").read_text()
    api.put("/policy", {"files": {"policies/demo.cedar": rules}})
    _step("1. The policy. Whatever it does not permit is denied.", *rules.splitlines())

    arguments = ["-I", str(_HERE / "shop.py")]
    server = api.post("/servers", {"name": "shop", "command": sys.executable, "args": arguments})
    offered = [tool["name"] for tool in server["tools"]]
    sandbox: Json = api.post("/sandboxes", {"name": "support-agent", "static_mcp": ["shop"]})
    try:
        asyncio.run(_act_as_agent(sandbox, offered))
    except ExceptionGroup as group:  # The client's task groups wrap whatever is raised in them.
        failure: Exception = group
        while isinstance(failure, ExceptionGroup):
            failure = failure.exceptions[0]
        raise GatewayError(f"the demo failed: {failure}") from None
    _review(api)
    return sandbox


async def _act_as_agent(sandbox: Json, offered: list[str]) -> None:
    headers = {"Authorization": f"Bearer {sandbox['token']}"}
    async with (
        httpx2.AsyncClient(headers=headers, timeout=30, trust_env=False) as http,
        Client(streamable_http_client(sandbox["url"], http_client=http)) as agent,
    ):
        listed = [tool.name for tool in (await agent.list_tools()).tools]
        _step(
            "2. An agent connects with the official MCP client, and gets a filtered list.",
            f"the server has  {', '.join(offered)}",
            f"the agent sees  {', '.join(listed)}",
        )
        _expect(set(offered) - set(listed) == {"delete_customer"}, "one tool should be hidden")

        _step("3. An allowed call reaches the server.")
        failed, _ = await _call(agent, "refund_order", order="A-1001", dollars=40)
        _expect(not failed, "the small refund should be allowed")

        _step("4. A denied call does not.")
        failed, text = await _call(agent, "refund_order", order="A-1001", dollars=900)
        _expect(failed and text.startswith("policy denied"), "the large refund should be denied")
        failed, text = await _call(agent, "get_order", order="A-1001")
        _expect(not failed and json.loads(text)["refunded"] == 40, "only $40 should be refunded")


async def _call(agent: Client, tool: str, **arguments: object) -> tuple[bool, str]:
    result = await agent.call_tool(tool, arguments)
    text = "".join(block.text for block in result.content if block.type == "text")
    say(f"   {tool} {json.dumps(arguments)}", f"     -> {text}")
    return result.is_error, text


def _review(api: Api) -> None:
    with api.stream("GET", "/audit/export") as response:
        lines = response.read().splitlines()
    found = api.get("/audit/records", sandbox="support-agent")
    found["records"] = [entry for entry in found["records"] if "decision" in entry]
    _step("5. Each decision was recorded.", *record_table(found))
    calls = [entry for entry in found["records"] if entry["action_type"] == "tool_invocation"]
    rules = [entry["policy_rule"] for entry in calls]
    _expect(rules == ["refunds", "refund-limit", "read-only"], "each call should have its record")

    keys = from_pem(api.get("/audit/key")["pem"].encode())
    intact = verify_lines(lines, keys)
    edited = verify_lines(
        (line.replace(b"DECISION_DENY", b"DECISION_ALLOW") for line in lines), keys
    )
    _step(
        "6. A reviewer verifies the exported log with the public key alone.",
        f"as exported:             {intact.message}",
        f"with the denial edited:  {edited.message}",
    )
    _expect(intact.ok and not edited.ok, "only the unedited log should verify")


def _step(title: str, *lines: str) -> None:
    say("", title, *(f"   {line}".rstrip() for line in lines))


def _expect(holds: bool, expectation: str) -> None:
    if not holds:
        raise GatewayError(expectation)

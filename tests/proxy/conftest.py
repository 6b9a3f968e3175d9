import pytest

from tests.harness.gateway import ALLOW_ALL
from tests.harness.scripted import tool

ROUTED = {"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}


@pytest.fixture(scope="module")
def server(make_server):
    named = [tool(does, does) for does in ("echo", "sleep", "large", "progress", "question")]
    return make_server(*named, tool("routed", inputSchema=ROUTED))


@pytest.fixture(scope="module")
def sandbox(gateway, server):
    gateway.apply_policy(ALLOW_ALL)
    return gateway.create_sandbox(gateway.add_server(server))

from contextlib import closing

import pytest

from tests.agents.installed import AGENTS
from tests.agents.model import Model
from tests.harness.gateway import ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.offline import skip_unless_offline

POLICY = """
permit (principal, action == MCP::Action::"invokePrimordial", resource);

permit (principal, action == MCP::Action::"invokeTool", resource)
unless { resource.name == "pay" };

@requireApproval("this moves money")
permit (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"pay");

@reason("only the accountant sees these")
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { context has args && context.args has item && context.args.item == "salaries" };
"""
PROFILES = "{default: {}, unattended: {approver: operator}, patient: {approval_wait: 4m}}"


@pytest.fixture(scope="session", autouse=True)
def _offline():
    skip_unless_offline("make test-agents")


@pytest.fixture(params=AGENTS)
def agent(request, tmp_path):
    with closing(Model()) as model:
        yield AGENTS[request.param](tmp_path, model)


@pytest.fixture
def shop(gateway, make_server):
    """A registered server. Its name is in `name`."""
    gateway.apply_policy(ALLOW_REGISTER + POLICY, {"entities/profiles.yaml": PROFILES})
    schema = {"type": "object", "properties": {"item": {"type": "string"}}}
    server = make_server(*(tool(name, inputSchema=schema) for name in ("look", "pay")))
    server.name = gateway.add_server(server)
    return server

"""The official client, in both eras, through the command on each kind of listener."""

import asyncio
import json
import os
import stat
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import httpx2
import pytest

from tests.harness.gateway import run_cli
from tests.harness.official import MODES

COMMAND = [sys.executable, "-m", "gateway", "proxy", "--listen"]
FORM = {"message": "Sure?", "requestedSchema": {"type": "object", "properties": {}}}
pytestmark = pytest.mark.anyio


def environment(sandbox):
    return os.environ | {"MCP_GATEWAY_URL": sandbox.url, "MCP_GATEWAY_TOKEN": sandbox.token}


@contextmanager
def running(sandbox, address):
    options = {"env": environment(sandbox), "stderr": subprocess.PIPE, "text": True}
    with subprocess.Popen([*COMMAND, address], **options) as process:
        try:
            yield process.stderr.readline().split()[-1]
        finally:
            process.terminate()
        assert (process.stderr.read(), process.wait()) == ("", 0)


async def exercise(transport, mode):
    from mcp import Client
    from mcp_types import ElicitResult

    steps = []

    async def accept(context, params):
        return ElicitResult(action="accept", content={})

    async def note(progress, total, message):
        steps.append(progress)

    async with Client(transport, mode=mode, elicitation_callback=accept) as client:

        async def call(name, arguments, **options):
            return json.loads((await client.call_tool(name, arguments, **options)).content[0].text)

        assert "echo" in [tool.name for tool in (await client.list_tools()).tools]
        many = [{"n": n} for n in range(10)]
        assert await asyncio.gather(*(call("echo", one) for one in many)) == many
        assert await call("routed", {"region": "Zürich"}) == {"region": "Zürich"}
        await call("progress", {"seconds": 0.02}, progress_callback=note)
        assert steps[0] == 1
        questions = [{"method": "elicitation/create", "params": FORM}]
        assert (await call("question", {"questions": questions}))[0]["action"] == "accept"


async def exercise_http(url, socket_path=None):
    from mcp.client.streamable_http import streamable_http_client

    for mode in MODES:
        transport = httpx2.AsyncHTTPTransport(uds=socket_path)
        headers = {"Authorization": "Bearer proxy-managed"}
        async with httpx2.AsyncClient(transport=transport, headers=headers, timeout=60) as http:
            await exercise(streamable_http_client(url, http_client=http), mode)


async def test_a_port(sandbox):
    with running(sandbox, "127.0.0.1:0") as url:
        await exercise_http(url)


async def test_a_unix_socket_is_private_and_is_removed(sandbox):
    def report_others(loop, context):
        """Anyio has this error if the client cancels a read just as the socket becomes ready."""
        if not isinstance(context.get("exception"), asyncio.InvalidStateError):
            report(loop, context)

    report = asyncio.get_running_loop().get_exception_handler()
    asyncio.get_running_loop().set_exception_handler(report_others)
    with tempfile.TemporaryDirectory() as folder:  # Pytest's own can be too long for a socket.
        path = Path(folder) / "mcp.sock"
        with running(sandbox, f"unix:{path}") as address:
            assert address == f"unix:{path}"
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            await exercise_http("http://localhost/mcp", str(path))
        assert not path.exists()


@pytest.mark.parametrize("mode", MODES)
async def test_stdio(sandbox, mode):
    from mcp.client.stdio import StdioServerParameters, stdio_client

    command, *args = [*COMMAND, "stdio"]
    program = StdioServerParameters(command=command, args=args, env=environment(sandbox))
    await exercise(stdio_client(program, errlog=sys.__stderr__), mode)


def test_a_missing_token_is_named(sandbox):
    without = environment(sandbox) | {"MCP_GATEWAY_TOKEN": ""}
    done = run_cli("proxy", "--listen", "stdio", environment=without, status=1)
    assert "set MCP_GATEWAY_TOKEN" in done.stderr

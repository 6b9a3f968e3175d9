import subprocess
import sys
from pathlib import Path

import pytest

from gateway.settings import Settings
from gateway.upstream.probe import probe
from tests.harness.support import node_server
from tests.upstream.calling import Listener, call, eventually, target_of, tool_names

pytestmark = pytest.mark.anyio
SDK_SERVER = str(Path(__file__).parents[1] / "harness/sdk_server.py")


@pytest.fixture(scope="module")
def sdk_url():
    with subprocess.Popen([sys.executable, SDK_SERVER, "http"], stdout=subprocess.PIPE) as process:
        yield process.stdout.readline().decode().strip()
        process.kill()


@pytest.mark.parametrize("era", ["handshake", "stateless"])
@pytest.mark.parametrize("transport", ["stdio", "http"])
async def test_the_sdks_server_answers_and_reports_progress(connect, sdk_url, transport, era):
    local = {"command": sys.executable, "args": [SDK_SERVER]}
    connection = await connect(
        target_of(local if transport == "stdio" else {"url": f"{sdk_url}/mcp"}), era
    )
    listener = Listener()
    assert await call(connection, "add", {"a": 1, "b": 2}, listener) == "3"
    assert [method for method, _ in listener.heard] == ["notifications/progress"]
    assert connection.listing.instructions == "Adds numbers."
    if era == "stateless":
        await call(connection, "grow", {"name": "sprout"})
        await eventually(lambda: "sprout" in tool_names(connection.listing), "the new tool")


@pytest.mark.parametrize(
    ("path", "transport", "eras"),
    [("/mcp", "streamable-http", {"handshake", "stateless"}), ("/sse", "sse", {"handshake"})],
)
async def test_a_probe_finds_the_transport_and_eras(processes, sdk_url, path, transport, eras):
    probed = await probe(target_of({"url": sdk_url + path}), processes, Settings())
    assert (probed.transport, set(probed.listings)) == (transport, eras)
    assert all("add" in tool_names(listing) for listing in probed.listings.values())


async def test_the_reference_server_lists_what_it_adds_after_the_handshake(processes, connect):
    target = target_of(node_server("everything"))
    listing = (await probe(target, processes, Settings())).listings["handshake"]
    assert {"echo", "get-roots-list", "trigger-sampling-request"} <= set(tool_names(listing))
    assert all(listing.of(kind) for kind in ("prompts", "resources", "resourceTemplates"))
    assert await call(await connect(target), "echo", {"message": "hi"}) == "Echo: hi"

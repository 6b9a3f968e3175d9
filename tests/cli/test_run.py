"""`cedargate run`, with real child processes."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import pytest

from tests.harness.client import McpClient
from tests.harness.gateway import ALLOW_REGISTER
from tests.harness.scripted import tool
from tests.harness.support import wait_for

# Prints its environment, then the number of each SIGINT or SIGUSR1, until its input ends.
AGENT = """
import json, os, signal, sys
for number in (signal.SIGINT, signal.SIGUSR1):
    signal.signal(number, lambda caught, _: os.write(1, b"%d\\n" % caught))
print(json.dumps(dict(os.environ)), flush=True)
sys.stdin.read()
"""
# Makes the terminal named first the controlling one, and becomes the command that follows.
ON_TERMINAL = """
import fcntl, os, sys, termios
fcntl.ioctl(os.open(sys.argv[1], os.O_RDWR), termios.TIOCSCTTY, 0)
os.execv(sys.argv[2], sys.argv[2:])
"""
ASK = '@requireApproval("ask") permit (principal, action == MCP::Action::"invokeTool", resource);'


@pytest.fixture(autouse=True)
def _sigint_is_not_ignored():
    """A shell's background job ignores SIGINT, and `run` would then not pass it on."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, previous)


@contextmanager
def running(gateway, *flags, launcher=()):
    """The `run` process, and the environment that its command got."""
    stale = {"MCP_GATEWAY_TOKEN": "stale", "MCP_SENTINEL_TOKEN_NAME": "stale"}
    command = [sys.executable, "-m", "gateway", "run", *flags, "--", sys.executable, "-c", AGENT]
    with subprocess.Popen(
        [*launcher, *command],
        env=gateway.environment() | stale | {"cedargate_stall_timeout": "30", "KEPT": "yes"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    ) as process:
        try:
            yield process, json.loads(process.stdout.readline())
        finally:
            with suppress(ProcessLookupError):
                if process.poll() is None:
                    os.killpg(process.pid, signal.SIGKILL)


def client_of(environment):
    url, token = environment["MCP_GATEWAY_URL"], environment.get("MCP_GATEWAY_TOKEN")
    return closing(McpClient(url, token).open())


def sandboxes(gateway):
    return gateway.api("GET", "/sandboxes")["sandboxes"]


def test_the_command_gets_a_sandbox_and_our_signals(gateway):
    with running(gateway, "--user", "ada", "--static-mcp", "none") as (process, environment):
        assert not [name for name in environment if name.upper().startswith("CEDARGATE_")]
        assert "MCP_SENTINEL_TOKEN_NAME" not in environment
        assert environment["KEPT"] == "yes"
        assert [(one["user"], one["mode"]) for one in sandboxes(gateway)] == [("ada", "static")]
        with client_of(environment) as client:
            assert "mcp-exec" in client.tools()
        process.send_signal(signal.SIGINT)
        assert int(process.stdout.readline()) == signal.SIGINT
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert sandboxes(gateway) == []


def test_with_the_proxy_it_has_no_token_and_ctrl_c_arrives_once(gateway):
    keyboard, terminal = os.openpty()
    launcher = (sys.executable, "-c", ON_TERMINAL, os.ttyname(terminal))
    with running(gateway, "--proxy", launcher=launcher) as (process, environment):
        assert "MCP_GATEWAY_TOKEN" not in environment
        assert "cgs_" not in json.dumps(environment)
        assert environment["MCP_SENTINEL_TOKEN_NAME"] == "proxy-managed"
        with client_of(environment) as client:
            assert "mcp-find" in client.tools()
        os.write(keyboard, b"\x03")
        assert int(process.stdout.readline()) == signal.SIGINT
        process.send_signal(signal.SIGUSR1)  # A second SIGINT would be passed on before this.
        assert int(process.stdout.readline()) == signal.SIGUSR1
        assert process.communicate(timeout=30)[0] == ""
        assert process.returncode == 0
    os.close(keyboard)
    os.close(terminal)
    assert sandboxes(gateway) == []


def test_with_no_serve_other_terminals_can_load_and_approve(make_gateway, make_server):
    gateway, server = make_gateway().start(), make_server(tool("pay"))
    gateway.apply_policy(ALLOW_REGISTER + ASK)
    name = gateway.add_server(server)
    gateway.stop()
    with running(gateway) as (process, environment):
        assert ":8750/" not in environment["MCP_GATEWAY_URL"]
        sandbox = process.stderr.readline().split('"')[1]
        with client_of(environment) as client:
            gateway.cli("mcp", "load", name, "--sandbox", sandbox)
            wait_for(lambda: "pay" in client.tools(), "the load")
            gateway.cli(*re.search(r"`cedargate (.+)`", client.call("pay").text)[1].split())
            assert not client.call("pay").denial
        process.terminate()
        assert process.wait(30) == 128 + signal.SIGTERM
    assert len(server.calls()) == 1
    assert sandboxes(gateway.start()) == []
    assert gateway.verify()["ok"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["sh", "-c", "exit 42", "--proxy"], 42, "Running in sandbox"),
        (["--", "sh", "-c", "kill -9 $$"], 137, "Running in sandbox"),
        (["--", "no-such-program"], 127, "cannot run no-such-program"),
        (["--", "./notes"], 126, "Permission denied"),
        (["--static-mcp", "nothing", "--", "touch", "ran"], 1, 'there is no server "nothing"'),
        (["--lease", "0s", "--", "touch", "ran"], 1, "the lease must be more than zero"),
        ([], 2, "Missing argument"),
    ],
)
def test_however_it_ends_no_sandbox_is_left(run, gateway, arguments, status, message):
    Path("notes").touch()
    assert message in run("run", *arguments, status=status).err
    assert sandboxes(gateway) == []
    assert not Path("ran").exists()


def test_a_sandbox_that_was_removed_meanwhile_is_no_error(gateway):
    with running(gateway) as (process, _):
        gateway.api("DELETE", f"/sandboxes/{sandboxes(gateway)[0]['name']}")
        assert "warning" not in process.communicate(timeout=30)[1]
        assert process.returncode == 0

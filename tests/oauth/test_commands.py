"""`mcp auth` for every server at once."""

import os
import pty
import subprocess
import sys

from tests.harness.gateway import ALLOW_ALL
from tests.oauth.provider import consent
from tests.oauth.test_flow import authorize, start_command


def test_all_servers_are_authorized_and_signed_out_together(gateway, make_provider):
    gateway.apply_policy(ALLOW_ALL)
    terminal, stdin = pty.openpty()  # On a terminal, only --skip-auth keeps it from waiting.
    add = ["mcp", "add", "b", "--url", make_provider().url, "--skip-auth"]
    with os.fdopen(terminal), os.fdopen(stdin):
        command = [sys.executable, "-m", "gateway", *add]
        options = {"env": gateway.environment(), "stdin": stdin, "timeout": 30, "text": True}
        assert "Next: cedargate mcp auth b" in subprocess.check_output(command, **options)
    authorize(gateway, gateway.add_server(name="a", url=make_provider().url))

    def statuses():
        return {o["server_name"]: o["status"] for o in gateway.cli_json("mcp", "auth", "status")}

    assert statuses() == {"a": "authorized", "b": "unauthorized"}
    process, url = start_command(gateway, "auth", "--all", stdin=subprocess.PIPE)
    with process:
        try:
            output, _ = process.communicate(f"{consent(url)}\n", timeout=30)
        finally:
            process.kill()
    assert output == 'MCP server "a" authorized\nMCP server "b" authorized\n'
    removed = gateway.cli_json("mcp", "auth", "rm", "--all")
    assert [one["removed"] for one in removed] == [True, True]
    assert statuses() == {"a": "unauthorized", "b": "unauthorized"}

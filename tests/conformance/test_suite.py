"""The official conformance suite, through the proxy and the gateway, against the fixture."""

import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from gateway.proxy.link import Link
from gateway.proxy.server import in_background
from tests.harness.client import HANDSHAKE, STATELESS
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import NODE_FOLDER, needs

SUITE = NODE_FOLDER / "node_modules/@modelcontextprotocol/conformance"
FIXTURE = Path(__file__).with_name("fixture_server.py")
SCORED = {HANDSHAKE: 30, STATELESS: 37}
UNSCORED = {
    HANDSHAKE: ["server-session-lifecycle"],
    STATELESS: ["http-header-validation", "http-custom-header-server-validation"],
}


@pytest.mark.parametrize(
    ("version", "server_era"),
    [(HANDSHAKE, "handshake"), (HANDSHAKE, "stateless"), (STATELESS, "stateless")],
)
def test_every_scored_scenario_passes(gateway, tmp_path, version, server_era):
    node = needs("node")
    gateway.apply_policy(ALLOW_ALL)
    server = gateway.add_server(command=sys.executable, args=[str(FIXTURE), server_era])
    sandbox = gateway.create_sandbox(server)
    # Some scenarios wait only half a second, which is less than the fixture takes to start.
    assert sandbox.client(version).call("test_simple_text").text == "Plain text."

    with in_background(Link(sandbox.url, sandbox.token)) as url:
        flags = ["--url", url, "--requirements", version, "--output-dir", tmp_path]
        command = [node, SUITE / "dist/index.js", "server", *flags]
        done = subprocess.run(command, capture_output=True, text=True, check=False)

    scored = yaml.safe_load((SUITE / f"requirements/{version}.yaml").read_text())["server"]
    assert len(set(scored)) == SCORED[version]
    checks = {
        re.fullmatch(r"server-(.+)-\d{4}-\d\d-\d\dT.*", file.parent.name)[1]: json.loads(
            file.read_text()
        )
        for file in tmp_path.glob("*/checks.json")
    }
    wanted = [*scored, *UNSCORED[version]]
    problems = {name: found for name in wanted if (found := problems_in(checks.get(name, [])))}
    assert not problems, json.dumps(problems, indent=2)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr


def problems_in(checks):
    """A warning, which is a SHOULD that was not met, counts too."""
    return [
        f"{check['status']} {check['id']}: {check.get('errorMessage')}"
        for check in checks
        if check["status"] in ("FAILURE", "WARNING")
    ] or ([] if any(check["status"] == "SUCCESS" for check in checks) else ["no check passed"])

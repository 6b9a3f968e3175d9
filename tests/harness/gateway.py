"""A real `cedargate serve` process, in a home of its own."""

import json
import os
import re
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import httpx2

from gateway.home import Home
from tests.harness.client import HANDSHAKE, McpClient, http_client
from tests.harness.databases import place_in
from tests.harness.forked import Forked, can_fork
from tests.harness.support import unique, wait_for

ALLOW_ALL = "permit (principal, action, resource);\n"
ALLOW_REGISTER = 'permit (principal, action == MCP::Action::"register", resource);\n'
_COMMAND = (sys.executable, "-m", "gateway")
_CRASH = re.compile(r"^.*(?:Traceback \(most recent call last\)|ERROR .*failed with).*$", re.M)


@dataclass
class Sandbox:
    name: str
    token: str
    gateway: "Gateway"

    @property
    def url(self):
        return f"{self.gateway.url}/mcp"

    def client(self, version=HANDSHAKE, **options):
        """A raw client that is ready for calls. It is closed with the gateway."""
        return self.gateway.client(self.token, version, **options).open()

    def records(self, action_type=None):
        return self.gateway.records(action_type, sandbox=self.name)


class Gateway:
    command = _COMMAND  # What a cold start runs.

    def __init__(self, folder, **settings):
        """Each setting becomes a variable: `call_timeout=1` is CEDARGATE_CALL_TIMEOUT=1."""
        self.home = Home(folder / "home")
        self.database = settings.get("database_url") or place_in(self.home.path)
        is_url = isinstance(self.database, str)
        self.settings = settings | ({"database_url": self.database} if is_url else {})
        self.extra_environment = {}
        self.process = self.url = self.admin = None
        self._output_file = folder / "output.log"
        self._is_cold = False
        self._output_checked = 0
        self._expected_crashes = []
        self._clients = []

    def start(self, *flags, cold=False):
        """`cold` starts a new interpreter, as a user does. That takes about a second longer."""
        port = httpx2.URL(self.url).port if self.url else 0  # Clients outlive a restart.
        args = ["serve", "--port", str(port), *map(str, flags)]
        environment, self._is_cold = self.environment(), cold
        if cold or not can_fork(environment):
            with self._output_file.open("ab") as output:
                pipes = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
                self.process = subprocess.Popen([*self.command, *args], env=environment, **pipes)
        else:
            self.process = Forked(args, environment, self._output_file, self._output_file)
        self.url = wait_for(self._serving_url, "the gateway to start", 60)
        self.admin = http_client(self.owner_token, base_url=f"{self.url}/api/v1")
        self._clients.append(self.admin)
        return self

    def stop(self, how=signal.SIGTERM):
        """Gives the exit status."""
        self.process.send_signal(how)
        try:
            return self.process.wait(45)
        finally:
            self.process.kill()

    def kill(self):
        self.stop(signal.SIGKILL)

    def restart(self, *flags):
        self.stop()
        return self.start(*flags)

    def close(self):
        for client in self._clients:
            client.close()
        if self.process:
            self.stop()
            self.check_output()

    def environment(self):
        outside = {k: v for k, v in os.environ.items() if not k.startswith(("CEDARGATE_", "OTEL_"))}
        # Tests leave hundreds of homes, and each would keep the whole reserve.
        settings = {"home": self.home.path, "disk_reserve_bytes": 1 << 16, **self.settings}
        own = {f"CEDARGATE_{name.upper()}": str(value) for name, value in settings.items()}
        return outside | own | self.extra_environment

    @property
    def owner_token(self):
        return (self.settings.get("keys_dir", self.home.path) / "owner-token").read_text().strip()

    def api(self, method, path, body=None, **query):
        """The JSON of an admin request that must succeed. `admin` gives whole responses."""
        response = self.admin.request(method, path, json=body, params=query or None)
        assert response.is_success, f"{method} {path}: {response.status_code} {response.text}"
        return response.json() if response.content else None

    def is_ready(self):
        return self.admin.get(f"{self.url}/readyz").is_success

    def add_server(self, server=None, **spec):
        """Register a ScriptedServer, or what `spec` describes. Gives the name."""
        spec = {"name": unique("server")} | (server.spec() if server else {}) | spec
        self.api("POST", "/servers", spec)
        return spec["name"]

    def apply_policy(self, text, files=None):
        """`files` are more of the revision, such as {"entities/profiles.yaml": ...}."""
        return self.api("PUT", "/policy", {"files": {"policies/test.cedar": text} | (files or {})})

    def create_sandbox(self, *servers, **fields):
        """A static sandbox with these servers, or with none given, what its profile says."""
        body = {"name": unique("sandbox")} | ({"static_mcp": servers} if servers else {}) | fields
        created = self.api("POST", "/sandboxes", body)
        return Sandbox(created["name"], created["token"], self)

    def client(self, token, version=HANDSHAKE, **options):
        """A raw client that has sent nothing yet."""
        self._clients.append(client := McpClient(f"{self.url}/mcp", token, version, **options))
        return client

    def export(self, **filters):
        return self.admin.get("/audit/export", params=filters).raise_for_status().content

    def records(self, action_type=None, *, wait=True, **filters):
        """Records, oldest first, once every forwarded call among them has its outcome."""

        def settled():
            found = self.api("GET", "/audit/records", limit=10_000, **filters)
            return None if wait and "unknown" in found["outcomes"].values() else found

        found = wait_for(settled, "the outcome of every call")["records"]
        return [record for record in found if action_type in (None, record["action_type"])]

    def verify(self):
        return self.api("POST", "/audit/verify")

    def cli(self, *args, status=0, stdin="", cold=None):
        """By default a command starts in the way that the gateway was asked to."""
        cold = self._is_cold if cold is None else cold
        return run_cli(
            *args,
            status=status,
            stdin=stdin,
            cold=cold,
            environment=self.environment(),
            command=self.command,
        )

    def cli_json(self, *args):
        return json.loads(self.cli(*args, "--json").stdout)

    def output(self):
        return self._output_file.read_text(errors="replace")

    def expect_crash(self, text):
        """Lets the running test pass although a crash line that holds this text is logged."""
        self._expected_crashes.append(text)

    def check_output(self):
        output = self.output()
        new, self._output_checked = output[self._output_checked :], len(output)
        expected, self._expected_crashes = self._expected_crashes, []
        crashes = [line for line in _CRASH.findall(new) if not any(t in line for t in expected)]
        assert not crashes, f"the gateway logged a crash:\n{new}"

    def _serving_url(self):
        assert self.process.poll() is None, f"the gateway exited:\n{self.output()}"
        return self.home.serving_url()


def run_cli(*args, environment, status=0, stdin="", cold=False, command=_COMMAND):
    """`cold` starts a new interpreter, as a user does. Otherwise the command runs in a fork."""
    args = list(map(str, args))
    if cold or not can_fork(environment):
        options = {"env": environment, "input": stdin, "capture_output": True, "text": True}
        done = subprocess.run([*command, *args], check=False, **options)
    else:
        done = _run_forked(args, environment, stdin)
    assert done.returncode == status, done.stdout + done.stderr
    assert "Traceback" not in done.stderr, done.stderr
    return done


def _run_forked(args, environment, stdin):
    with tempfile.TemporaryDirectory() as folder:
        given, stdout, stderr = (Path(folder, name) for name in ("stdin", "stdout", "stderr"))
        given.write_text(stdin)
        process = Forked(args, environment, stdout, stderr, given)
        try:
            status = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(args, status, stdout.read_text(), stderr.read_text())

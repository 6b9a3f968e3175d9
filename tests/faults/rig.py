"""What one round runs on: a gateway in a new home, its servers, and its sandboxes."""

import json
import os
import re
import signal
import socket
import subprocess
from contextlib import ExitStack, closing, suppress

import psutil

from tests.harness.client import HANDSHAKE, STATELESS
from tests.harness.gateway import ALLOW_ALL, Gateway
from tests.harness.scripted import ScriptedServer, tool
from tests.harness.support import is_running

SERVERS = ("shared", "forking", "remote")
# Many small budgets, one for each tool, so that some budget is about to run out at every fault.
BUDGET = 1000
PAYING_TOOLS = [f"pay{number}" for number in range(40)]
MAX_PROCESSES = 24
_SETTINGS = {
    "database_timeout": 0.2,
    "max_calls_in_flight": 32,
    "max_processes": MAX_PROCESSES,
    "max_requests_per_second": 400,
    "max_unread_bytes": 1 << 20,
}
_RULES = """
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name like "*erase" };
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { context.args has edition && context.args.edition < %d };
"""
_BUDGET_RULES = """
@track("{tool}") @per("user") @within("24h") @value("amount")
permit (principal, action == MCP::Action::"track", resource == MCP::Tool::"{tool}");
@id("budget-{tool}")
forbid (principal, action == MCP::Action::"invokeTool", resource == MCP::Tool::"{tool}")
when {{ context.past.{tool}.sum + context.args.amount > {budget} }};
"""
_BUDGETS = "".join(_BUDGET_RULES.format(tool=one, budget=BUDGET) for one in PAYING_TOOLS)
_PROFILES = {"entities/profiles.yaml": "default:\n  record_arguments: true\n"}
# The child holds the server's pipes, and would outlive it. Both ids are noted in the file $0.
_FORK_FIRST = 'sleep 60 & echo $$ $! >> "$0"; exec "$@"'


class KillableServer(ScriptedServer):
    def serve_http(self):
        """Its errors go to a file: a request that a kill cuts short makes it print a traceback."""
        with (self.folder / "errors.log").open("ab") as errors:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": errors}
            self.process = subprocess.Popen([*self._command, "http"], **pipes)
        self.url = self.process.stdout.readline().decode().strip()
        assert self.url, "the HTTP server did not start"
        return self

    def journal(self):
        """Without what a kill cut short: an entry, or the request in it. Neither was acted on."""
        entries = []
        for text in re.split(r'(?=\{"pid": )', (self.folder / "journal.jsonl").read_text()):
            with suppress(json.JSONDecodeError):
                entry = json.loads(text)
                json.loads(entry.get("raw", "null"))
                entries.append(entry)
        return entries


class Rig(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder = folder
        self.gateway = Gateway(folder, **_SETTINGS)
        self.servers = {}
        self.edition = 0  # The policy in force denies calls that name an earlier one.
        self._forked = folder / "forked.txt"
        self._descendants = set()

    def start(self, random):
        gateway = self.gateway
        gateway.url = f"http://127.0.0.1:{self._reserve_port()}"
        self.callback(self._close_gateway)
        gateway.start()
        self.apply_next_policy()
        self._versions = {name: [random.choice([HANDSHAKE, STATELESS])] for name in SERVERS}
        self._remote_port = self._reserve_port()
        gateway.add_server(self._server("shared"), name="shared", shared=True)
        plain = self._server("forking").spec()
        args = ["-c", _FORK_FIRST, str(self._forked), plain["command"], *plain["args"]]
        gateway.add_server(name="forking", command="sh", args=args)
        gateway.add_server(self.start_remote(), name="remote")
        self.bystanders = [gateway.create_sandbox(*SERVERS, name=f"calm-{n}") for n in "abc"]
        self.noisy = gateway.create_sandbox(*SERVERS, name="noisy")
        self.payers = [gateway.create_sandbox(*SERVERS, name=f"pay-{n}", user="ann") for n in "ab"]

    def apply_next_policy(self):
        self.gateway.apply_policy(ALLOW_ALL + _BUDGETS + _RULES % (self.edition + 1), _PROFILES)
        self.edition += 1

    def start_remote(self):
        return self._server("remote", port=self._remote_port).serve_http()

    def children(self):
        """The gateway's processes now. They are remembered, since a kill makes them orphans."""
        found = []
        with suppress(psutil.NoSuchProcess):
            found = psutil.Process(self.gateway.process.pid).children(recursive=True)
        self._descendants |= {process.pid for process in found}
        return found

    def process_ids(self):
        """Every process that the gateway is known to have started, directly or not."""
        forked = map(int, self._forked.read_text().split())
        return {*self._descendants, *forked, *self.servers["shared"].starts()}

    def end_escaped_children(self):
        """Ends and counts the children of servers that a killed gateway had not yet spoken to.

        The reaper may not have heard of these, which is a documented limit.
        """
        greeted = {entry["pid"] for entry in self.servers["forking"].journal() if "raw" in entry}
        escaped = 0
        for line in self._forked.read_text().splitlines():
            server, child = map(int, line.split())
            with suppress(ProcessLookupError):
                if server not in greeted and is_running(child) and os.getpgid(child) == server:
                    os.kill(child, signal.SIGKILL)
                    escaped += 1
        return escaped

    def _server(self, name, **script):
        (folder := self.folder / name).mkdir(exist_ok=True)
        tools = tool("echo"), tool("erase"), tool("large", "large"), *map(tool, PAYING_TOOLS)
        server = KillableServer(folder, *tools, versions=self._versions[name], **script)
        self.servers[name] = self.enter_context(closing(server))
        return server

    def _reserve_port(self):
        """Held without listening, so that no other program gets the calls while ours is down."""
        holder = self.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        return holder.getsockname()[1]

    def _close_gateway(self):
        with suppress(AssertionError):  # A logged crash is for the checks to report.
            self.gateway.close()

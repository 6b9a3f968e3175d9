"""Starts what is measured (Cedargate, its peers and the echo server), and puts load on it."""

import json
import os
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from tests.harness.gateway import ALLOW_REGISTER, Gateway
from tests.harness.support import free_port, wait_for

HERE = Path(__file__).parent
SECONDS = float(os.environ.get("BENCH_SECONDS", "1"))
TURNS = int(os.environ.get("BENCH_TURNS", "11"))
PEERS = {"mcp-proxy": "mcp-proxy==0.13.*", "fastmcp": "fastmcp==4.2.*", "granian": "granian==3.0.*"}
ANY_RATE = {"max_requests_per_second": 10**6}  # One sandbox makes the calls of many.
_PEER_FOLDER = Path(os.environ.get("BENCH_PEERS", HERE.parents[1] / ".tools/peers"))
_UV = [sys.executable, "-m", "uv", "--quiet"]
_CALL = 'action == MCP::Action::"invokeTool"'
_FORBIDDEN_TEXT = 'context.args has text && context.args.text like "*forbidden*"'
OVER_BUDGET = "context.past.spent.sum + context.args.amount > 1000000000000"
MASK = """
@mask("secret, card, iban, us-ssn, hidden-text")
forbid (principal, action == MCP::Action::"receiveResult", resource);
"""


@dataclass(frozen=True)
class Row:
    """One figure. If it has a `limit`, `value` must be at least, or at most, that."""

    work: str
    figures: str
    value: float
    limit: float | None = None
    at_most: bool = False
    unit: str = "x"

    @property
    def holds(self):
        if self.limit is None:
            return True
        return self.value <= self.limit if self.at_most else self.value >= self.limit

    def __str__(self):
        result = f"{self.value:,.{2 if self.value < 20 else 0}f}{self.unit}"
        result += "" if self.holds else " MISSED"
        side = "most" if self.at_most else "least"
        target = "" if self.limit is None else f"at {side} {self.limit:g}{self.unit}"
        return f"| {self.work} | {self.figures} | {result} | {target} |"


@dataclass(frozen=True)
class Endpoint:
    url: str
    pid: int
    token: str | None = None
    flags: dict = field(default_factory=dict)  # For the load client.


def rates(work, ours, theirs, peer, limit=None):
    figures = f"{ours['calls_per_s']:,.0f}/s ({ours['cpu_us_per_call']:,.0f} µs CPU each); "
    figures += f"{peer} {theirs['calls_per_s']:,.0f}/s"
    return Row(
        f"{work}, against {peer}", figures, ours["calls_per_s"] / theirs["calls_per_s"], limit
    )


def costs(work, ours, theirs, limit):
    ours, theirs = ours["cpu_us_per_call"], theirs["cpu_us_per_call"]
    return Row(work, f"{ours:,.0f} and {theirs:,.0f} µs CPU each", ours / theirs, limit, True)


def policy(rules, forbidden=_FORBIDDEN_TEXT):
    """Rules of the sorts that grow with an organization. One reads the echo tool's argument."""
    kinds = (
        'permit (principal, {call}, resource == MCP::Tool::"filler{n:04d}") '
        "when {{ context.args has text }};",
        'forbid (principal in MCP::Team::"team-{n}", {call}, resource) '
        "when {{ resource.destructive }};",
        'forbid (principal, {call}, resource) when {{ resource.name == "filler{n:04d}" && '
        'context.args has text && context.args.text like "*secret-{n}*" }};',
        '@requireApproval("rule {n}") permit (principal, {call}, resource in MCP::Server::"s{n}");',
    )
    own = [
        ALLOW_REGISTER,
        f"permit (principal, {_CALL}, resource) when {{ resource.readOnly }};",
        f'forbid (principal, {_CALL}, resource == MCP::Tool::"echo") when {{ {forbidden} }};',
    ]
    more = (kinds[n % len(kinds)].format(n=n, call=_CALL) for n in range(rules - len(own)))
    return "\n".join([*own, *more])


def tracking(limit):
    """Two more rules: one tracks the echo tool's `amount`, and one forbids calls past the limit."""
    scope = '(principal, action == MCP::Action::"{}", resource == MCP::Tool::"echo")'
    return f"""
        @track("spent") @per("user") @within("24h") @value("amount") permit {scope.format("track")};
        forbid {scope.format("invokeTool")} when {{ {limit} }};
    """


def echo_command(tools=1):
    return [sys.executable, str(HERE / "echo_server.py"), "--tools", str(tools - 1)]


@contextmanager
def http_echo():
    port = free_port()
    with _listening([*echo_command(), "--port", str(port)], port):
        yield f"http://127.0.0.1:{port}/mcp"


@contextmanager
def running_gateway(rules=10, **settings):
    """As users get it: a new `serve` process with its default settings, on a real disk."""
    with new_gateway(**settings) as gateway:
        gateway.start(cold=True).apply_policy(policy(rules))
        yield gateway


@contextmanager
def new_gateway(**settings):
    with (
        tempfile.TemporaryDirectory(prefix="cedargate-bench-") as folder,
        closing(Gateway(Path(folder), **settings)) as gateway,
    ):
        yield gateway


def add_echo(gateway, server, **more):
    spec = (
        {"url": server} if isinstance(server, str) else {"command": server[0], "args": server[1:]}
    )
    return gateway.add_server(**spec, **more)


def endpoint_of(gateway, server_name, **flags):
    sandbox = gateway.create_sandbox(server_name)
    return Endpoint(sandbox.url, gateway.process.pid, sandbox.token, flags)


@contextmanager
def cedargate(server=None, rules=None, files=None, **flags):
    """A gateway to put load on, by default with ten rules and the stdio echo server."""
    with running_gateway(**ANY_RATE) as gateway:
        gateway.apply_policy(rules or policy(10), files)
        yield endpoint_of(gateway, add_echo(gateway, server or echo_command()), **flags)


@contextmanager
def cedargate_on_granian():
    folder = _PEER_FOLDER / "granian"
    if not (folder / "granian").exists():
        install = ["pip", "install", "-p", sys.executable, "--target", folder, PEERS["granian"]]
        subprocess.run([*_UV, *install], check=True)
    with new_gateway(**ANY_RATE) as gateway:
        gateway.command = (sys.executable, HERE / "on_granian.py")
        gateway.extra_environment = {"PYTHONPATH": str(folder)}
        gateway.start(cold=True).apply_policy(policy(10))
        yield endpoint_of(gateway, add_echo(gateway, echo_command()))


@contextmanager
def mcp_proxy(server):
    port = free_port()
    flags = ["--host", "127.0.0.1", "--port", str(port), "--log-level", "WARNING"]
    with _listening([_peer("mcp-proxy") / "mcp-proxy", *flags, "--", *server], port) as pid:
        yield Endpoint(f"http://127.0.0.1:{port}/mcp", pid)


@contextmanager
def fastmcp(server):
    port, target = free_port(), [server] if isinstance(server, str) else server
    command = [_peer("fastmcp") / "python", HERE / "fastmcp_proxy.py", str(port), *target]
    quiet = {"FASTMCP_CHECK_FOR_UPDATES": "off", "FASTMCP_TELEMETRY_MODE": "off"}
    with _listening(command, port, quiet) as pid:
        yield Endpoint(f"http://127.0.0.1:{port}/mcp", pid)


def load(endpoint, connections, method="tools/call", seconds=SECONDS):
    flags = {"url": endpoint.url, "pid": endpoint.pid, "method": method}
    flags |= {"connections": connections, "seconds": seconds, "warmup": 0.2} | endpoint.flags
    if endpoint.token:
        flags["header"] = f"Authorization: Bearer {endpoint.token}"
    command = [sys.executable, HERE / "load.py", *(f"--{k}={v}" for k, v in flags.items())]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    assert not report["errors"], report
    return report


def in_turns(endpoints, connections, method="tools/call", turns=TURNS):
    """For each endpoint, the median of each figure. Taking turns spreads the machine's drift."""
    turns = [[load(one, connections, method) for one in endpoints] for _ in range(turns)]
    keys = ("calls_per_s", "p50_ms", "cpu_us_per_call")
    return [
        {key: statistics.median(report[key] for report in reports) for key in keys}
        for reports in zip(*turns, strict=True)
    ]


def resident_mib(pid):
    return psutil.Process(pid).memory_info().rss / 2**20


def peak_mib(pid):
    """The most resident memory that it has had. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0]) / 1024


def _peer(name):
    """The bin folder of a peer's own virtual environment, which is made on first use."""
    folder = _PEER_FOLDER / name
    if not (folder / "bin" / name).exists():
        subprocess.run([*_UV, "venv", "--allow-existing", "-p", sys.executable, folder], check=True)
        packages = [PEERS[name], "uvloop", "httptools"]
        subprocess.run(
            [*_UV, "pip", "install", "--compile-bytecode", "-p", folder, *packages], check=True
        )
    return folder / "bin"


@contextmanager
def _listening(command, port, environment=None):
    def accepts():
        assert process.poll() is None, f"{command[0]} exited"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    hushed = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | (environment or {}), **hushed) as process:
        try:
            wait_for(accepts, f"{command[0]} to listen", 60)
            yield process.pid
        finally:
            process.kill()  # A stdio server behind it ends with its input.

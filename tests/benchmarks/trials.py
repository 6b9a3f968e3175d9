"""A gateway under caps on memory and time, with a bystander, on which one limit is tried."""

import json
import resource
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import psutil

from gateway.settings import MIB
from tests.benchmarks import rigs
from tests.harness.gateway import ALLOW_ALL
from tests.harness.support import unique

MEMORY_CAP = 1536 * MIB
TIME_CAP = 120
LONGEST_STALL_MS = 2000
SLOWEST_REFUSAL = 5
FAILURES = (AssertionError, httpx2.HTTPError, OSError)
TOOLS = ("take", "read", "pay", "send", "hold")
POLICY = f"""{ALLOW_ALL}
forbid (principal, action, resource == MCP::Tool::"take") when {{ context.args has never }};
forbid (principal, action, resource == MCP::Tool::"read") when {{ context.args == {{never: 0}} }};
@requireApproval("why") permit (principal, action, resource == MCP::Tool::"pay");
"""


class Trial:
    def __init__(self, gateway):
        self.gateway = gateway
        self.figures = []

    def file(self, text):
        path = self.gateway.home.path.with_name(unique("file"))
        path.write_text(text)
        return str(path)

    def spec(self, listed=None):
        """A tiny server that lists this JSON text, or else TOOLS."""
        tools = [{"name": name, "inputSchema": {"type": "object"}} for name in TOOLS]
        listing = self.file(f'{{"tools":{listed or json.dumps(tools)}}}')
        args = ["-I", "-S", str(rigs.HERE / "tiny_server.py"), listing]
        return {"name": unique("tiny"), "command": sys.executable, "args": args}

    def sandbox(self, listed=None):
        return self.gateway.create_sandbox(self.gateway.add_server(**self.spec(listed)))

    @contextmanager
    def timed(self, label):
        began = time.perf_counter()
        yield
        self.figures.append(f"{label} {time.perf_counter() - began:.2f} s")

    def works(self, client, name, arguments="{}", expected="ok"):
        with self.timed("works in"):
            reply = client.call_with_text(name, arguments)
        assert reply.text == expected, reply.raw[:300]

    def refuses(self, cause, attempt, *args, within=SLOWEST_REFUSAL, **options):
        """`attempt` gives a reply of /mcp or of the admin API, which must name the cause."""
        began = time.perf_counter()
        with self.timed("refused in"):
            reply = attempt(*args, **options)
        said = reply.content if isinstance(reply, httpx2.Response) else reply.raw
        assert cause.encode() in said, f"expected {cause}, got {said[:300]}"
        assert time.perf_counter() - began < within, self.figures[-1]


def row_of(work, attempt, *args, seconds=TIME_CAP):
    """Runs `attempt(trial, *args)` on a new gateway. A failure is a row that misses its target."""
    trial = None
    try:
        with rigs.running_gateway() as gateway, _capped(gateway, seconds):
            gateway.apply_policy(POLICY)
            trial = Trial(gateway)
            with bystander(gateway) as calls_since:
                attempt(trial, *args)
                stall = max(calls_since())
            trial.figures.append(f"peak {rigs.peak_mib(gateway.process.pid):.0f} MiB")
        figures = "; ".join(trial.figures)
    except FAILURES as failure:
        figures, stall = f"failed: {failure!r:.400}", float("inf")
    return rigs.Row(work, figures, stall * 1000, LONGEST_STALL_MS, True, " ms")


@contextmanager
def _capped(gateway, seconds):
    _, hard = resource.prlimit(gateway.process.pid, resource.RLIMIT_DATA)
    process = psutil.Process(gateway.process.pid)
    for one in (process, *process.children(recursive=True)):  # Its compiler is already running.
        resource.prlimit(one.pid, resource.RLIMIT_DATA, (MEMORY_CAP, hard))
    with ExitStack() as ending:
        timer = threading.Timer(seconds, gateway.process.kill)
        ending.callback(timer.cancel)
        timer.start()
        yield


@contextmanager
def bystander(gateway):
    """Gives a function that returns the seconds of each of its calls since it was last asked."""
    sandbox = gateway.create_sandbox(rigs.add_echo(gateway, rigs.echo_command()))
    command = [sys.executable, "-m", "tests.benchmarks.bystander", sandbox.url, sandbox.token]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    def calls_since():
        process.stdin.write(b"\n")
        said = process.stdout.readline()
        assert said, "the other sandbox was not served"
        return json.loads(said)

    with subprocess.Popen(command, cwd=Path(__file__).parents[2], bufsize=0, **pipes) as process:
        try:
            calls_since()  # Its first call starts its server.
            yield calls_since
        finally:
            process.kill()

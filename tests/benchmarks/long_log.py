"""Whether searches slow down, or commands take more memory, on a log that is ten times as long."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import psutil

from gateway.revisions.folder import write_starter
from tests.benchmarks import rigs
from tests.benchmarks.big_log import make_home
from tests.benchmarks.rigs import Row, peak_mib

SIZES = (100_000, 1_000_000)
SEARCHES = (
    {},
    {"sandbox": "box-7"},
    {"user": "user-7"},
    {"server": "s3"},
    {"tool": "read_0"},
    {"decision": "allow"},
    {"type": "policy_sync"},
    {"tool": "absent"},
    # These three are of values that are common, but never meet.
    {"sandbox": "box-7", "user": "user-8"},
    {"sandbox": "box-0", "server": "s5"},
    {"decision": "allow", "type": "tool_execution"},
    {"user": "user-7", "server": "s1", "decision": "allow"},
    {"server": "s3", "since": "5d", "until": "2d"},
)
STRICTER = """
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name like "search_*" };
forbid (principal, action == MCP::Action::"invokeTool", resource in MCP::Server::"s1")
when { context.args has limit && context.args.limit > 100 };
forbid (principal in MCP::Team::"t0", action == MCP::Action::"invokeTool", resource)
when { context.request_time.toTime() < duration("6h") };
"""
COMMANDS = (
    "audit export --format jsonl -o export.jsonl",
    "audit verify",
    "audit verify --file export.jsonl --key key.pem",
    f"audit export --format csv -o {os.devnull}",
    f"audit export --format ocsf -o {os.devnull}",
    "policy diff candidate --replay 8d",
)


def long_log():
    with ExitStack() as running:
        gateways = [running.enter_context(rigs.new_gateway()) for _ in SIZES]
        for gateway, size in zip(gateways, SIZES, strict=True):
            asyncio.run(make_home(gateway.home.path, size))
            gateway.start(cold=True)
            folder = gateway.home.path.parent
            (folder / "key.pem").write_text(gateway.api("GET", "/audit/key")["pem"])
            write_starter(folder / "candidate")
            (folder / "candidate/policies/stricter.cedar").write_text(STRICTER)
        yield from (_search(gateways, filters) for filters in SEARCHES)
        yield from (_memory(gateways, command) for command in COMMANDS)


def _search(gateways, filters):
    def milliseconds(gateway):
        began = time.perf_counter()
        gateway.admin.get("/audit/records", params=filters).raise_for_status()
        return (time.perf_counter() - began) * 1000

    turns = [list(map(milliseconds, gateways)) for _ in range(15)]
    short, long = map(statistics.median, zip(*turns, strict=True))
    flags = "".join(f" --{name} {value}" for name, value in filters.items())
    return Row(f"`audit log{flags}`", f"{short:.1f} and {long:.1f} ms", long / short, 1.5, True)


def _memory(gateways, command):
    short, long = (_run(gateway, command.split()) for gateway in gateways)
    figures = f"{short[0]:.0f} and {long[0]:.0f} MiB; {short[1]:.0f} and {long[1]:.0f} s"
    return Row(f"`{command}`", figures, long[0] / short[0], 1.2, True)


def _run(gateway, args):
    """The peak memory of the command, the gateway and its new children together, and the time."""
    gateway.stop()
    process = psutil.Process(gateway.start(cold=True).process.pid)
    earlier = set(process.children(recursive=True))  # They end when idle, at some point on the way.
    options = {"env": gateway.environment(), "cwd": gateway.home.path.parent}
    began, peak = time.monotonic(), 0
    command = [sys.executable, "-m", "gateway", *args]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as cli:
        while cli.poll() is None:  # Polled, since a child's ru_maxrss starts at its parent's size.
            with suppress(ValueError, OSError):  # One has just ended.
                working = [cli, process, *set(process.children(recursive=True)) - earlier]
                peak = max(peak, sum(peak_mib(one.pid) for one in working))
            time.sleep(0.05)
    assert cli.returncode == 0, args
    return peak, time.monotonic() - began

"""Peak memory of a gateway that replays a log: python -m tests.benchmarks.replay [COUNT...]"""

import asyncio
import re
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gateway.revisions.folder import write_starter
from tests.benchmarks.big_log import make_home
from tests.harness.gateway import Gateway

STRICTER = """
forbid (principal, action == MCP::Action::"invokeTool", resource)
when { resource.name like "search_*" };
forbid (principal, action == MCP::Action::"invokeTool", resource in MCP::Server::"s1")
when { context.args has limit && context.args.limit > 100 };
forbid (principal in MCP::Team::"t0", action == MCP::Action::"invokeTool", resource)
when { context.request_time.toTime() < duration("6h") };
"""


def peak_mib(process):
    """The most resident memory that it has had. Linux only."""
    return (
        int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024
    )


def measure(count):
    with tempfile.TemporaryDirectory() as name, closing(Gateway(Path(name))) as gateway:
        candidate = Path(name, "candidate")
        write_starter(candidate)
        (candidate / "policies/stricter.cedar").write_text(STRICTER)
        began = time.perf_counter()
        asyncio.run(make_home(gateway.home.path, count))
        made = time.perf_counter() - began
        idle, began = peak_mib(gateway.start().process), time.perf_counter()
        found = gateway.cli_json("policy", "diff", candidate, "--replay", "8d")["replay"]
        print(
            f"{count:,} records (made in {made:.0f} s): {found['calls']:,} calls, "
            f"{found['changed']:,} changed, {found['unknown']:,} unknown, "
            f"{time.perf_counter() - began:.1f} s, "
            f"peak {idle:.0f} MiB before and {peak_mib(gateway.process):.0f} MiB after",
            flush=True,
        )


if __name__ == "__main__":
    for count in map(int, sys.argv[1:] or (100_000, 1_000_000)):
        measure(count)

"""Search time and peak memory on a short and a long log: python -m tests.benchmarks.audit FOLDER

FOLDER keeps a home for each size, about 2 GB in all, and a second run uses them again.
Memory is read from /proc, so this needs Linux.
"""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from contextlib import closing, suppress
from pathlib import Path

from tests.benchmarks.big_log import make_home
from tests.harness.gateway import Gateway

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
    {"sandbox": "box-7", "user": "user-8"},
    {"sandbox": "box-0", "server": "s5"},
    {"decision": "allow", "type": "tool_execution"},
    {"user": "user-7", "server": "s1", "decision": "allow"},
    {"server": "s3", "since": "5d", "until": "2d"},
)


def searches(gateways):
    """The sizes take turns, so that other load on the machine falls on both."""
    for filters in SEARCHES:
        times, counts = [[] for _ in gateways], []
        for _ in range(15):
            counts.clear()
            for gateway, taken in zip(gateways, times, strict=True):
                started = time.perf_counter()
                response = gateway.admin.get("/audit/records", params=filters)
                taken.append((time.perf_counter() - started) * 1000)
                counts.append(len(response.json()["records"]))
        short, long = map(statistics.median, times)
        print(f"{filters}: {short:.1f} ms, {long:.1f} ms, x{long / short:.2f}, rows {counts}")


def peak_mib(pid):
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].partition("kB")[0]) / 1024


def memory(gateway, *args):
    # Polled, since the ru_maxrss of a child starts at the size of its parent.
    Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")
    command, started, peak = [sys.executable, "-m", "gateway", "audit", *args], time.monotonic(), 0
    with subprocess.Popen(command, env=gateway.environment(), stdout=subprocess.DEVNULL) as cli:
        while cli.poll() is None:
            with suppress(ValueError):  # It has just ended.
                peak = peak_mib(cli.pid)
            time.sleep(0.02)
    assert cli.returncode == 0
    print(
        f"{gateway.home.path.parent.name} {' '.join(args[:3])}: "
        f"{time.monotonic() - started:.0f} s, "
        f"gateway {peak_mib(gateway.process.pid):.0f} MiB, command {peak:.0f} MiB",
        flush=True,
    )


def main(folder):
    for size in SIZES:
        if not (home := folder / str(size) / "home").exists():
            asyncio.run(make_home(home, size))
    with (
        closing(Gateway(folder / str(SIZES[0]))) as short,
        closing(Gateway(folder / str(SIZES[1]))) as long,
    ):
        searches([short.start(cold=True), long.start(cold=True)])
        export, key = folder / "export.jsonl", folder / "key.pem"
        for gateway in (short, long):
            key.write_text(gateway.api("GET", "/audit/key")["pem"])
            memory(gateway, "export", "--format", "jsonl", "-o", str(export))
            memory(gateway, "verify")
            memory(gateway, "verify", "--file", str(export), "--key", str(key))
            export.unlink()
        for form in ("csv", "ocsf"):
            for gateway in (short, long):
                memory(gateway, "export", "--format", form, "-o", os.devnull)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

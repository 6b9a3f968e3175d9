"""How time and memory grow: with tools and rules, the size of a result, sandboxes, and time."""

import itertools
import os
import resource
import socket
import statistics
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

import cedarpy
import httpx2

from tests.benchmarks import rigs
from tests.benchmarks.rigs import Row, resident_mib
from tests.harness.scripted import ScriptedServer, tool

SOAK_SECONDS = float(os.environ.get("BENCH_SOAK_SECONDS", "300"))
_SAMPLED_TOOLS = 50


def timed(work, *args):
    began = time.perf_counter()
    work(*args)
    return time.perf_counter() - began


def first_list():
    with rigs.running_gateway() as gateway:
        client = gateway.create_sandbox(rigs.add_echo(gateway, rigs.echo_command(1000))).client()
        other = gateway.create_sandbox(rigs.add_echo(gateway, rigs.echo_command())).client()
        other.call("echo", {"text": "a"})
        times, waits = [], []
        with ThreadPoolExecutor() as pool:
            for turn in range(3):
                gateway.apply_policy(f"{rigs.policy(1000)} // {turn}")
                listing = pool.submit(timed, client.tools)
                while not listing.done():
                    waits.append(timed(other.call, "echo", {"text": "a"}))
                times.append(listing.result())
        assert len(client.tools()) == 1000
    ours, naive = statistics.median(times), _partial_evaluations(rigs.policy(1000), 1000)
    figures = f"{ours:.2f} s; a partial evaluation for each tool {naive:.1f} s"
    yield Row("first list after a revision, 1,000 tools and rules", figures, naive / ours, 10)
    figures = f"{len(waits)} calls; median {statistics.median(waits) * 1000:.0f} ms"
    yield Row("slowest other call meanwhile", figures, max(waits) * 1000, 100, True, " ms")


def _partial_evaluations(text, tools):
    """The time for all the tools, from a sample of them: each costs the same."""
    policies = cedarpy.PolicySet.from_str(text)

    def evaluate(name):
        attributes = {"name": name, "readOnly": True, "destructive": True}
        entities = [{"uid": {"type": "MCP::Tool", "id": name}, "attrs": attributes, "parents": []}]
        request = {"principal": 'MCP::Sandbox::"s"', "action": 'MCP::Action::"invokeTool"'}
        request["resource"] = f'MCP::Tool::"{name}"'
        assert cedarpy.is_authorized_partial(request, policies, entities).residuals

    sample = sum(timed(evaluate, f"filler{n:04d}") for n in range(_SAMPLED_TOOLS))
    return sample * tools / _SAMPLED_TOOLS


def large_results():
    def prepare(size):
        folder = running.enter_context(tempfile.TemporaryDirectory())
        gateway = running.enter_context(rigs.running_gateway())
        server = ScriptedServer(Path(folder), tool("large", "large", read_only=True))
        client = gateway.create_sandbox(gateway.add_server(server)).client()
        client.call("large", {"size": 1})
        Path(f"/proc/{gateway.process.pid}/clear_refs").write_text("5")  # Resets the peak.
        before = resident_mib(gateway.process.pid)
        return (
            lambda: timed(client.call, "large", {"size": size}) * 1000,
            lambda: rigs.peak_mib(gateway.process.pid) - before,
        )

    with ExitStack() as running:
        calls, memories = zip(prepare(10**6), prepare(10**7), strict=True)
        turns = [[call() for call in calls] for _ in range(30)]
        added = [memory() for memory in memories]
    times = map(statistics.median, zip(*turns, strict=True))
    yield _growth("a 10 MB result against 1 MB: time", *times, "ms")
    yield _growth("a 10 MB result against 1 MB: added memory", *added, "MiB")


def _growth(work, small, large, unit):
    """Ten times the work. A fifth more than that is allowed for noise."""
    return Row(work, f"{small:,.1f} and {large:,.1f} {unit}", large / small, 12, True)


def open_stream(sandbox):
    """A listed session with its standing stream, on a bare socket, so that 1,000 cost us little."""
    with closing(sandbox.client()) as client:
        client.tools()
        headers = client.headers({"Authorization": f"Bearer {sandbox.token}"})
    url = httpx2.URL(sandbox.url)
    stream = socket.create_connection((url.host, url.port), timeout=60)
    lines = ["GET /mcp HTTP/1.1", f"Host: {url.host}", *(f"{k}: {v}" for k, v in headers.items())]
    stream.sendall("\r\n".join([*lines, "", ""]).encode())
    assert stream.recv(4096).startswith(b"HTTP/1.1 200")
    return stream


def _await_news(streams):
    for stream in streams:
        while b"tools/list_changed" not in stream.recv(4096):
            pass


def sandboxes():
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)

    def measure(count):
        with rigs.running_gateway() as gateway, ExitStack() as opened:
            name, pid = rigs.add_echo(gateway, rigs.echo_command(20)), gateway.process.pid
            open_stream(gateway.create_sandbox(name)).close()
            idle, began = resident_mib(pid), time.perf_counter()
            streams = [
                opened.enter_context(open_stream(gateway.create_sandbox(name)))
                for _ in range(count)
            ]
            connected = time.perf_counter()
            gateway.api("PATCH", f"/servers/{name}", {"enabled": False})
            _await_news(streams)
            return idle, resident_mib(pid), connected - began, time.perf_counter() - connected

    few, many = measure(100), measure(1000)
    work = "1,000 sandboxes with open streams against 100"
    yield _growth(f"{work}: time to create and connect", few[2], many[2], "s")
    yield _growth(f"{work}: time to tell all of a change", few[3] * 1000, many[3] * 1000, "ms")
    yield _growth(f"{work}: added memory", few[1] - few[0], many[1] - many[0], "MiB")
    yield Row("memory, idle", "", many[0], 150, True, " MiB")
    yield Row("memory, 1,000 sandboxes", "", many[1], 300, True, " MiB")


def soak():
    with rigs.running_gateway() as gateway:
        name, done = rigs.add_echo(gateway, rigs.echo_command(20)), threading.Event()

        def come_and_go():
            visits = 0
            while not done.is_set():
                sandbox = gateway.create_sandbox(name)
                with open_stream(sandbox), closing(sandbox.client()) as client:
                    for text in itertools.islice(itertools.cycle(("a", "forbidden")), 20):
                        assert bool(client.call("echo", {"text": text}).denial) == (text != "a")
                    gateway.api("DELETE", f"/sandboxes/{sandbox.name}")
                visits += 1
            return visits

        with ThreadPoolExecutor() as pool:
            visitors, samples = [pool.submit(come_and_go) for _ in range(2)], []
            for _ in range(50):
                time.sleep(SOAK_SECONDS / 50)
                samples.append(resident_mib(gateway.process.pid))
            done.set()
            visits = sum(visitor.result() for visitor in visitors)
    early, late = statistics.median(samples[10:20]), statistics.median(samples[40:])
    figures = (
        f"{early:.0f} MiB in the second fifth, {late:.0f} MiB in the last; {visits:,} sandboxes"
    )
    yield Row(f"memory over a soak of {SOAK_SECONDS:.0f} s", figures, late / early, 1.05, True)

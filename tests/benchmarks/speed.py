"""Calls and lists a second, against the peers and under growing policies; and start-up times."""

import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.benchmarks import rigs
from tests.benchmarks.rigs import Row, costs, rates


def stdio():
    server = rigs.echo_command()
    with rigs.cedargate() as gate, rigs.mcp_proxy(server) as proxy, rigs.fastmcp(server) as fast:
        ours, of_proxy, of_fast = rigs.in_turns([gate, proxy, fast], 16)
        yield rates("calls, 16 connections, stdio", ours, of_proxy, "mcp-proxy", 2.6)
        yield rates("calls, 16 connections, stdio", ours, of_fast, "FastMCP", 3)
        ours, of_proxy, of_fast = rigs.in_turns([gate, proxy, fast], 1)
        yield _medians(ours, of_proxy, "mcp-proxy", 1)
        yield _medians(ours, of_fast, "FastMCP", 1)


def _medians(ours, theirs, peer, limit=None):
    ours, theirs = ours["p50_ms"], theirs["p50_ms"]
    figures = f"{ours:.2f} ms; {peer} {theirs:.2f} ms"
    return Row(f"median at 1 connection, against {peer}", figures, ours / theirs, limit, True)


def http():
    with (
        rigs.http_echo() as url,
        rigs.cedargate(url) as gate,
        rigs.cedargate() as local,
        rigs.mcp_proxy(rigs.echo_command()) as proxy,
        rigs.fastmcp(url) as fast,
    ):
        ours, of_local, of_proxy, of_fast = rigs.in_turns([gate, local, proxy, fast], 16)
    yield rates("calls, 16 connections, HTTP", ours, of_proxy, "mcp-proxy on stdio", 2.2)
    yield rates("calls, 16 connections, HTTP", ours, of_fast, "FastMCP", 2)
    yield costs("a call to an HTTP server, against one to a stdio server", ours, of_local, 1.35)


def granian():
    with rigs.cedargate() as gate, rigs.cedargate_on_granian() as other:
        yield rates("calls on uvicorn", *rigs.in_turns([gate, other], 16), "granian")
        yield _medians(*rigs.in_turns([gate, other], 1), "granian")


def lists():
    server = rigs.echo_command(tools=1000)
    with rigs.cedargate(server) as gate, rigs.mcp_proxy(server) as proxy:
        found = rigs.in_turns([gate, proxy], 16, "tools/list", turns=5)
        yield rates("lists of 1,000 tools", *found, "mcp-proxy", 15)


def rules():
    with ExitStack() as running:
        counts = (10, 1000, 10_000)
        gates = [running.enter_context(rigs.cedargate(rules=rigs.policy(n))) for n in counts]
        few, *more = rigs.in_turns(gates, 16)
        for count, figures in zip(counts[1:], more, strict=True):
            yield rates(f"calls under {count:,} rules", figures, few, "10 rules", 0.8)


def kinds():
    def sending(endpoint, prefix, more=0):
        return replace(endpoint, flags={"prefix": prefix, "more": more})

    url = "https://docs.acme.test/guide/"
    at_acme = 'context.url.scheme == "https" && context.url.domains.contains("acme.test")'
    with (
        _shop() as (path, in_shop),
        rigs.cedargate() as as_text,
        _reading("path", in_shop) as as_path,
        _reading("url", at_acme) as as_url,
    ):
        for kind, gate, prefix in (("path", as_path, path), ("URL", as_url, url)):
            found = rigs.in_turns([sending(gate, prefix), sending(as_text, prefix)], 16)
            yield costs(f"a rule on one {kind}, against a rule on its text", *found, 1.15)
        found = rigs.in_turns([sending(as_path, path, count - 1) for count in (1000, 100)], 1)
        yield costs("a call with 1,000 paths, against 100", *found, 12)


def all_rules():
    with _shop() as (path, in_shop):
        more, flags = rigs.tracking(rigs.OVER_BUDGET) + rigs.MASK, {"prefix": path, "amounts": 1000}
        with _reading("path", in_shop, more, **flags) as gate, rigs.cedargate(**flags) as plain:
            found = rigs.in_turns([gate, plain], 16)
    yield rates("calls under a path rule, a budget and a result rule", *found, "plain", 0.6)


@contextmanager
def _shop():
    """How the paths in a real folder start, and a condition that allows them."""
    with TemporaryDirectory() as top:
        shop = Path(top).resolve() / "shop"
        (shop / "src").mkdir(parents=True)
        allowed = f'context.path.within.contains("{shop}") && !(context.path.name like ".env*")'
        yield f"{shop}/src/", allowed


def _reading(kind, allowed, more_rules="", **flags):
    """The rule on the echo tool's argument reads it as this kind, and must let the call through."""
    rules = rigs.policy(10, f"!(context has {kind} && {allowed})") + more_rules
    files = {"entities/arguments.yaml": f"'*/echo': {{{kind}: [text, more]}}"}
    return rigs.cedargate(rules=rules, files=files, **flags)


def start_up():
    cedargate = Path(sys.executable).with_name("cedargate")
    commands = [
        [sys.executable, "-c", "import mcp"],
        [cedargate, "--help"],
        [cedargate, "mcp", "ls"],
    ]
    with rigs.running_gateway() as gateway:
        rigs.add_echo(gateway, rigs.echo_command())

        def seconds(command):
            began = time.perf_counter()
            subprocess.run(command, env=gateway.environment(), capture_output=True, check=True)
            return time.perf_counter() - began

        turns = [[seconds(command) for command in commands] for _ in range(7)]
    base, *ours = map(statistics.median, zip(*turns, strict=True))
    for name, taken, limit in zip(("--help", "mcp ls"), ours, (0.5, 1), strict=True):
        figures = f"{taken:.2f} s; the import {base:.2f} s"
        yield Row(f"`cedargate {name}`, against `import mcp`", figures, taken / base, limit, True)

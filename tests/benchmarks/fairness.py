"""Another sandbox's median call beside each noisy input, and what a repeated `mcp-find` costs.

Each input prepares a gateway, and gives the steps that threads then repeat. A step returns what
became of it. BENCH_FAIRNESS picks rows by a regex.
"""

import itertools
import json
import os
import re
import select
import statistics
import time
from collections import Counter
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from gateway.settings import MIB
from tests.benchmarks import rigs
from tests.benchmarks.bystander import PAUSE_SECONDS
from tests.benchmarks.limits import ANSWER, OK, filled
from tests.benchmarks.scale import timed
from tests.benchmarks.trials import FAILURES, POLICY, Trial, bystander
from tests.faults.traffic import repeating
from tests.harness import noise
from tests.harness.client import STATELESS
from tests.relay.support import call_message, unread

QUIET_SECONDS = 2
NOISY_SECONDS = 10
MOST_SLOWDOWN = 3


def outcome_of(reply):
    if reply.status != 200:
        return f"HTTP {reply.status}"
    assert not reply.result.get("isError"), reply.raw[:300]
    return "answered"


def large_pings(trial, keys):
    sandbox, params = trial.sandbox(), noise.many_keys(keys)
    clients = [sandbox.client() for _ in range(2)]
    return [lambda c=client: outcome_of(noise.ping_with(c, params)) for client in clients]


def large_calls(trial, keys):
    sandbox, arguments = trial.sandbox(), noise.many_keys(keys)
    clients = [sandbox.client() for _ in range(2)]
    return [lambda c=client: outcome_of(c.call_with_text("take", arguments)) for client in clients]


def searchers(trial, tools, sandboxes=1):
    trial.gateway.add_server(**trial.spec(json.dumps(noise.described_tools(tools))))
    return [trial.gateway.create_sandbox().client(STATELESS) for _ in range(sandboxes)]


def searches(trial, sandboxes=1):
    def step(client):
        count = 250 // sandboxes
        assert all(noise.calls_at_once(client, count, "mcp-find", {"query": "create issue"}))
        return "bursts answered"

    return [partial(step, client) for client in searchers(trial, 1000, sandboxes)]


def diffs(trial):
    gateway = trial.gateway
    gateway.add_server(**trial.spec(json.dumps(noise.described_tools(200))))
    token = gateway.api("POST", "/tokens", {"name": "auditor", "role": "auditor"})["token"]
    body = {"files": noise.policy_with_users(POLICY + rigs.policy(200), 2000)}

    def step():
        with noise.abandoned(gateway, token, "/policy/diff", body) as connection:
            if select.select([connection], [], [], 3)[0]:
                assert (said := connection.recv(4096)).startswith(b"HTTP/1.1 200"), said
                return "answered"
        return "abandoned"

    return [step] * 6


def patterns(trial):
    body = json.dumps({"files": noise.policy_of_patterns(4 * MIB)}).encode()

    def step():
        headers = {"Content-Type": "application/json"}
        reply = trial.gateway.admin.post("/policy/check", content=body, headers=headers)
        assert "CEDARGATE_MAX_PATTERN_CHARACTERS" in reply.text, reply.text[:300]
        return "refused"

    return [step]


def many_sandboxes(trial, count=171):
    names = [trial.gateway.add_server(**trial.spec()) for _ in range(3)]
    sandboxes = [trial.gateway.create_sandbox(*names) for _ in range(count)]

    def step():
        for sandbox in sandboxes:
            with closing(sandbox.client()) as client:
                assert {client.call(f"{name}__take").text for name in names} == {"ok"}
        return "rounds answered"

    return [step]


def reconfiguring(trial):
    gateway, numbers = trial.gateway, itertools.count()
    name = gateway.add_server(**trial.spec(), env={"N": "${config:n}"}, config_keys={"n": ""})
    client = gateway.create_sandbox().client()
    client.call("mcp-add", {"name": name})

    def step():
        reply = client.call("mcp-config-set", {"server": name, "config": {"n": next(numbers)}})
        if reply.result.get("isError"):
            assert "CEDARGATE_MAX_SANDBOX_PROCESSES" in reply.text, reply.text
            return "refused"
        with unread(client, call_message(client, "hold")):  # The call outlasts its connection.
            time.sleep(0.01)
        return "started"

    return [step]


def large_results(trial):
    sandbox = trial.sandbox()
    result = filled(ANSWER % f'{{{OK},"_meta":{{"a":[…0]}}}}', "[],", 2_900_000)
    client, arguments = sandbox.client(STATELESS), {"path": trial.file(result)}

    def step():
        assert all(noise.calls_at_once(client, 4, "send", arguments))
        return "bursts answered"

    return [step]


def long_lists(trial):
    sandbox = trial.sandbox(json.dumps(noise.described_tools(10_000)))
    sandbox.client().tools()  # The first list has a row of its own, among those on speed.

    def step(client):
        with unread(client, client.message("tools/list")) as connection:
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")
        return "answered"

    return [partial(step, sandbox.client()) for _ in range(8)]


def changing_lists(trial):
    tools = [{"name": "send", "inputSchema": {"type": "object"}}, *noise.described_tools(9999)]
    spec, numbers = trial.spec(json.dumps(tools)), itertools.count()
    client = trial.gateway.create_sandbox(trial.gateway.add_server(**spec)).client()
    changed = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n'
    arguments = {"path": trial.file(changed + ANSWER % f"{{{OK}}}")}

    def step():
        tools[-1]["description"] = f"Edition {next(numbers)}"
        Path(trial.file(json.dumps({"tools": tools}))).replace(spec["args"][-1])
        return outcome_of(client.call("send", arguments))

    return [step]


def scripts(trial):
    client = trial.sandbox().client()
    name = json.loads(client.call("code-mode", {"tools": ["take"]}).text)["name"]
    code = "await Promise.all(Array.from({length: 200}, () => tools.take()))"
    return [lambda: outcome_of(client.call(name, {"code": code}))]


INPUTS = {
    "two loops of `ping` with 760,000 keys": partial(large_pings, keys=760_000),
    "two loops of `tools/call` with 760,000 keys": partial(large_calls, keys=760_000),
    "two loops of `tools/call` with 249,000 keys": partial(large_calls, keys=249_000),
    "250 `mcp-find` at once, over 1,000 tools": searches,
    "six `policy diff`s that are abandoned, 200 tools and 2,000 users": diffs,
    "`policy check` with 4 MiB of patterns": patterns,
    "171 sandboxes that call three local servers": many_sandboxes,
    "`mcp-config-set` and a long call in turn": reconfiguring,
    "results with a million arrays in `_meta`": large_results,
    "eight loops of `tools/list`, 10,000 tools": long_lists,
    "a server that changes its list of 10,000 tools at every call": changing_lists,
    "scripts that make 200 calls at once": scripts,
}


def median_call(times):
    """A stall also counts for the calls that it kept from being sent, or it would weigh as one."""
    return statistics.median(
        took - missed * PAUSE_SECONDS
        for took in times
        for missed in range(int(took / PAUSE_SECONDS) + 1)
    )


def beside(work, prepare):
    outcomes = []
    try:
        with rigs.running_gateway() as gateway, ExitStack() as running:
            gateway.apply_policy(POLICY)
            steps = prepare(trial := Trial(gateway))
            calls_since = running.enter_context(bystander(gateway))
            time.sleep(QUIET_SECONDS)
            quiet = median_call(calls_since())
            with repeating([lambda step=step: outcomes.append(step()) for step in steps]):
                time.sleep(NOISY_SECONDS)
            times = calls_since()
            gateway.add_server(**trial.spec())  # An operator can still start a process.
    except FAILURES as failure:
        return rigs.Row(work, f"failed: {failure!r:.400}", float("inf"), MOST_SLOWDOWN, True)
    noisy = median_call(times)
    counts = ", ".join(f"{count} {what}" for what, count in Counter(outcomes).items())
    figures = f"{noisy * 1000:.1f} ms, quiet {quiet * 1000:.1f} ms; "
    figures += f"slowest of {len(times)}: {max(times) * 1000:.0f} ms; the input: {counts}"
    return rigs.Row(work, figures, noisy / quiet, MOST_SLOWDOWN, True)


def repeated_search():
    queries = ("create issue", "delete a branch", "invoices", "search user messages", "read")
    with rigs.running_gateway() as gateway:
        gateway.apply_policy(POLICY)
        trial = Trial(gateway)
        [client], other = searchers(trial, 5000), trial.sandbox().client(STATELESS)

        def find(query):
            assert client.call("mcp-find", {"query": query}).result["structuredContent"]["total"]

        first = timed(find, "file")
        again = statistics.median(timed(find, query) for query in queries * 4)
        plain = statistics.median(timed(other.call, "take") for _ in range(50))
    figures = f"{again * 1000:.1f} ms; a plain call {plain * 1000:.1f} ms; the first {first:.2f} s"
    work = "a repeated `mcp-find` over 5,000 tools, against a plain call"
    return rigs.Row(work, figures, again / plain, 8, True)


def fairness():
    wanted = re.compile(os.environ.get("BENCH_FAIRNESS", ""))
    for work, prepare in INPUTS.items():
        if wanted.search(work):
            yield beside(work, prepare)
    if wanted.search("a repeated `mcp-find`"):
        yield repeated_search()

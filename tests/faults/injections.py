"""The faults. Each shows that it took effect, ends, and gives the servers whose calls may fail."""

import json
import resource
import sqlite3
import time
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from random import Random

import psutil

from gateway import clock
from tests.benchmarks import fairness
from tests.benchmarks.trials import Trial
from tests.faults.rig import MAX_PROCESSES, SERVERS
from tests.faults.traffic import repeating
from tests.harness.client import ERAS, STATELESS
from tests.harness.support import wait_for
from tests.relay.support import unread

_BATCH_ERA = "2025-03-26"
_NOISE_SECONDS = 60
_UNWRITABLE = "the audit log cannot be written"


def kill_gateway(rig, traffic, random):
    def kill_and_start():
        rig.children()
        rig.gateway.kill()
        rig.gateway.start()

    kill_and_start()
    if random.random() < 0.5:  # Again, while it is starting its servers.
        wait_for(rig.children, "the gateway to start a process")
        time.sleep(random.uniform(0, 0.03))
        kill_and_start()
    return SERVERS


def kill_servers(rig, traffic, random):
    victims = random.sample(SERVERS, random.randint(1, len(SERVERS)))
    for name in victims:
        server = rig.servers[name]
        if server.url:
            server.close()
            rig.start_remote()
            continue
        started = server.starts()
        running = [process for process in rig.children() if process.pid in started]
        assert running, f"{name} has no process to kill"
        for process in running:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    return victims


def fill_database(rig, traffic, random):
    pid, database, began = rig.gateway.process.pid, rig.gateway.home.database, time.monotonic()
    before = resource.prlimit(pid, resource.RLIMIT_FSIZE)
    # Just past the end of the write-ahead log, so that a commit is cut off at an arbitrary byte.
    limit = database.with_name(f"{database.name}-wal").stat().st_size + random.randrange(1 << 16)

    def is_full():
        nonlocal limit
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (limit, before[1]))
        if time.monotonic() - began > 0.3:  # SQLite may be reusing the file from its start.
            limit = max(limit // 2, 1 << 16)
        return traffic.failed_with(_UNWRITABLE, began)

    try:
        wait_for(is_full, "a call to be refused for the full database")
        _hold(random)
    finally:
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)
    return SERVERS


def lock_database(rig, traffic, random):
    path, began = rig.gateway.home.database, time.monotonic()
    with closing(sqlite3.connect(path, timeout=20, isolation_level=None)) as database:
        database.execute("BEGIN IMMEDIATE")
        wait_for(lambda: traffic.failed_with(_UNWRITABLE, began), "a call to meet the lock")
        _hold(random)
    return SERVERS


def reload_policy(rig, traffic, random):
    for _ in range(random.randint(1, 3)):
        rig.apply_next_policy()
    return ()


def stall_readers(rig, traffic, random):
    sandbox = rig.noisy
    clients = [sandbox.client(era) for era in ERAS]

    def is_refused():
        call = traffic.send(clients[0], *traffic.prepare(sandbox, clients[0], "shared"))
        return "CEDARGATE_MAX_UNREAD_BYTES" in call.reply

    with ExitStack() as stalled:
        for client in clients:
            server = random.choice(SERVERS)
            # A body that never ends must never become a call.
            _, unfinished = traffic.prepare(sandbox, client, server, is_allowed=False)
            stalled.enter_context(unread(client, unfinished, withheld=1))
            _, large = traffic.prepare(sandbox, client, server, "large", size=6_000_000)
            stalled.enter_context(unread(client, large))
        wait_for(is_refused, "the sandbox that does not read to be refused")
        _hold(random)
    wait_for(lambda: not is_refused(), "the stall to end")
    return ()


def flood(rig, traffic, random):
    sandbox, began = rig.noisy, time.monotonic()

    def one(client, random):
        traffic.send(client, *traffic.draw(sandbox, client, random.choice(SERVERS), random))

    def batch(client, random):
        servers = random.choices(SERVERS, k=50)
        traffic.send_batch(client, [traffic.draw(sandbox, client, s, random) for s in servers])

    senders = [(one, STATELESS), (batch, _BATCH_ERA)] * 2
    steps = [partial(send, sandbox.client(era), Random(random.random())) for send, era in senders]
    with repeating(steps):
        wait_for(lambda: traffic.failed_with("CEDARGATE_MAX_", began), "the flood to meet a limit")
        _hold(random)
    client = sandbox.gateway.client(sandbox.token, STATELESS)
    wait_for(lambda: client.request("server/discover").status == 200, "the flood's limit to lift")
    return ()


def large_json(rig, traffic, random):
    began, inputs = clock.timestamp(), (fairness.large_pings, fairness.large_calls)

    def prepare(trial):
        too_large, large = random.sample(inputs, 2)
        return [too_large(trial, 760_000)[0], *large(trial, 249_000)]

    def was_slowed():
        found = rig.gateway.api("GET", "/audit/records", type="request_refusal", since=began)
        return "CEDARGATE_LOOP_SHARE" in json.dumps(found)

    with _noise(rig, random, prepare, "HTTP 413", "answered"):
        wait_for(was_slowed, "the record of a sandbox that was slowed")
    return ()


def searches(rig, traffic, random):
    # Spread over sandboxes, since the limit on calls in flight is lowered.
    with _noise(rig, random, partial(fairness.searches, sandboxes=10), "bursts answered"):
        return ()


def abandoned_diffs(rig, traffic, random):
    def analyses():
        found = []
        for process in rig.children():
            with suppress(psutil.NoSuchProcess):
                found += [process] if process.nice() > psutil.Process().nice() else []
        return found

    with _noise(rig, random, fairness.diffs, "abandoned"):
        wait_for(analyses, "a diff to run", _NOISE_SECONDS)
    wait_for(lambda: not analyses(), "the diffs to stop", 5)
    return ()


def large_patterns(rig, traffic, random):
    with _noise(rig, random, fairness.patterns, "refused"):
        return ()


def many_sandboxes(rig, traffic, random):
    prepare = partial(fairness.many_sandboxes, count=MAX_PROCESSES // 3 + 1)
    with _noise(rig, random, prepare, "rounds answered"):
        return ()


def take_processes(rig, traffic, random):
    with _noise(rig, random, fairness.reconfiguring, "refused"):
        rig.gateway.add_server(**Trial(rig.gateway).spec())  # An operator can still start one.
    return ()


@contextmanager
def _noise(rig, random, prepare, *expected):
    """Repeats one of the benchmark's inputs. The block begins once it has had these outcomes."""
    gateway, outcomes = rig.gateway, set()
    before = _sandbox_names(gateway)
    steps = prepare(Trial(gateway))
    with repeating([lambda step=step: outcomes.add(step()) for step in steps]):
        wait_for(lambda: outcomes >= set(expected), f"the outcomes {expected}", _NOISE_SECONDS)
        yield
        _hold(random)
    rig.children()
    for name in _sandbox_names(gateway) - before:  # This ends the calls that they left open.
        gateway.api("DELETE", f"/sandboxes/{name}")


def _sandbox_names(gateway):
    return {one["name"] for one in gateway.api("GET", "/sandboxes")["sandboxes"]}


def _hold(random):
    time.sleep(random.uniform(0.05, 0.25))


FAULTS = {
    fault.__name__: fault
    for fault in (
        *(kill_gateway, kill_servers, fill_database, lock_database),
        *(reload_policy, stall_readers, flood),
        *(large_json, searches, abandoned_diffs, large_patterns, many_sandboxes, take_processes),
    )
}

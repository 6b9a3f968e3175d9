"""Makes a home with a long, properly chained log: python -m tests.benchmarks.big_log HOME COUNT

A week of calls by 200 sandboxes on 300 tools under the starter policy, each really decided, with
an outcome for each that was allowed. The servers and sandboxes exist only in the records.
"""

import asyncio
import itertools
import random
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path

from gateway import clock
from gateway.audit import records
from gateway.policy import vocabulary
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.services import Services
from gateway.settings import Settings

_BATCH = 10_000
_VERBS = ("read", "list", "search", "get", "write", "delete")


async def make_home(home, count, seed=1):
    """Adds `count` records, and a checkpoint after each batch of them."""
    services = Services(Settings(home=Path(home)))
    async with services.running():
        entries = itertools.islice(_entries(services.revisions.policy, count, seed), count)

        def write(batch, connection):
            head = services.chain.head(connection, lock=True)
            services.chain.append(connection, head, batch)
            services.chain.checkpoint(connection, head)

        while batch := list(itertools.islice(entries, _BATCH)):
            await services.database.write(partial(write, batch))


def _entries(policy, count, seed):
    chance = random.Random(seed)
    sandboxes = [
        vocabulary.sandbox(f"box-{n}", agent="claude", user=f"user-{n % 40}", teams=[f"t{n % 5}"])
        for n in range(200)
    ]
    servers = [
        vocabulary.server(f"s{n}", "remote-dcr", f"https://s{n}.example/mcp") for n in range(10)
    ]
    tools = [_tool(server, n) for server in servers for n in range(30)]
    start, step, made = clock.now() - timedelta(days=7), timedelta(days=7) / count, 0
    while True:
        # Each sandbox mostly uses the same few tools.
        number = chance.randrange(len(sandboxes))
        sandbox = sandboxes[number]
        tool = tools[(number * 7 + int(chance.expovariate(0.3))) % len(tools)]
        decision = decide(policy, Request(sandbox, "invokeTool", tool))
        place = {"server": tool.server.uid.id, "tool": tool.uid.id}
        who = {
            "timestamp": clock.timestamp(start + step * made),
            "sandbox_id": f"{number:032x}",
            "sandbox": sandbox.uid.id,
            "profile": "default",
            "username": f"user-{number % 40}",
            "agent": "claude",
            "resource_id": ":".join(place.values()),
        }
        details = place | {
            "argument_keys": chance.choice([["path"], ["limit", "query"], ["content", "path"]]),
            "arguments_digest": chance.randbytes(32).hex(),
            "action": "invokeTool",
            "principal": sandbox.to_record(),
            "resource": tool.to_record(),
        }
        entry = records.evaluation("tool_invocation", decision, details, who)
        yield entry
        made += 1
        if decision.outcome is Outcome.ALLOW:
            ended = {"status": "ok", "size_bytes": chance.randrange(9000), "duration_ms": 12.5}
            who |= {"parent_event_id": entry["audit_event_id"]}
            yield records.record("EXECUTION", "tool_execution", ended | place, who)
            made += 1


def _tool(server, number):
    verb = _VERBS[number % len(_VERBS)]
    hints = {"readOnlyHint": verb not in ("write", "delete")}
    definition = {"name": f"{verb}_{number}", "annotations": hints}
    return vocabulary.tool(server, definition, reviewed=number != 29)


if __name__ == "__main__":
    asyncio.run(make_home(sys.argv[1], int(sys.argv[2])))

"""Writes chosen records into a real chain."""

import asyncio

from gateway.audit import records


def call(decision="ALLOW", server="s", tool="t", action_type="tool_invocation", **fields):
    fields = {"sandbox": "box", "username": "ann", "resource_id": f"{server}:{tool}"} | fields
    fields["decision"] = records.DECISION_PREFIX + decision
    return records.record("EVALUATION", action_type, {"server": server, "tool": tool}, fields)


def append(store, entries):
    def write(connection):
        store.chain.append(connection, store.chain.head(connection, lock=True), entries)

    asyncio.run(store.database.write(write))

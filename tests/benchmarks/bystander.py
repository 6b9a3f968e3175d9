"""Calls `echo` as another sandbox, in a process of its own, so that only the gateway delays it.

For each line on its input it prints the slowest call since the last one, in seconds.
"""

import select
import sys
import time

from tests.harness.client import McpClient

client, slowest = McpClient(*sys.argv[1:]).open(), 0.0
while True:
    is_asked = select.select([sys.stdin], [], [], 0.01)[0]
    began = time.perf_counter()
    assert client.call("echo", {"text": "a"}).text == "a"
    slowest = max(slowest, time.perf_counter() - began)
    if is_asked:
        if not sys.stdin.readline():
            break
        print(slowest, flush=True)
        slowest = 0.0

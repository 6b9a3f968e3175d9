"""Calls `echo` as another sandbox, in a process of its own, so that only the gateway delays it.

For each line on its input it prints, as JSON, the seconds of each call since the last line. It
ends at the first call that fails.
"""

import json
import select
import sys
import time

from tests.harness.client import McpClient

PAUSE_SECONDS = 0.01


def main():
    client, times = McpClient(*sys.argv[1:]).open(), []
    while True:
        is_asked = select.select([sys.stdin], [], [], PAUSE_SECONDS)[0]
        began = time.perf_counter()
        assert client.call("echo", {"text": "a"}).text == "a"
        times.append(time.perf_counter() - began)
        if is_asked:
            if not sys.stdin.readline():
                break
            print(json.dumps(times), flush=True)
            times = []


if __name__ == "__main__":
    main()

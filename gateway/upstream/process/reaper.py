"""A tiny program that kills the servers' process groups if the gateway dies without doing so.

It reads "+PGID" and "-PGID" lines. Its input ends when the gateway does, even by `kill -9`.
It is run as a script, and imports nothing of the gateway.
"""

import os
import signal
import sys
from contextlib import suppress


def main() -> None:
    groups: set[int] = set()
    for line in sys.stdin:
        (groups.add if line[0] == "+" else groups.discard)(int(line[1:]))
    for group in groups:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


if __name__ == "__main__":
    main()

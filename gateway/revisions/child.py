"""The child process: files come in on stdin, and the compiled revision goes out on stdout."""

import resource
import sys

from gateway.policy.revision import compile_revision
from gateway.protocol import decode, encode

# A chain of `||` comes from Cedar as deep as it is long. A crash here costs only this process.
_RECURSION_LIMIT = 10_000


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_RECURSION_LIMIT)
    job = decode(sys.stdin.buffer.read())
    sys.stdout.buffer.write(encode(compile_revision(job["files"])))


if __name__ == "__main__":
    main()

"""The child process: files come in on stdin, and go out compiled or formatted."""

import resource
import sys

from gateway.policy.checks import check_revision
from gateway.policy.checks.formatting import Formatted, format_files
from gateway.policy.compile.revision import Compiled, compile_revision
from gateway.protocol import Json, decode, encode

# A chain of `||` comes from Cedar as deep as it is long. A crash here costs only this process.
_RECURSION_LIMIT = 10_000


def main() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sys.setrecursionlimit(_RECURSION_LIMIT)
    job = decode(sys.stdin.buffer.read())
    sys.stdout.buffer.write(encode(_run(job)))


def _run(job: Json) -> Compiled | Formatted:
    if job.get("format"):
        return format_files(job["files"])
    if job["check"]:
        return check_revision(job["files"], job["known"])
    return compile_revision(job["files"])


if __name__ == "__main__":
    main()

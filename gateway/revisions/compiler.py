"""Compiles a revision in a child process, since Cedar's parser can crash the one it runs in."""

import subprocess
import sys
from collections.abc import Mapping
from itertools import islice

import msgspec

from gateway.errors import InvalidInput
from gateway.policy.checks.formatting import Formatted
from gateway.policy.compile import source
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.revision import Compiled, files_in_role
from gateway.protocol import Json, encode
from gateway.settings import Settings
from gateway.text import count_of

_TIMEOUT_SECONDS = 120


class RevisionRejected(InvalidInput):
    def __init__(self, findings: list[Finding]) -> None:
        errors = [finding for finding in findings if finding.severity == "error"]
        more = f" (and {count_of(len(errors) - 1, 'more error')})" if len(errors) > 1 else ""
        super().__init__(
            f"the policy was refused: {errors[0]}{more}", findings=msgspec.to_builtins(findings)
        )


def check_limits(files: Mapping[str, str], settings: Settings) -> None:
    if sum(len(text.encode()) for text in files.values()) > settings.max_revision_bytes:
        raise settings.exceeded("max_revision_bytes", "the revision has too many bytes")
    texts = files_in_role(files, "rules").values()
    rules = (rule for text in texts for rule in source.statements(text))
    if any(islice(rules, settings.max_revision_rules, None)):  # Counting millions would be slow.
        raise settings.exceeded("max_revision_rules", "the revision has too many rules")


def compile_in_child(
    files: Mapping[str, str], *, check: bool = False, known: Mapping[str, list[Json]] | None = None
) -> Compiled:
    """Blocks until the child is done. What is wrong comes back as findings.

    Without `check` it only parses, so a stored revision still loads under a stricter release.
    `known` gives the tool definitions of each registered server.
    """
    try:
        answer = _run_child({"files": files, "check": check, "known": known})
    except _ChildFailed as failure:
        return Compiled(findings=[_blame(files_in_role(files, "rules"), str(failure))])
    return msgspec.json.decode(answer, type=Compiled)


def format_in_child(files: Mapping[str, str]) -> Formatted:
    """Lay out Cedar files. If the child crashes, none of them comes back."""
    try:
        answer = _run_child({"files": files, "format": True})
    except _ChildFailed as failure:
        return Formatted(findings=[_blame(files, str(failure))])
    return msgspec.json.decode(answer, type=Formatted)


class _ChildFailed(Exception):
    pass


def _run_child(job: Json) -> bytes:
    try:
        child = subprocess.run(
            [sys.executable, "-P", "-m", "gateway.revisions.child"],
            input=encode(job),
            capture_output=True,
            timeout=_TIMEOUT_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise _ChildFailed(f"Cedar did not finish within {_TIMEOUT_SECONDS} s") from None
    if child.returncode < 0:
        raise _ChildFailed("Cedar's parser crashed")
    if child.returncode:
        last_words = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise _ChildFailed(f"compiling failed ({last_words[:200]})")
    return child.stdout


def _blame(rule_files: Mapping[str, str], problem: str) -> Finding:
    rules = [
        (len(statement.text), path, statement.line)
        for path, text in rule_files.items()
        for statement in source.statements(text)
    ]
    _, path, line = max(rules, default=(0, "policies", 0))
    advice = "the longest rule starts here; split it, or use a set with `contains`"
    return Finding(path, line, f"{problem}; {advice}")

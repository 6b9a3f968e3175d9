"""Sends a revision's files to a child process. child.py has what is done with them there."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import fields

from gateway.children.child import Crashed
from gateway.children.pool import ChildPool
from gateway.errors import GatewayError
from gateway.policy.checks.formatting import Formatted
from gateway.policy.compile.findings import Finding
from gateway.policy.compile.revision import Compiled, files_in_role
from gateway.revisions import child
from gateway.revisions.child import KnownTools, RevisionLimits
from gateway.revisions.child import RevisionRejected as RevisionRejected
from gateway.settings import Settings


def limits_of(settings: Settings) -> RevisionLimits:
    return RevisionLimits(*(getattr(settings, one.name) for one in fields(RevisionLimits)))


def check_limits(files: Mapping[str, str], settings: Settings) -> None:
    limits_of(settings).check(files)


def compile_in_child(
    files: Mapping[str, str],
    *,
    check: bool = False,
    known: KnownTools | None = None,
    pool: ChildPool | None = None,
) -> Compiled:
    """Blocks until the child is done. What is wrong comes back as findings.

    Without `check` it only parses, so a stored revision still loads under a stricter release.
    `known` gives the tool definitions of each registered server.
    """
    try:
        pool = pool or _default_pool()
        return pool.run_blocking(child.compile_files, dict(files), check=check, known=known)
    except GatewayError as failure:
        return Compiled(findings=_findings(failure, files_in_role(files, "rules")))


def format_in_child(files: Mapping[str, str]) -> Formatted:
    """Lay out Cedar files. If the child crashes, none of them comes back."""
    try:
        return _default_pool().run_blocking(child.format_rules, dict(files))
    except GatewayError as failure:
        return Formatted(findings=_findings(failure, files))


@asynccontextmanager
async def rejecting_crashes(pool: ChildPool, files: Mapping[str, str]) -> AsyncIterator[None]:
    """For a block whose child parses these files. Its crash is an error in them."""
    try:
        yield
    except Crashed:
        finding = await pool.run(child.crash_finding, files_in_role(files, "rules"))
        raise RevisionRejected([finding]) from None


def _default_pool() -> ChildPool:
    return ChildPool.for_compiling(Settings(), is_capped=False)


def _findings(failure: GatewayError, rule_files: Mapping[str, str]) -> list[Finding]:
    if isinstance(failure, RevisionRejected):
        return failure.findings
    if isinstance(failure, Crashed):
        return [child.crash_finding(rule_files)]
    return [Finding("policies", 0, failure.message)]

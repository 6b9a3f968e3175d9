"""What a child process does with a revision's files. Cedar's parser can crash the one it runs in.

Every gateway's start waits for this module's imports, so it keeps to the policy engine.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice

import msgspec

from gateway.errors import InvalidInput, LimitExceeded
from gateway.policy.checks import check_revision
from gateway.policy.checks.formatting import Formatted, format_files
from gateway.policy.compile import source
from gateway.policy.compile.findings import Finding, grouped
from gateway.policy.compile.revision import Compiled, compile_revision, files_in_role
from gateway.policy.engine.policy import Policy
from gateway.policy.testing.runner import run_cases
from gateway.policy.vocabulary import TRACK
from gateway.protocol import Json, encode
from gateway.revisions import folder
from gateway.text import count_of

KnownTools = Mapping[str, list[Json]]  # The tool definitions of each registered server.

_SPLIT_IT = "the longest rule starts here; split it, or use a set with `contains`"


class RevisionRejected(InvalidInput):
    """A revision has errors. `details["findings"]` lists them."""

    def __init__(self, findings: list[Finding]) -> None:
        errors = [finding for finding in findings if finding.severity == "error"]
        more = f" (and {count_of(len(errors) - 1, 'more error')})" if len(errors) > 1 else ""
        super().__init__(
            f"the policy was refused: {errors[0]}{more}", findings=msgspec.to_builtins(findings)
        )

    @property
    def findings(self) -> list[Finding]:
        return msgspec.convert(self.details["findings"], list[Finding])


@dataclass(frozen=True)
class RevisionLimits:
    """The settings that bound a new revision. A stored one is loaded whatever they say."""

    max_revision_bytes: int
    max_revision_rules: int
    max_pattern_characters: int
    max_trackers: int

    def check(self, files: Mapping[str, str]) -> None:
        if sum(len(text.encode()) for text in files.values()) > self.max_revision_bytes:
            raise self._exceeded("max_revision_bytes", "the revision has too many bytes")
        texts = files_in_role(files, "rules").values()
        if sum(map(source.pattern_characters, texts)) > self.max_pattern_characters:
            problem = "the revision's `like` patterns have too many characters"
            raise self._exceeded("max_pattern_characters", problem)
        rules = (rule for text in texts for rule in source.statements(text))
        if any(islice(rules, self.max_revision_rules, None)):  # Counting millions would be slow.
            raise self._exceeded("max_revision_rules", "the revision has too many rules")
        tracking = (text for text in texts if f'"{TRACK}"' in text)
        trackers = {_tracker_named(rule) for text in tracking for rule in source.statements(text)}
        if len(trackers - {None}) > self.max_trackers:
            raise self._exceeded("max_trackers", "the revision has too many trackers")

    def _exceeded(self, setting: str, what: str) -> LimitExceeded:
        return LimitExceeded(what, setting, getattr(self, setting))


@dataclass(frozen=True)
class Submission:
    """Files as an operator sent them, and what they are checked against."""

    files: Mapping[str, str]
    limits: RevisionLimits
    known: KnownTools | None
    run_tests: bool = False


@dataclass(frozen=True)
class Checked:
    """A revision that passed the checks, with its normalized files and its warnings."""

    policy: Policy
    files: dict[str, str]
    warnings: list[Finding]


def check(submission: Submission) -> Checked:
    """Raises RevisionRejected with the findings."""
    files = folder.normalized(submission.files)
    revision = folder.revision_id(files)
    if not files_in_role(files, "rules"):
        raise InvalidInput("there is no .cedar file in policies/; `cedargate init` writes one")
    submission.limits.check(files)
    compiled = compile_files(files, check=True, known=submission.known)
    if compiled.errors:
        raise RevisionRejected(compiled.findings)
    policy = Policy(revision, compiled)
    run = run_cases(policy, files if submission.run_tests else {})
    if run.findings:
        raise RevisionRejected([*run.findings, *compiled.findings])
    policy.prepare()  # Within the memory cap, before the gateway does the same.
    return Checked(policy, files, compiled.findings + grouped(run.warnings))


def revision_id(files: Mapping[str, str]) -> str:
    return folder.revision_id(folder.normalized(files))


def findings_json(submission: Submission) -> bytes:
    try:
        return encode({"findings": check(submission).warnings})
    except RevisionRejected as rejection:
        return encode(rejection.details)


def compile_files(
    files: Mapping[str, str], *, check: bool = False, known: KnownTools | None = None
) -> Compiled:
    try:
        with _failures_as_findings(files_in_role(files, "rules")):
            return check_revision(files, known) if check else compile_revision(files)
    except RevisionRejected as rejection:
        return Compiled(findings=rejection.findings)


def format_rules(files: Mapping[str, str]) -> Formatted:
    with _failures_as_findings(files):
        return format_files(files)


def crash_finding(
    rule_files: Mapping[str, str], problem: str = "Cedar's parser crashed"
) -> Finding:
    """It crashes when it runs out of stack, so the longest rule is the likely cause."""
    rules = [
        (len(statement.text), path, statement.line)
        for path, text in rule_files.items()
        for statement in source.statements(text)
    ]
    _, path, line = max(rules, default=(0, "policies", 0))
    return Finding(path, line, f"{problem}; {_SPLIT_IT}")


@contextmanager
def _failures_as_findings(rule_files: Mapping[str, str]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except RecursionError:
        raise RevisionRejected([crash_finding(rule_files, "a rule nests too deeply")]) from None
    except BaseException as error:  # Rust's panics are no Exception.
        cause = f"{type(error).__name__}: {error}"[:200]
        raise RevisionRejected([Finding("policies", 0, f"compiling failed ({cause})")]) from None


def _tracker_named(rule: source.Statement) -> str | None:
    tokens = " ".join(token for _, token in rule.tokens()) if TRACK in rule.text else ""
    named = re.search(r'@ track \( "(.*?)"', tokens)
    return named[1].strip() if named and f'Action :: "{TRACK}"' in tokens else None

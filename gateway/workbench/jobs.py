"""The workbench's long work, as functions that run in a child process."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import lru_cache

from gateway import clock
from gateway.audit.queries import Filters
from gateway.children.child import Progress
from gateway.errors import NotFound, Unavailable, did_you_mean
from gateway.policy.compile.findings import Finding
from gateway.policy.engine.policy import Policy
from gateway.policy.vocabulary import is_in_label
from gateway.protocol import encode
from gateway.registry.catalog import Item
from gateway.revisions import child
from gateway.revisions.child import Submission
from gateway.revisions.history import stored_files
from gateway.store.database import Database
from gateway.workbench.diff import Comparison, Diff
from gateway.workbench.evaluator import RecordEvaluator
from gateway.workbench.inventory import Inventory
from gateway.workbench.matrix import Grid, Matrix, as_csv
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.replay import Replay, Replayed, Rerun

MatrixJob = Callable[[str, int | None], tuple[Matrix, int]]  # `matrix`, given what it is of.


@dataclass(frozen=True)
class InForce:
    """The revision in force, and the servers and sandboxes that it applies to."""

    policy: Policy
    files: Mapping[str, str]
    inventory: Inventory
    is_starter: bool = False  # No policy was ever applied.


@dataclass(frozen=True)
class Preview:
    """What the console's editor shows before files are applied."""

    findings: list[Finding]
    diff: Diff
    replayed: Replayed | None


def load_policy(revision: str, files: Mapping[str, str]) -> Policy:
    """Compiles a stored revision. It was in force once, so it does not crash the parser."""
    if (compiled := child.compile_files(files)).errors:
        raise Unavailable(f"revision {revision} cannot be loaded: {compiled.errors[0]}")
    return Policy(revision, compiled)


def find_tool(inventory: Inventory, label: str) -> Item:
    if label not in (tools := inventory.tools):
        same_name = (f'; did you mean "{key}"?' for key in tools if tools[key].name == label)
        advice = next(same_name, "") or did_you_mean(label[:200], tools)
        advice = advice or "; `cedargate policy matrix` lists them"
        raise NotFound(f'there is no tool "{label[:200]}"{advice}')
    return tools[label]


def matrix(
    policy: Policy, inventory: Inventory, part: str = "", limit: int | None = None
) -> tuple[Matrix, int]:
    """The first rows whose tool has `part` in its label, and how many have."""
    labels = [one for one in inventory.tools if is_in_label(part, one)]
    return Grid(policy, inventory).matrix(labels[:limit]), len(labels)


def matrix_json(job: MatrixJob) -> bytes:
    return encode(job("", None)[0])


def matrix_csv(job: MatrixJob, part: str) -> bytes:
    return as_csv(job(part, None)[0]).encode()


def diff(current: InForce, candidate: NormalizedRevision) -> Diff:
    old = NormalizedRevision(current.policy, current.files)
    found = Comparison(old, candidate, current.inventory).diff()
    return replace(found, against_starter=current.is_starter)


def diff_stored(current: InForce, revision: str, files: Mapping[str, str]) -> Diff:
    """Without the checks, which a rollback skips too."""
    return diff(current, NormalizedRevision(load_policy(revision, files), files))


def diff_json(current: InForce, submission: Submission) -> bytes:
    return encode(diff(current, _candidate(submission)))


def replay(
    database: Database, current: InForce, submission: Submission, since: str, progress: Progress
) -> Replayed:
    started = start_replay(database, current, _candidate(submission), since)
    for step in started.steps():
        progress(step.done, step.total)
    return started.result


def preview(
    current: InForce, submission: Submission, log: tuple[Database, str] | None = None
) -> Preview:
    """`log` has the database and the start of the period, if calls are to be replayed."""
    checked = child.check(submission)
    candidate, replayed = NormalizedRevision(checked.policy, checked.files), None
    if log:
        started = start_replay(log[0], current, candidate, log[1])
        for _ in started.steps():
            pass
        replayed = started.result
    return Preview(checked.warnings, diff(current, candidate), replayed)


def start_replay(
    database: Database, current: InForce, candidate: NormalizedRevision, since: str
) -> Replay:
    """`since` is a time, or a duration such as `7d`."""

    @lru_cache(4)
    def load_revision(revision: str) -> NormalizedRevision:
        if revision == current.policy.revision:
            return NormalizedRevision(current.policy, current.files)
        with database.reading() as connection:
            files = stored_files(connection, revision)
        return NormalizedRevision(load_policy(revision, files), files)

    period = Filters(since=since).pinned()
    read = _with_windows(period.since or since, candidate.policy, current.policy)
    with database.reading() as connection:
        first, last = period.seq_range(connection)
        earliest = min(read.seq_range(connection)[0], first)
    evaluator = RecordEvaluator(candidate, current.inventory, load_revision)
    in_force = load_revision(current.policy.revision)
    return Replay(
        database,
        candidate,
        evaluator,
        first,
        last,
        earliest,
        since=period.since,
        read_since=read.since,
        in_force=Rerun(in_force, RecordEvaluator(in_force, current.inventory, load_revision)),
    )


def _candidate(submission: Submission) -> NormalizedRevision:
    checked = child.check(submission)
    return NormalizedRevision(checked.policy, checked.files)


def _with_windows(since: str, *policies: Policy) -> Filters:
    """The period, and the time before it whose calls a tracker would still hold at its start."""
    windows = [one.window or math.inf for policy in policies for one in policy.trackers.values()]
    start = clock.parse_time(since).timestamp() - max(windows, default=0) / 1000
    return Filters(since=clock.timestamp(datetime.fromtimestamp(start, UTC)) if start > 0 else None)

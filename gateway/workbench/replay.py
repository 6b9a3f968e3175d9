"""Replays a range of the audit log. It holds one page, MAX_GROUPS groups, and any trackers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.records import FROZEN, RESULT, Record, details_of
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import SANDBOX, SERVER
from gateway.store.database import Database
from gateway.workbench.evaluator import RecordEvaluator, recorded_outcome
from gateway.workbench.normalized import NormalizedRevision
from gateway.workbench.recount import Recount, remember

MAX_GROUPS = 1000


@dataclass(frozen=True)
class Progress:
    """How many records a replay has read, out of how many."""

    done: int
    total: int


@dataclass
class Group:
    """Replayed calls with the same rule, sandbox, tool and change of outcome."""

    rule: str
    sandbox: str  # For a registration or a new sandbox, the user.
    tool: str
    before: str  # Under the revision in force.
    after: str  # Either is "unknown" if it depends on what was not recorded.
    example: str  # The first call's `audit_event_id`.
    calls: int = 0


@dataclass
class Replayed:
    """The totals of a replay, and its groups of changed calls."""

    calls: int = 0
    changed: int = 0
    widened: int = 0
    unknown: int = 0
    ungrouped: int = 0  # Counted above, but beyond MAX_GROUPS.
    groups: list[Group] = field(default_factory=list)
    # Decisions that are no call or result, such as registrations. Their changes are counted too.
    others: int = 0


class _Effect(NamedTuple):
    """What becomes of a call, once its profile's enforcement is taken into account."""

    word: str
    strictness: int | None  # None if the record does not tell.
    rule: str = ""
    is_relaxed: bool = False


_Change = tuple[_Effect, _Effect]  # Before and after.


def _effect(outcome: Outcome | None, rule: str, *, is_relaxed: bool) -> _Effect:
    if outcome is None:
        return _Effect("unknown", None, rule, is_relaxed)
    if is_relaxed and outcome is not Outcome.ALLOW:
        return _Effect(f"{outcome} (not enforced)", Outcome.ALLOW.strictness, rule, is_relaxed)
    return _Effect(outcome.value, outcome.strictness, rule, is_relaxed)


class Rerun:
    """Decides the log's records again under one revision. It must be given them in order."""

    def __init__(self, revision: NormalizedRevision, evaluator: RecordEvaluator) -> None:
        self.policy = revision.policy
        self._evaluator = evaluator
        self._recount = Recount(revision, evaluator) if revision.policy.trackers else None
        self._stopped: dict[str, None] = {}  # The calls that ran, and that it would not have sent.

    def take(self, record: Record, *, is_replayed: bool) -> _Effect | None:
        """A record that is not replayed only fills the trackers."""
        if record["action_type"] == RESULT and record.get("parent_event_id") in self._stopped:
            return None
        if not is_replayed:
            if self._recount:
                self._recount.take(record)
            return None
        profile = self.policy.profiles.get(record.get("profile", ""))
        # A server or tool that the profile excludes is refused even in audit mode.
        is_relaxed = profile is not None and profile.enforcement == "audit"
        is_relaxed = is_relaxed and self._evaluator.obstacle(record) is None
        outcome = (self._recount or self._evaluator).evaluate(record)
        effect = _effect(*outcome, is_relaxed=is_relaxed)
        if effect.word == Outcome.DENY and queries.was_forwarded(record):
            remember(self._stopped, record["audit_event_id"], None)
        return effect


class Replay:
    """One replay. Iterate over `steps`, which blocks, and then read `result`."""

    def __init__(
        self,
        database: Database,
        candidate: NormalizedRevision,
        evaluator: RecordEvaluator,
        first: int,
        last: int,
        earliest: int | None = None,
        *,
        since: str | None = None,
        read_since: str | None = None,
        in_force: Rerun | None = None,
    ) -> None:
        """It reads the records from `earliest` that are not older than the timestamp `read_since`.

        Those before `first`, or older than `since`, only fill the trackers.
        Without `in_force`, the candidate is compared with whichever revision decided each record.
        """
        self.result = Replayed()
        self._database = database
        self._evaluator = evaluator
        self._candidate, self._in_force = Rerun(candidate, evaluator), in_force
        self._earliest, self._first, self._last = earliest or first, first, last
        self._since, self._read = since or "", Filters(since=read_since)
        self._groups: dict[tuple[str, ...], Group] = {}
        self._counts_otherwise = False  # A call that a tracker may count has fared differently.
        self._approvals: dict[str, bool] = {}  # By id: whether its call has changed.
        self._judges_results = any(
            one.policy.judges_results for one in (self._candidate, in_force) if one
        )
        self._running: dict[str, Record] = {}  # By a call's event id: its result, if that is clean.

    def steps(self) -> Iterator[Progress]:
        total = max(0, self._last - self._earliest + 1)
        yield Progress(0, total)
        wanted = self._read.between(self._earliest, self._last)
        for page in queries.records_in_period(self._database, wanted):
            for record in page:
                self._take(record)
            yield Progress(record["seq"] - self._earliest + 1, total)
        self.result.groups = sorted(self._groups.values(), key=lambda group: -group.calls)

    def _take(self, record: Record) -> None:
        kind, parent = record["action_type"], record.get("parent_event_id", "")
        if kind == RESULT:
            if record[RESULT]["part"] in ("result", "error"):
                self._running.pop(parent, None)
        elif kind in queries.OUTCOMES:
            result = self._running.pop(parent, None)
            if result and record[kind]["status"] in ("ok", "tool_error"):
                self._take(result | {"timestamp": record["timestamp"]})
        elif self._judges_results and queries.was_forwarded(record) and "server" in record[kind]:
            remember(self._running, record["audit_event_id"], self._evaluator.clean_result(record))
        is_decision = "policy_rule" in record and "principal" in details_of(record)
        is_decision &= record.get("policy_denial_code") != FROZEN  # No policy would change that.
        is_due = is_decision and record["seq"] >= self._first and record["timestamp"] >= self._since
        rerun = self._in_force.take(record, is_replayed=is_due) if self._in_force else None
        if after := self._candidate.take(record, is_replayed=is_due):
            self._count(record, self._change(record, rerun, after))

    def _change(self, record: Record, rerun: _Effect | None, after: _Effect) -> _Change | None:
        """`rerun` is the record's effect under the revision in force, if that would reach it."""
        was_relaxed = record["enforcement_mode"] == "audit"
        before = _effect(recorded_outcome(record), "", is_relaxed=was_relaxed)
        if self._in_force is None:
            return None if before.word == after.word else (before, after)
        revision = self._in_force.policy.revision
        if record["policy_id"] != revision:
            if rerun is None:  # It is the result of a call whose own change is counted.
                return None
            before = rerun
        if before.word == after.word and after.strictness is not None:
            return None
        if rerun and self._is_alike(record, revision, rerun, after):
            return None
        if after.strictness is None:  # No rule has decided, so name one that was edited.
            edited = self._evaluator.edited_rules(record, revision)
            after = after._replace(rule=edited[0]) if edited and after.rule not in edited else after
        return before, after

    def _is_alike(self, record: Record, revision: str, rerun: _Effect, after: _Effect) -> bool:
        """Whether both revisions must give the same answer, even if it is not known which."""
        if (rerun.word, rerun.is_relaxed) != (after.word, after.is_relaxed):
            return False
        is_open = after.strictness is None
        if is_open and self._counts_otherwise and self._evaluator.figures_read(record):
            return False
        return self._evaluator.judges_alike(record, revision)

    def _count(self, record: Record, change: _Change | None) -> None:
        # A call that needs approval is recorded when it is asked for, and again when answered.
        # It is one call, but once approved it is judged again, and a budget may be spent by then.
        kind = record["action_type"]
        approval = record.get("approval", {}).get("approval_request_id")
        if details_of(record).get("continued"):  # A later round of a call that was counted.
            return
        if approval in self._approvals:
            if self._approvals[approval] or not queries.was_forwarded(record):
                return
        elif kind in queries.CALLS:
            self.result.calls += 1
        elif kind != RESULT:
            self.result.others += 1
        if approval:
            remember(self._approvals, approval, change is not None)
        if change:
            self._note_change(record, *change)

    def _note_change(self, record: Record, before: _Effect, after: _Effect) -> None:
        result, details = self.result, details_of(record)
        self._counts_otherwise = self._counts_otherwise or self._evaluator.may_count(record)
        if before.strictness is None or after.strictness is None:
            result.unknown += 1
        else:
            result.changed += 1
            result.widened += after.strictness < before.strictness
        server = [details["server"]] if details.get("server") else []
        is_item = details["resource"]["type"] not in (SERVER, SANDBOX)
        tool = "/".join([*server, details["resource"]["id"] if is_item else details["action"]])
        tool += f" ({details['part']})" if record["action_type"] == RESULT else ""
        who = record["sandbox" if "sandbox_id" in record else "username"]
        key = (after.rule, who, tool, before.word, after.word)
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            result.ungrouped += 1
        else:
            self._groups.setdefault(key, Group(*key, record["audit_event_id"])).calls += 1

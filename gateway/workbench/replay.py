"""Replays a range of the audit log. It holds one page, MAX_GROUPS groups, and any trackers."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from gateway.audit import queries
from gateway.audit.queries import Filters
from gateway.audit.records import FROZEN, RESULT, Record, details_of
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import SANDBOX, SERVER
from gateway.protocol import decode
from gateway.store.database import Database
from gateway.workbench.evaluator import RecordEvaluator, ReplayOutcome, recorded_outcome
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
    before: str
    after: str  # "unknown" if it depends on what was not recorded.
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
    ) -> None:
        """It reads the records from `earliest` that are not older than the timestamp `read_since`.

        Those before `first`, or older than `since`, only fill the candidate's trackers.
        """
        self.result = Replayed()
        self._database = database
        self._profiles = candidate.policy.profiles
        self._evaluator = evaluator
        self._recount = Recount(candidate, evaluator) if candidate.policy.trackers else None
        self._earliest, self._first, self._last = earliest or first, first, last
        self._since, self._read = since or "", Filters(since=read_since)
        self._groups: dict[tuple[str, ...], Group] = {}
        self._approvals: dict[str, bool] = {}  # By id: whether its call has changed.
        self._judges_results = candidate.policy.judges_results
        self._running: dict[str, Record] = {}  # By a call's event id: its result, if that is clean.
        self._stopped: dict[str, None] = {}  # The calls that the candidate would not have sent.

    def steps(self) -> Iterator[Progress]:
        total = max(0, self._last - self._earliest + 1)
        yield Progress(0, total)
        wanted = self._read.between(self._earliest, self._last)
        for page in queries.pages_in_period(self._database, wanted):
            for line in page:
                self._take(record := decode(line))
            yield Progress(record["seq"] - self._earliest + 1, total)
        self.result.groups = sorted(self._groups.values(), key=lambda group: -group.calls)

    def _take(self, record: Record) -> None:
        kind, parent = record["action_type"], record.get("parent_event_id", "")
        if kind == RESULT:
            if record[RESULT]["part"] in ("result", "error"):
                self._running.pop(parent, None)
            if parent in self._stopped:
                return
        elif kind in queries.OUTCOMES:
            result = self._running.pop(parent, None)
            if result and record[kind]["status"] in ("ok", "tool_error"):
                self._take(result | {"timestamp": record["timestamp"]})
        elif self._judges_results and queries.was_forwarded(record) and "server" in record[kind]:
            remember(self._running, record["audit_event_id"], self._evaluator.clean_result(record))
        is_decision = "policy_rule" in record and "principal" in details_of(record)
        is_decision &= record.get("policy_denial_code") != FROZEN  # No policy would change that.
        if is_decision and record["seq"] >= self._first and record["timestamp"] >= self._since:
            self._count(record, (self._recount or self._evaluator).evaluate(record))
        elif self._recount:
            self._recount.take(record)

    def _count(self, record: Record, outcome: ReplayOutcome) -> None:
        # A call that needs approval is recorded when it is asked for, and again when answered.
        # It is one call, but once approved it is judged again, and a budget may be spent by then.
        approval = record.get("approval", {}).get("approval_request_id")
        if record["action_type"] == RESULT:
            self._note_change(record, outcome)
        elif approval not in self._approvals:
            self.result.calls += 1
            has_changed = self._note_change(record, outcome)
            if approval:
                remember(self._approvals, approval, has_changed)
        elif not self._approvals[approval] and queries.was_forwarded(record):
            self._approvals[approval] = self._note_change(record, outcome)

    def _note_change(self, record: Record, outcome: ReplayOutcome) -> bool:
        """Gives False if the call fares as it did."""
        result, details = self.result, details_of(record)
        was, (now, rule) = recorded_outcome(record), outcome
        profile = self._profiles.get(record.get("profile", ""))
        # A server or tool that the profile excludes is refused even in audit mode.
        relaxed = profile is not None and profile.enforcement == "audit"
        relaxed = relaxed and self._evaluator.obstacle(record) is None
        before, was_strictness = _effect(was, record["enforcement_mode"] == "audit")
        after, strictness = _effect(now, relaxed) if now else ("unknown", was_strictness)
        if before == after:
            return False
        if after == Outcome.DENY and record["action_type"] != RESULT:
            remember(self._stopped, record["audit_event_id"], None)
        result.unknown += now is None
        result.changed += now is not None
        result.widened += strictness < was_strictness
        server = [details["server"]] if details.get("server") else []
        is_item = details["resource"]["type"] not in (SERVER, SANDBOX)
        tool = "/".join([*server, details["resource"]["id"] if is_item else details["action"]])
        tool += f" ({details['part']})" if record["action_type"] == RESULT else ""
        who = record["sandbox" if "sandbox_id" in record else "username"]
        key = (rule, who, tool, before, after)
        if key not in self._groups and len(self._groups) >= MAX_GROUPS:
            result.ungrouped += 1
        else:
            self._groups.setdefault(key, Group(*key, record["audit_event_id"])).calls += 1
        return True


def _effect(outcome: Outcome, relaxed: bool) -> tuple[str, int]:
    if relaxed and outcome is not Outcome.ALLOW:
        return f"{outcome} (not enforced)", Outcome.ALLOW.strictness
    return outcome.value, outcome.strictness

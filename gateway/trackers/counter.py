"""Gives a call the figures that it is decided on, and counts it.

A decision takes too long to make while other writers wait. So a call is decided first, on the
figures that this process expects. Its record's transaction then reads the stored figures, and
counts the call only if they give the same decision. That makes a tracker exact under concurrency.
"""

import logging
from collections import defaultdict
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager

from sqlalchemy import Connection

from gateway import clock
from gateway.audit.log import AuditLog
from gateway.audit.records import Record
from gateway.errors import Conflict, GatewayError, Unavailable
from gateway.policy.compile.trackers import On, Tracker
from gateway.policy.context.past import Past
from gateway.policy.decision import Outcome
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.trackers.tally import Figures, Key, Tallies, Tally, Values
from gateway.settings import Settings
from gateway.store import driver
from gateway.store.database import Database
from gateway.trackers.store import TallyStore

logger = logging.getLogger(__name__)

Who = Mapping[str, str]  # The caller, as an audit record names it.
# By tracker id: the figures from before a call was counted. Its later rounds are judged on these.
Counted = Mapping[str, Figures]
NOT_COUNTED: Counted = {}

_MAX_EXPECTED = 4096  # Tallies and values.


class FiguresChanged(Conflict):
    """Other calls were counted since this one was decided, and its decision may now differ."""


class TrackerFailed(Unavailable):
    """A call is refused because a tracker cannot be read or written, or is full."""

    def __init__(self, tracker: str, message: str) -> None:
        super().__init__(message)
        self.tracker = tracker


class Count:
    """A decided call that waits to be counted: with its record `entry`, or else as a success."""

    def __init__(
        self,
        decided: TrackedDecision,
        who: Who,
        entry: Record | None,
        counted: Counted = NOT_COUNTED,
    ) -> None:
        self.decided = decided
        self.who = who
        self.entry = entry
        self.counted = counted
        self.is_cancelled = False
        call = decided.call
        # The trackers that its transaction loads, each with the call's values.
        self.needs = {
            call.policy.trackers[name]: call.looked_up(name) for name in call.reads if entry
        }
        pending = self.pending("call", "success") if entry else self.pending("success")
        self.needs |= {tracker: call.values(tracker.name) for tracker in pending}
        # The transaction sets these.
        self.past: Past = {}
        self.was_mistaken = False  # It was decided on other figures.
        self.refusal: GatewayError | None = None

    def key(self, tracker: Tracker) -> Key:
        return tracker.id, tracker.owner(self.who)

    def pending(self, *on: On) -> list[Tracker]:
        trackers = self.decided.counted_by
        return [one for one in trackers if one.on in on and one.id not in self.counted]

    def record(self, entry: Record) -> Record:
        """With the figures that the call was counted on, and the trackers that counted it."""
        call, details = self.decided.call, dict(entry[entry["action_type"]])
        if call.reads:
            details["past"] = call.shown(self.past)
        if trackers := self.pending("call"):
            details["counted"] = [tracker.name for tracker in trackers]
        return entry | {entry["action_type"]: details}


class CallCounter:
    """Reads trackers for decisions, and counts the calls that are forwarded."""

    def __init__(
        self, database: Database, log: AuditLog, store: TallyStore, settings: Settings
    ) -> None:
        self._database = database
        self._log = log
        self._store = store
        self._settings = settings
        # As last read, with the calls that are about to be counted. Nothing is exact because of it.
        self._expected = Tallies()
        self._last_problem = ""

    async def decide(
        self,
        call: TrackedCall,
        who: Who,
        counted: Counted,
        judge: Callable[[Past], Awaitable[TrackedDecision]],
    ) -> TrackedDecision:
        """Only an allow may rest on expected figures: `commit` checks it. Raises TrackerFailed."""
        if (expected := self._expect(call, who, counted)) is not None:
            decided = await judge(expected)
            if decided.decision.outcome is Outcome.ALLOW or not call.reads:
                return decided
        past = await self.read(call, who, counted)
        return decided if past == expected else await judge(past)

    async def read(
        self, call: TrackedCall, who: Who, counted: Counted = NOT_COUNTED, now: int | None = None
    ) -> Past:
        """The stored figures of the trackers that a call reads. Raises TrackerFailed."""

        def read(connection: Connection) -> Past:
            past, time = {}, now or clock.milliseconds()
            for name in call.reads:
                tracker, digests = call.policy.trackers[name], call.looked_up(name).digests
                key = (tracker.id, tracker.owner(who))
                self._remember(key, tally := self._load(connection, tracker, key, digests))
                tally = tally.at(time, tracker.window)
                past[name] = counted.get(tracker.id) or tally.figures(tracker.window, digests)
            return past

        if not call.reads:
            return {}
        with self._using(next(iter(call.reads))):
            return await self._database.read(read)

    async def commit(self, count: Count) -> Counted:
        """Count a call as its record is committed. Gives all the trackers that have counted it.

        Raises FiguresChanged or TrackerFailed, and then nothing of it is written.
        """
        await self._commit(count)
        return {**count.counted, **{one.id: count.past[one.name] for one in count.pending("call")}}

    def cancel(self, count: Count, if_written: Callable[[], None]) -> None:
        """Leave the call uncounted and unrecorded, unless its transaction has already begun."""
        count.is_cancelled = True
        self._log.after_commit(lambda: None if count.refusal else if_written())

    async def count_success(self, decided: TrackedDecision, who: Who) -> None:
        """Count a call that has returned without error. Raises Unavailable."""
        if (count := Count(decided, who, None)).pending("success"):
            await self._commit(count)

    async def _commit(self, count: Count) -> None:
        await self._log.commit_in_group(self._write, count, count.entry)
        if count.refusal:
            raise count.refusal

    def _write(self, connection: Connection, counts: list[Count]) -> list[Record]:
        try:
            with driver.savepoint(connection):
                self._count_all(connection, counts)
        except TrackerFailed as failure:
            if len(counts) > 1:  # Retry singly, so that only the calls that need it are refused.
                return [entry for count in counts for entry in self._write(connection, [count])]
            counts[0].refusal = failure
        return [count.record(count.entry) for count in counts if count.entry and not count.refusal]

    def _count_all(self, connection: Connection, counts: list[Count]) -> None:
        """Each tally is read and written once, however many of the calls it counts."""
        trackers: dict[Key, Tracker] = {}
        digests: dict[Key, set[str]] = defaultdict(set)
        for count in counts:
            for tracker, values in count.needs.items():
                trackers[key := count.key(tracker)] = tracker
                digests[key] |= values.digests
        loaded, tallies, now = {}, Tallies(), clock.milliseconds()
        for key, tracker in trackers.items():
            loaded[key] = self._load(connection, tracker, key, digests[key])
            tallies.save(key, loaded[key])
        for count in counts:
            count.refusal = self._count(count, tallies, now)
        is_stale = any(count.was_mistaken for count in counts)
        for key, tracker in trackers.items():
            if (tally := tallies.load(key, digests[key])).buckets is not loaded[key].buckets:
                with self._using(tracker.name):
                    self._store.save(connection, key, tracker.window, loaded[key], tally)
            if is_stale:  # Otherwise it is ahead, by the calls that are being decided.
                self._remember(key, tally)

    def _count(self, count: Count, tallies: Tallies, now: int) -> GatewayError | None:
        """Add one call to the tallies, or give the reason why it must not be forwarded."""
        before = {
            tracker: tallies.load(count.key(tracker), values.digests).at(now, tracker.window)
            for tracker, values in count.needs.items()
        }
        policy, limit = count.decided.call.policy, self._settings.max_tracker_values
        full = [one for one, tally in before.items() if tally.is_full(count.needs[one], limit)]
        if count.entry:
            if count.is_cancelled:
                return Conflict("the call was cancelled")
            count.past = {
                one.name: count.counted.get(one.id)
                or tally.figures(one.window, count.needs[one].digests)
                for one, tally in before.items()
            }
            count.was_mistaken = not count.decided.was_made_on(count.past)
            if count.was_mistaken and not count.decided.holds_with(count.past):
                return FiguresChanged("the figures of its trackers keep changing; try again")
            for name in (one.name for one in full if one in count.pending("call", "success")):
                if policy.compares_values(name):
                    what = f'tracker "{name}" would hold too many different values'
                    limited = self._settings.exceeded("max_tracker_values", what)
                    return TrackerFailed(name, limited.message)
        for tracker in count.pending("call" if count.entry else "success"):
            values = count.needs[tracker]
            if tracker in full and not policy.compares_values(tracker.name):
                values = Values(values.sum)  # A budget must not stop for having seen many amounts.
            tallies.save(count.key(tracker), before[tracker].with_call(tracker, now, values))
        return None

    def _expect(self, call: TrackedCall, who: Who, counted: Counted) -> Past | None:
        """The figures that a call will probably meet. The next call's then allow for this one."""
        past, now, expected = {}, clock.milliseconds(), self._expected
        for name in call.reads:
            tracker = call.policy.trackers[name]
            if (tracker.id, owner := tracker.owner(who)) not in expected:
                return None
            figures = expected.figures(tracker, owner, now, call.looked_up(name))
            past[name] = counted.get(tracker.id) or figures
        for tracker in (call.policy.trackers[name] for name in call.sure_to_count):
            is_due = tracker.on == "call" and tracker.id not in counted
            if is_due and (tracker.id, owner := tracker.owner(who)) in expected:
                expected.count(tracker, owner, now, call.values(tracker.name))
        return past

    def _remember(self, key: Key, tally: Tally) -> None:
        if len(self._expected) > _MAX_EXPECTED:
            self._expected = Tallies()
        self._expected.save(key, tally)

    def _load(
        self, connection: Connection, tracker: Tracker, key: Key, digests: Collection[str]
    ) -> Tally:
        with self._using(tracker.name):
            return self._store.load(connection, key, digests)

    @contextmanager
    def _using(self, name: str) -> Iterator[None]:
        """Any failure refuses only the calls that need the tracker, and not their whole batch."""
        try:
            yield
        except TrackerFailed:
            raise
        except Exception as error:
            cause = error.message if isinstance(error, GatewayError) else str(error).split("\n")[0]
            problem = f'tracker "{name}" cannot be read or written'
            if self._last_problem != (said := f"{problem}: {cause}"):
                self._last_problem = said
                logger.error("%s; calls that need it are refused", said)
            raise TrackerFailed(name, f"{problem}; the gateway's log says why") from None

"""Group commit: whatever arrives during one commit goes into the next, and shares its sync."""

import asyncio
import logging
import time
from collections.abc import Iterable
from functools import partial

from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.chain import Chain
from gateway.audit.records import Record
from gateway.errors import GatewayError, Unavailable
from gateway.store.database import Database
from gateway.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

# An outcome waits this long for a decision to share its sync with. The promise is 100 ms.
_LINGER_SECONDS = 0.02
_OVERDUE = "the audit log cannot be written: the database does not answer"
_LABELS = {records.DECISION_PREFIX + name: name.lower() for name in records.DECISIONS}


class _Batch:
    def __init__(self) -> None:
        self.trailing: list[Record] = []  # Nobody waits for these, and a failure keeps them.
        self.decisions: list[Record] = []
        self.waiters: list[asyncio.Future[None]] = []
        self.refused = 0  # Requests that were refused while the log failed.
        self.is_due = False

    def entries(self) -> list[Record]:
        gap = {"requests_refused": self.refused}
        outage = [records.record("MANAGEMENT", "log_outage", gap, {})] if self.refused else []
        return outage + self.trailing + self.decisions


class Batches:
    def __init__(self, database: Database, chain: Chain, metrics: Metrics) -> None:
        self.problem: str | None = None
        self.last_attempt = 0.0
        self.unsigned = True  # The last run may have been killed before its checkpoint.
        self._database = database
        self._chain = chain
        self._metrics = metrics
        self._next = _Batch()
        self._is_writing = False
        self._is_overdue = False
        self._linger: asyncio.TimerHandle | None = None

    @property
    def unwritten(self) -> int:
        return len(self._next.trailing)

    def commit(self, entry: Record | None = None) -> asyncio.Future[None]:
        """Done once the record, and all before it, are on disk. Fails with Unavailable."""
        batch, done = self._next, asyncio.get_running_loop().create_future()
        batch.waiters.append(done)
        if entry:
            batch.decisions.append(entry)
        if self._is_overdue:
            self._refuse_waiting(_OVERDUE)
        elif not batch.is_due:
            self._make_due()
        return done

    def trail(self, entry: Record) -> None:
        self._next.trailing.append(entry)
        if self._linger is None:
            loop = asyncio.get_running_loop()
            self._linger = loop.call_later(_LINGER_SECONDS, self._stop_lingering)

    def count_decisions(self, committed: Iterable[Record]) -> None:
        for entry in committed:
            if decision := entry.get("decision"):
                self._metrics.decisions.add((entry["action_type"], _LABELS[decision]))

    def _stop_lingering(self) -> None:
        self._linger = None
        if self._next.trailing:
            self._make_due()

    def _make_due(self) -> None:
        self._next.is_due = True
        if not self._is_writing:
            self._is_writing = True
            asyncio.get_running_loop().call_soon(self._write)  # The rest of this turn joins it.

    def _write(self) -> None:
        batch, self._next = self._next, _Batch()
        entries, began = batch.entries(), time.monotonic()

        def append(connection: Connection) -> None:
            self._chain.append(connection, self._chain.head(connection, lock=True), entries)

        writing = self._database.submit_short(append)
        deadline = writing.get_loop().call_later(self._database.patience, self._give_up, batch)
        writing.add_done_callback(lambda _: deadline.cancel())
        writing.add_done_callback(partial(self._settle, batch, entries, began))

    def _settle(
        self, batch: _Batch, entries: list[Record], began: float, writing: asyncio.Future[None]
    ) -> None:
        self.last_attempt, self._is_writing, self._is_overdue = time.monotonic(), False, False
        error = writing.exception()
        if entries:
            kind = type(error).__name__ if error else None
            self._metrics.commits.observe((kind,), self.last_attempt - began)
        if error:
            return self._fail(batch, error)
        self.problem, self.unsigned = None, self.unsigned or bool(entries)
        self.count_decisions(entries)
        for done in batch.waiters:
            if not done.done():
                done.set_result(None)
        if self._next.is_due or self._next.refused:
            self._make_due()
        return None

    def _fail(self, batch: _Batch, error: BaseException) -> None:
        expected = isinstance(error, GatewayError)
        problem = f"the audit log cannot be written: {error if expected else 'internal error'}"
        if problem != self.problem:
            logger.error("%s; calls are refused", problem, exc_info=None if expected else error)
        self._next.trailing[:0] = batch.trailing
        self._next.refused += batch.refused + len(batch.decisions)
        self._refuse_waiting(problem, batch)

    def _give_up(self, batch: _Batch) -> None:
        """The write may yet succeed, so its records are left to it. Their calls are never sent."""
        logger.error("%s; calls are refused", _OVERDUE)
        self._is_overdue = True
        self._refuse_waiting(_OVERDUE, batch)

    def _refuse_waiting(self, problem: str, failed: _Batch | None = None) -> None:
        """Those who queued behind a failing write are refused now, not a timeout later."""
        self.problem = problem
        behind, self._next = self._next, _Batch()
        self._next.trailing = behind.trailing
        self._next.refused = behind.refused + len(behind.decisions)
        for done in behind.waiters + (failed.waiters if failed else []):
            if not done.done():
                done.set_exception(Unavailable(problem))

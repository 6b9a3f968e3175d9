"""The writing side of the log: records, checkpoints, and changes that carry their record.

Group commit: whatever arrives during one commit goes into the next, and shares its sync.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection, select

from gateway.audit import records
from gateway.audit.chain import Chain, Head
from gateway.audit.key_file import KeyMissing
from gateway.audit.records import Record
from gateway.errors import GatewayError, InvalidInput, Unavailable
from gateway.protocol import encode
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot
from gateway.store.tables import audit_records
from gateway.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

T = TypeVar("T")
Change = Callable[[Connection], Sequence[Record]]

_CHECKPOINT_SECONDS = 3.0
_PROBE_SECONDS = 0.5


class AuditLog:
    def __init__(
        self, database: Database, chain: Chain, snapshot: Snapshot, metrics: Metrics | None = None
    ) -> None:
        self._database = database
        self._chain = chain
        self._snapshot = snapshot
        self._batches = Batches(database, chain, metrics or Metrics())
        self._key_missing = False

    async def commit(self, entry: Record) -> None:
        """Return once the record is synced to disk. Raises Unavailable if it cannot be."""
        await self._batches.commit(_writable(entry))

    def append_nowait(self, entry: Record) -> None:
        """Record what has already happened. If the log fails, it is kept and tried again."""
        self._batches.trail(_writable(entry))

    async def change(self, change: Change) -> None:
        """Commit a change together with the records that it returns, and put it in force."""

        def write(connection: Connection) -> Sequence[Record]:
            # Locking the head first also makes changes take turns, across processes.
            head = self._chain.head(connection, lock=True)
            self._chain.append(connection, head, entries := change(connection))
            return entries

        try:
            self._batches.count_decisions(await self._database.write(write))
        finally:
            self._batches.unsigned = True  # The write goes on even if its caller is cancelled.
        await self._snapshot.refresh()

    async def with_head(self, work: Callable[[Connection, Head], T]) -> T:
        """One transaction that holds the head's lock. `work` signs whatever it appends."""
        return await self._database.write(
            lambda connection: work(connection, self._chain.head(connection, lock=True))
        )

    async def checkpoint(self, *, fresh: bool = False) -> int:
        """Make the log end with a checkpoint, and return its `seq`."""

        def write(connection: Connection, head: Head) -> int:
            last = select(audit_records.c.action_type).where(audit_records.c.seq == head.seq)
            if fresh or connection.scalar(last) != "checkpoint":
                self._chain.checkpoint(connection, head)
            return head.seq

        if self._batches.unwritten:
            await self._batches.commit()
        self._batches.unsigned = False
        try:
            seq = await self.with_head(write)
        except BaseException as error:
            self._batches.unsigned = True
            if isinstance(error, KeyMissing) and not self._key_missing:
                self._key_missing = True
                logger.error("%s", error)
            raise
        self._key_missing = False
        return seq

    async def require_writable(self) -> None:
        """Try a real write, unless one was just tried."""
        if time.monotonic() - self._batches.last_attempt > _PROBE_SECONDS:
            await self._batches.commit()
        if self._batches.problem:
            raise Unavailable(self._batches.problem)

    @property
    def failing(self) -> bool:
        return self._batches.problem is not None

    async def keep_signed(self) -> None:
        """Write checkpoints and retry what is waiting, until cancelled."""
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            with suppress(Unavailable):
                if self._batches.problem:
                    await self._batches.commit()
                if self._batches.unsigned:
                    await self.checkpoint()

    async def close(self) -> None:
        with suppress(Unavailable):
            await self._batches.commit()
            if self._batches.unsigned:
                await self.checkpoint()
        if self._batches.unwritten:
            logger.error("%d audit records could not be written", self._batches.unwritten)


def _writable(entry: Record) -> Record:
    """A record that cannot be encoded fails its own caller, not the batch that it would join."""
    try:
        encode(entry)
    except UnicodeEncodeError:
        raise InvalidInput("the request holds text that is not valid Unicode") from None
    return entry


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

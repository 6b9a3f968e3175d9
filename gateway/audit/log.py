"""Writes the log: records, checkpoints, and changes together with their record.

Records are committed in groups. Whatever arrives during one commit shares the next one's sync.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from sqlalchemy import Connection, select

from gateway.audit import records
from gateway.audit.chain import Chain, Head
from gateway.audit.key_file import KeyMissing
from gateway.audit.records import Record
from gateway.errors import DiskFull, GatewayError, InvalidInput, Unavailable
from gateway.protocol import encode
from gateway.store import driver
from gateway.store.authentication import authenticator_of
from gateway.store.database import Database
from gateway.store.snapshot import Snapshot
from gateway.store.tables import audit_records
from gateway.telemetry.metrics import Metrics

logger = logging.getLogger(__name__)

T = TypeVar("T")
Change = Callable[[Connection], Sequence[Record]]
# Runs in a record's transaction, and gives the record to append. A GatewayError refuses it.
Write = Callable[[Connection, Record], Record]
# Runs in a batch's transaction, and gives the records to append. An error fails the whole batch.
GroupWrite = Callable[[Connection, list[T]], Sequence[Record]]

_CHECKPOINT_SECONDS = 3.0
_PROBE_SECONDS = 0.5
# An outcome waits this long for a decision to share its sync with. The promise is 100 ms.
_LINGER_SECONDS = 0.02
# A commit costs as much as two calls, so a batch stays open while calls keep joining it.
_MAX_GATHER_SECONDS = 0.002
_OVERDUE = "the audit log cannot be written: the database does not answer"
_LABELS = {records.DECISION_PREFIX + name: name.lower() for name in records.DECISIONS}


class AuditLog:
    """Appends records to the chain, and signs it every few seconds."""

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

    async def commit_with(self, entry: Record, write: Write) -> Record:
        """The same, with `write` run in the record's transaction. Gives the record as written.

        If `write` raises a GatewayError, so does this. What it wrote is rolled back and the record
        is left out, while the other records of the batch are committed.
        """
        conditional = _ConditionalRecord(entry, write)
        await self.commit_in_group(_attempt_each, conditional, entry)
        if conditional.refusal:
            raise conditional.refusal
        return conditional.entry

    async def commit_in_group(self, write: GroupWrite[T], item: T, entry: Record | None) -> None:
        """`write` runs once in the next transaction, on all the items that wait with it.

        `entry` is the record that it will make of this item, if any. It is checked now.
        """
        if entry:
            _writable(entry)
        await self._batches.commit(member=(write, item))

    async def catch_up(self) -> None:
        """Put in force every change that precedes the last record, whichever process made it."""
        await self._snapshot.reach(self._batches.manifest_mac)

    def after_commit(self, callback: Callable[[], None]) -> None:
        """Call this once all that waits is on disk. If that fails, it is not called."""
        self._batches.commit().add_done_callback(
            lambda done: None if done.exception() else callback()
        )

    def append_nowait(self, entry: Record) -> None:
        """Record what has already happened. If the write fails, it is tried again."""
        self._batches.add_nowait(_writable(entry))

    async def change(self, change: Change) -> None:
        """Commit a change together with the records that it returns, and put it in force."""
        authenticator = authenticator_of(self._database.backend.engine)

        def write(connection: Connection) -> tuple[Sequence[Record], int]:
            # Locking the head first also makes changes take turns, across processes.
            head = self._chain.head(connection, lock=True)
            with authenticator.changing_manifest(connection, head) as manifest:
                entries = change(connection)
            self._chain.append(connection, head, entries)
            return entries, manifest.version

        try:
            entries, version = await self._database.write(write, may_use_reserve=True)
        finally:
            self._batches.unsigned = True  # The write goes on even if its caller is cancelled.
        self._batches.count_decisions(entries)
        authenticator.note_committed(version)
        await self._snapshot.refresh()

    async def with_head(self, work: Callable[[Connection, Head], T]) -> T:
        """One transaction that holds the head's lock. `work` signs whatever it appends."""
        return await self._database.write(
            lambda connection: work(connection, self._chain.head(connection, lock=True)),
            may_use_reserve=True,
        )

    async def checkpoint(self, *, fresh: bool = False) -> int:
        """Make the log end with a checkpoint, and return its `seq`."""

        def write(connection: Connection, head: Head) -> int:
            last = select(audit_records.c.action_type).where(audit_records.c.seq == head.seq)
            if fresh or connection.scalar(last) != "checkpoint":
                self._chain.checkpoint(connection, head)
            return head.seq

        if self._batches.unwritten:
            await self._flush()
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
        """Raises Unavailable if a write fails. One that was just tried counts."""
        if time.monotonic() - self._batches.last_attempt > _PROBE_SECONDS:
            await self._batches.commit()
        if self._batches.problem:
            raise Unavailable(self._batches.problem)

    @property
    def problem(self) -> str | None:
        """Why the last write failed, if it did."""
        return self._batches.problem

    @property
    def failing(self) -> bool:
        return self._batches.problem is not None

    async def keep_signed(self) -> None:
        """Write checkpoints and retry what is waiting, until cancelled."""
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            with suppress(Unavailable):
                if self._batches.problem:
                    await self._flush()
                if self._batches.unsigned:
                    await self.checkpoint()

    async def close(self) -> None:
        with suppress(Unavailable):
            await self._flush()
            if self._batches.unsigned:
                await self.checkpoint()
        if self._batches.unwritten:
            logger.error("%d audit records could not be written", self._batches.unwritten)

    async def _flush(self) -> None:
        """Write what waits. On a full disk it goes on waiting, and the rest can still be signed."""
        with suppress(DiskFull):
            await self._batches.commit()


def _writable(entry: Record) -> Record:
    """Encode it now, so that bad text fails its own caller and not a whole batch."""
    try:
        encode(entry)
    except UnicodeEncodeError:
        raise InvalidInput("the request holds text that is not valid Unicode") from None
    return entry


@dataclass(slots=True)
class _ConditionalRecord:
    """A record that is appended only if its `write` succeeds."""

    entry: Record
    write: Write
    refusal: GatewayError | None = None


def _attempt_each(connection: Connection, records: list[_ConditionalRecord]) -> list[Record]:
    for record in records:
        try:
            with driver.savepoint(connection):
                record.entry = record.write(connection, record.entry)
        except GatewayError as error:
            record.refusal = error
    return [record.entry for record in records if not record.refusal]


class _Batch:
    """The records of one transaction."""

    def __init__(self) -> None:
        self.unawaited: list[Record] = []  # Nobody waits for these, so a failure keeps them.
        self.decisions: list[Record] = []
        self.groups: dict[GroupWrite[Any], list[Any]] = {}
        self.waiters: list[asyncio.Future[None]] = []
        self.refused = 0  # Requests that were refused while the log failed.
        self.is_due = False

    @property
    def requests(self) -> int:
        """How many requests go unrecorded if this batch is not written."""
        return self.refused + len(self.decisions) + sum(map(len, self.groups.values()))

    def entries(self) -> list[Record]:
        gap = {"requests_refused": self.refused}
        outage = [records.record("MANAGEMENT", "log_outage", gap, {})] if self.refused else []
        return outage + self.unawaited + self.decisions


class Batches:
    """Group commit. One batch is written while the next one fills."""

    def __init__(self, database: Database, chain: Chain, metrics: Metrics) -> None:
        self.problem: str | None = None
        self.last_attempt = 0.0
        self.manifest_mac = ""  # As the last batch found it.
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
        return len(self._next.unawaited)

    def commit(
        self, entry: Record | None = None, member: tuple[GroupWrite[T], T] | None = None
    ) -> asyncio.Future[None]:
        """Done once the record, and all before it, are on disk. Fails with Unavailable."""
        batch, done = self._next, asyncio.get_running_loop().create_future()
        batch.waiters.append(done)
        if entry:
            batch.decisions.append(entry)
        if member:
            batch.groups.setdefault(member[0], []).append(member[1])
        if self._is_overdue:
            self._refuse_waiting(_OVERDUE)
        elif not batch.is_due:
            self._make_due()
        return done

    def add_nowait(self, entry: Record) -> None:
        self._next.unawaited.append(entry)
        if self._linger is None:
            loop = asyncio.get_running_loop()
            self._linger = loop.call_later(_LINGER_SECONDS, self._stop_lingering)

    def count_decisions(self, committed: Iterable[Record]) -> None:
        for entry in committed:
            if decision := entry.get("decision"):
                kind = entry["action_type"]
                self._metrics.decisions.add((kind, _LABELS[decision]))
                for detector, count in entry[kind].get("found", {}).items():
                    self._metrics.findings.add((kind, detector), count)

    def _stop_lingering(self) -> None:
        self._linger = None
        if self._next.unawaited:
            self._make_due()

    def _make_due(self) -> None:
        self._next.is_due = True
        if not self._is_writing:
            self._is_writing = True
            asyncio.get_running_loop().call_soon(self._gather, time.monotonic())

    def _gather(self, began: float, last_size: int = 0, size_before: int = 0) -> None:
        """Write once no call has joined for two turns: one reads a request, the next decides it."""
        size = len(self._next.waiters)
        if size == size_before or time.monotonic() - began > _MAX_GATHER_SECONDS:
            self._write()
        else:
            asyncio.get_running_loop().call_soon(self._gather, began, size, last_size)

    def _write(self) -> None:
        batch, self._next = self._next, _Batch()
        entries, began = batch.entries(), time.monotonic()

        def append(connection: Connection) -> None:
            for write, items in batch.groups.items():
                entries.extend(write(connection, items))
            # Read only now, since a write that changes the manifest changes the head.
            head = self._chain.head(connection, lock=True)
            self._chain.append(connection, head, entries)
            self.manifest_mac = head.manifest_mac

        writing = self._database.submit_short(append)
        deadline = writing.get_loop().call_later(self._database.patience, self._give_up, batch)
        writing.add_done_callback(lambda _: deadline.cancel())
        writing.add_done_callback(partial(self._on_written, batch, entries, began))

    def _on_written(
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
        self._next.unawaited[:0] = batch.unawaited
        self._next.refused += batch.requests
        self._refuse_waiting(
            problem, batch, DiskFull if isinstance(error, DiskFull) else Unavailable
        )

    def _give_up(self, batch: _Batch) -> None:
        """Refuse the calls of an overdue write. It may yet succeed, so it keeps its records."""
        logger.error("%s; calls are refused", _OVERDUE)
        self._is_overdue = True
        self._refuse_waiting(_OVERDUE, batch)

    def _refuse_waiting(
        self, problem: str, failed: _Batch | None = None, kind: type[Unavailable] = Unavailable
    ) -> None:
        """Refuse the calls queued behind a failing write now, and not a timeout later."""
        self.problem = problem
        behind, self._next = self._next, _Batch()
        self._next.unawaited = behind.unawaited
        self._next.refused = behind.requests
        for done in behind.waiters + (failed.waiters if failed else []):
            if not done.done():
                done.set_exception(kind(problem))

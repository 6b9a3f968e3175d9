"""Group commit: all the records that are waiting when a transaction begins share its sync."""

import asyncio
import logging
import time
from collections import deque
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection

from gateway.audit import records
from gateway.audit.chain import Chain
from gateway.audit.records import Record
from gateway.errors import GatewayError, Unavailable
from gateway.store.database import Database

logger = logging.getLogger(__name__)
T = TypeVar("T")
_Awaited = tuple[Record | None, asyncio.Future[None]]

# An outcome waits this long for a decision to share its sync with. The promise is 100 ms.
_LINGER_SECONDS = 0.02


@dataclass(slots=True)
class _Batch:
    refused: int  # Requests that were refused while the log failed, which it is to record.
    trailing: list[Record] = field(default_factory=list)
    awaited: list[_Awaited] = field(default_factory=list)
    written: int = 0


class Batches:
    """The writing thread takes its records itself, so it never waits for the event loop's turn."""

    def __init__(self, database: Database, chain: Chain) -> None:
        self.problem: str | None = None
        self.last_attempt = 0.0
        self.unsigned = True  # The last run may have been killed before its checkpoint.
        self._database = database
        self._chain = chain
        self._awaited: deque[_Awaited] = deque()
        self._trailing: deque[Record] = deque()
        self._queued: _Batch | None = None  # It is submitted, and has not yet taken its records.
        self._linger: asyncio.TimerHandle | None = None
        self._refused = 0

    @property
    def unwritten(self) -> int:
        return len(self._trailing)

    def commit(self, entry: Record | None = None) -> asyncio.Future[None]:
        """Done once the record, and all before it, are on disk. Fails with Unavailable."""
        done = asyncio.get_running_loop().create_future()
        self._awaited.append((entry, done))
        self._submit()
        return done

    def trail(self, entry: Record) -> None:
        self._trailing.append(entry)
        if self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(
                _LINGER_SECONDS, self._stop_lingering
            )

    def _stop_lingering(self) -> None:
        self._linger = None
        if self._trailing:
            self._submit()

    def _submit(self) -> None:
        if self._queued is None:
            batch = self._queued = _Batch(self._refused)
            self._refused = 0
            writing = self._database.submit(partial(self._write, batch))
            writing.add_done_callback(partial(self._settle, batch))

    def _write(self, batch: _Batch, connection: Connection) -> None:
        head = self._chain.head(connection, lock=True)
        self._queued = None  # Before taking them, so that no record is left without a batch.
        batch.trailing, batch.awaited = _drained(self._trailing), _drained(self._awaited)
        entries = batch.trailing + [entry for entry, _ in batch.awaited if entry]
        if batch.refused:
            gap = {"requests_refused": batch.refused}
            entries.insert(0, records.record("MANAGEMENT", "log_outage", gap, {}))
        if entries or batch.awaited:  # With no record it is a probe, and still really writes.
            self._chain.append(connection, head, entries)
        batch.written = len(entries)

    def _settle(self, batch: _Batch, writing: asyncio.Future[None]) -> None:
        self.last_attempt = time.monotonic()
        if (error := writing.exception()) is not None:
            return self._fail(batch, error)
        if batch.written:  # An empty write can succeed where one that adds records would not.
            self.problem, self.unsigned = None, True
        elif not self._trailing and not self._refused:
            self.problem = None
        for _, done in batch.awaited:
            if not done.cancelled():
                done.set_result(None)
        return None

    def _fail(self, batch: _Batch, error: BaseException) -> None:
        expected = isinstance(error, GatewayError)
        problem = f"the audit log cannot be written: {error if expected else 'internal error'}"
        if problem != self.problem:
            logger.error("%s; calls are refused", problem, exc_info=None if expected else error)
        self.problem = problem
        if self._queued is batch:
            self._queued = None
        self._trailing.extendleft(reversed(batch.trailing))
        # Those who queued behind a failing write are refused now, not a timeout later.
        awaited = batch.awaited + _drained(self._awaited)
        self._refused += batch.refused + sum(1 for entry, _ in awaited if entry)
        for _, done in awaited:
            if not done.cancelled():
                done.set_exception(Unavailable(problem))


def _drained(waiting: deque[T]) -> list[T]:
    """Each item goes to exactly one taker, also if both threads take at once."""
    taken = []
    try:
        while True:
            taken.append(waiting.popleft())
    except IndexError:
        return taken

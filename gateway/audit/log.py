"""The writing side of the log: group commits, checkpoints, and changes that carry their record."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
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

logger = logging.getLogger(__name__)

T = TypeVar("T")
Change = Callable[[Connection], Sequence[Record]]

# An outcome waits this long for a decision to share its sync with. The promise is 100 ms.
_LINGER_SECONDS = 0.02
_CHECKPOINT_SECONDS = 3.0
_PROBE_SECONDS = 0.5


class AuditLog:
    def __init__(self, database: Database, chain: Chain, snapshot: Snapshot) -> None:
        self._database = database
        self._chain = chain
        self._snapshot = snapshot
        self._awaited: list[tuple[Record | None, asyncio.Future[None]]] = []
        self._trailing: list[Record] = []
        self._flusher: asyncio.Task[None] | None = None
        self._linger: asyncio.TimerHandle | None = None
        self._unsigned = True  # The last run may have been killed before its checkpoint.
        self._problem: str | None = None
        self._key_missing = False
        self._refused = 0
        self._last_attempt = 0.0

    async def commit(self, entry: Record) -> None:
        """Return once the record is synced to disk. Raises Unavailable if it cannot be."""
        await self._next_commit(_writable(entry))

    def follow_with(self, entry: Record) -> None:
        """Record what has already happened. If the log fails, it is kept and tried again."""
        self._trailing.append(_writable(entry))
        if self._linger is None:
            self._linger = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._flush_soon)

    async def change(self, change: Change) -> None:
        """Commit a change together with the records that it returns, and put it in force."""

        def write(connection: Connection) -> None:
            # Locking the head first also makes changes take turns, across processes.
            head = self._chain.head(connection, lock=True)
            self._chain.append(connection, head, change(connection))

        try:
            await self._database.write(write)
        finally:
            self._unsigned = True  # The write goes on even if its caller is cancelled.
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

        if self._trailing:
            await self._next_commit()
        self._unsigned = False
        try:
            seq = await self.with_head(write)
        except BaseException as error:
            self._unsigned = True
            if isinstance(error, KeyMissing) and not self._key_missing:
                self._key_missing = True
                logger.error("%s", error)
            raise
        self._key_missing = False
        return seq

    async def require_writable(self) -> None:
        """Try a real write, unless one was just tried."""
        if time.monotonic() - self._last_attempt > _PROBE_SECONDS:
            await self._write([])
        if self._problem:
            raise Unavailable(self._problem)

    @property
    def failing(self) -> bool:
        return self._problem is not None

    async def keep_signed(self) -> None:
        """Write checkpoints and retry what is waiting, until cancelled."""
        while True:
            await asyncio.sleep(_CHECKPOINT_SECONDS)
            with suppress(Unavailable):
                if self._problem:
                    await self._next_commit()
                if self._unsigned:
                    await self.checkpoint()

    async def close(self) -> None:
        await self._flush_soon()
        if self._unsigned:
            with suppress(Unavailable):
                await self.checkpoint()
        if self._trailing:
            logger.error("%d audit records could not be written", len(self._trailing))

    async def _next_commit(self, entry: Record | None = None) -> None:
        """Wait for one commit, not for the flusher, which never ends under steady load."""
        done = asyncio.get_running_loop().create_future()
        self._awaited.append((entry, done))
        self._flush_soon()
        await done

    def _flush_soon(self) -> asyncio.Task[None]:
        if self._linger:
            self._linger.cancel()
            self._linger = None
        if self._flusher is None or self._flusher.done():
            self._flusher = asyncio.create_task(self._flush())
        return self._flusher

    async def _flush(self) -> None:
        # Whatever arrives during one commit goes into the next, so concurrent calls share a sync.
        while True:
            awaited, self._awaited = self._awaited, []
            trailing, self._trailing = self._trailing, []
            entries = trailing + [entry for entry, _ in awaited if entry]
            problem = await self._write(entries) if entries or self._problem else None
            if problem:
                self._trailing[:0] = trailing
                # Those who queued behind a failing write are refused now, not a timeout later.
                awaited, self._awaited = awaited + self._awaited, []
                self._refused += sum(1 for entry, _ in awaited if entry)
            for _, done in awaited:
                if done.cancelled():
                    continue
                if problem:
                    done.set_exception(Unavailable(problem))
                else:
                    done.set_result(None)
            if problem or not (self._awaited or (self._trailing and self._linger is None)):
                return

    async def _write(self, entries: list[Record]) -> str | None:
        refused, self._refused = self._refused, 0
        if refused:
            gap = records.record("MANAGEMENT", "log_outage", {"requests_refused": refused}, {})
            entries = [gap, *entries]

        def write(connection: Connection) -> None:
            self._chain.append(connection, self._chain.head(connection, lock=True), entries)

        try:
            await self._database.write(write)
        except Exception as error:
            expected = isinstance(error, GatewayError)
            problem = f"the audit log cannot be written: {error if expected else 'internal error'}"
            if problem != self._problem:
                logger.error("%s; calls are refused", problem, exc_info=not expected)
            self._problem = problem
            self._refused += refused
        else:
            # An empty write can succeed where one that adds records would not.
            if entries or not self._trailing:
                self._problem = None
            self._unsigned = self._unsigned or bool(entries)
        self._last_attempt = time.monotonic()
        return self._problem


def _writable(entry: Record) -> Record:
    """A record that cannot be encoded fails its own caller, not the batch that it would join."""
    try:
        encode(entry)
    except UnicodeEncodeError:
        raise InvalidInput("the request holds text that is not valid Unicode") from None
    return entry

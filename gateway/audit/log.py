"""The writing side of the log: records, checkpoints, and changes that carry their record."""

import asyncio
import logging
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

from sqlalchemy import Connection, select

from gateway.audit.batches import Batches
from gateway.audit.chain import Chain, Head
from gateway.audit.key_file import KeyMissing
from gateway.audit.records import Record
from gateway.errors import InvalidInput, Unavailable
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

    def follow_with(self, entry: Record) -> None:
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

"""Removes the oldest records, once the caller has shown that it holds a copy of them."""

import asyncio
import hashlib
import time
from dataclasses import asdict, dataclass
from datetime import timedelta
from functools import partial

from sqlalchemy import Connection, delete, func, select

from gateway import clock
from gateway.audit import records
from gateway.audit.chain import Chain, Head
from gateway.audit.log import AuditLog
from gateway.audit.periods import Period
from gateway.audit.stored import checked_lines
from gateway.audit.verify import Damage, Verifier
from gateway.children.pool import ChildPool
from gateway.errors import Conflict
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.tables import audit_records

_BATCH = 500
_CLOCK_SKEW = timedelta(minutes=5)
_column = audit_records.c


@dataclass(frozen=True)
class RecordRange:
    """An inclusive range of records, by `seq`."""

    first_seq: int
    last_seq: int


@dataclass(frozen=True)
class Archive(RecordRange):
    """An exported range of records, with its file's name and digest."""

    archive_name: str
    archive_sha256: str


class Pruning:
    """Plans and carries out the deletion of archived records."""

    def __init__(
        self, log: AuditLog, database: Database, chain: Chain, analyses: ChildPool | None = None
    ) -> None:
        self._analyses = analyses or ChildPool.for_analysis(Settings())
        self._log = log
        self._database = database
        self._chain = chain

    async def plan(self, before: str) -> RecordRange | None:
        """The range from the last archive's end to the last checkpoint with only older records."""
        older = Period.parse(None, before)

        def find(connection: Connection) -> RecordRange | None:
            head = self._chain.head(connection, lock=False)
            kept = _first_kept(connection, head, older)
            cut = connection.scalar(
                select(_column.seq)
                .where(_column.seq.between(head.pruned_seq + 1, kept - 1))
                .where(_column.action_type == "checkpoint", *older.conditions())
                .order_by(_column.seq.desc())
                .limit(1)
            )
            return RecordRange(head.pruned_seq + 1, cut) if cut else None

        return await self._database.read(find)

    async def blocked_by(self, before: str) -> int | None:
        """The `seq` of a newer record that keeps older ones, which follow it, from being pruned."""
        older = Period.parse(None, before)

        def find(connection: Connection) -> int | None:
            head = self._chain.head(connection, lock=False)
            kept = _first_kept(connection, head, older)
            return kept if older.spans(connection, kept, head.seq) else None

        return await self._database.read(find)

    async def prune(self, archive: Archive, username: str) -> int:
        """Check the archive and delete its records. Returns the `log_prune` record's `seq`."""
        head = await self._database.read(partial(self._chain.head, lock=False))
        details = await self._analyses.run(_check_archive, self._database, head, archive)

        def record_prune(connection: Connection, head: Head) -> int:
            _require_next(head, archive)
            head.pruned_seq = archive.last_seq
            entry = records.management("log_prune", username, "audit", **asdict(archive), **details)
            self._chain.append(connection, head, [entry])
            seq = head.seq
            self._chain.checkpoint(connection, head)
            return seq

        seq = await self._log.with_head(record_prune)
        await self.delete_archived()
        return seq

    async def delete_archived(self) -> None:
        """Delete the archived records in batches. This also finishes an interrupted prune."""

        def batch_end(connection: Connection) -> int | None:
            pruned = self._chain.head(connection, lock=False).pruned_seq
            first = connection.scalar(select(func.min(_column.seq)))
            return None if first is None or first > pruned else min(first + _BATCH - 1, pruned)

        while (last := await self._database.read(batch_end)) is not None:
            started = time.monotonic()
            await self._delete_through(last)
            await asyncio.sleep(time.monotonic() - started)  # Let other processes write.

    async def _delete_through(self, last: int) -> None:
        batch = delete(audit_records).where(_column.seq <= last)
        await self._database.write(
            lambda connection: connection.execute(batch).close(), may_use_reserve=True
        )


def _check_archive(database: Database, head: Head, archive: Archive) -> dict[str, str | None]:
    """Runs in a child process."""
    _require_next(head, archive)
    span = archive.first_seq, archive.last_seq
    verifier, digest = Verifier(head.signers), hashlib.sha256()
    try:
        with database.reading() as connection:
            for line in checked_lines(connection, verifier, span):
                digest.update(line + b"\n")
        verdict = verifier.finish()
    except Damage as damage:
        raise Conflict(f"nothing was pruned, since these records fail: {damage}") from None
    is_whole = (verdict.first_seq, verdict.last_seq) == span
    if not is_whole or digest.hexdigest() != archive.archive_sha256:
        raise Conflict(
            f"nothing was pruned: the archive is not records {span[0]} to {span[1]} of this log"
        )
    return {
        "first_timestamp": verdict.first_timestamp,
        "last_timestamp": verdict.last_timestamp,
        "last_hash": verifier.last_hash,
    }


def _first_kept(connection: Connection, head: Head, older: Period) -> int:
    """The first record that is too new to prune, or the `seq` after the last.

    A time in the future is wrong, so it keeps nothing. It would block every prune until it came.
    """
    newer = Period(older.until, clock.timestamp(clock.now() + _CLOCK_SKEW))
    spans = newer.spans(connection, head.pruned_seq + 1, head.seq)
    return spans[0][0] if spans else head.seq + 1


def _require_next(head: Head, archive: Archive) -> None:
    if archive.first_seq != head.pruned_seq + 1:
        raise Conflict(
            f"nothing was pruned: the next archive starts at record {head.pruned_seq + 1}, "
            f"not {archive.first_seq}; another prune may have come first"
        )

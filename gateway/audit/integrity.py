"""Operations on the audit log's integrity: verification, checkpoints, key rotation and pruning."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, select

from gateway import clock
from gateway.audit.chain import Chain, Head, HeadTampered
from gateway.audit.log import AuditLog
from gateway.audit.pruning import Pruning
from gateway.audit.queries import newest_seq
from gateway.audit.signatures import Signer
from gateway.audit.stored import Progress, find_damage, verify_by_head
from gateway.audit.verifications import Verification, last_recorded, with_records_to_see
from gateway.audit.verify import Verdict
from gateway.children.pool import ChildPool
from gateway.errors import Unavailable
from gateway.protocol import Json
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.tables import audit_records

logger = logging.getLogger(__name__)

_BAD_END = "the log's head does not vouch for its last line"


@dataclass
class SigningKeyRotation:
    """The old and new signing keys' ids, and whether the old private key was deleted."""

    old_key_id: str
    new_key_id: str
    old_key_removed: bool


class LogIntegrity:
    """Verifies the log, signs checkpoints and rotates the key, for the admin API and console."""

    def __init__(
        self, log: AuditLog, database: Database, chain: Chain, analyses: ChildPool | None = None
    ) -> None:
        self.analyses = analyses or ChildPool.for_analysis(Settings())
        self._log = log
        self._database = database
        self._chain = chain
        self._verified: Verification | None = None  # By this process.
        self.pruning = Pruning(log, database, chain, self.analyses)

    async def verify(self, saved: Iterable[Json] = (), progress: Progress | None = None) -> Verdict:
        """Verify the stored log. Damage does not raise: it gives a verdict with `ok` false.

        `progress` is called from another thread.
        """
        saved = list(saved)
        verdict = await self._verify(saved, progress)
        # The fault may lie with the caller's checkpoints, which must not raise an alarm for all.
        await self._remember(await self._verify([], None) if saved and not verdict.ok else verdict)
        return verdict

    async def last_verification(self) -> Verification | None:
        """The newest finding of any replica. It reads a few rows, so a page can poll it."""

        def read(connection: Connection) -> Verification | None:
            known = filter(None, (self._verified, last_recorded(connection)))
            newest = max(known, key=lambda one: one.at, default=None)
            if newest is None or newest.ok:
                try:  # A log whose end is damaged takes no record that would say so.
                    self._chain.require_sound_end(connection)
                except HeadTampered:
                    seq = newest_seq(connection)
                    newest = Verification("", False, f"{_BAD_END}, record {seq}", seq)
            return newest and with_records_to_see(connection, newest)

        return await self._database.read(read)

    async def _remember(self, verdict: Verdict) -> None:
        found = Verification(
            clock.timestamp(),
            verdict.ok,
            verdict.message,
            verdict.bad_seq,
            verdict.first_suspect_seq,
        )
        self._verified = found

        def record(connection: Connection, head: Head) -> None:
            if found.is_news_after(last_recorded(connection)):
                self._chain.append(connection, head, [found.record()])
                self._chain.checkpoint(connection, head)

        with suppress(Unavailable):
            await self._log.with_head(record)

    async def _verify(self, saved: list[Json], progress: Progress | None) -> Verdict:
        with suppress(Unavailable):  # A damaged log cannot be signed, and must still be examined.
            await self._log.checkpoint()
        run = self.analyses.run_with_progress
        try:
            await self.signers()  # A forged head is not even parsed.
            verdict, head_rows = await run(partial(verify_by_head, self._database, saved), progress)
            self._chain.authenticated(head_rows)
        except HeadTampered:
            keys = [one.key.public_bytes_raw() for one in self._chain.signers_on_file()]
            return await run(partial(find_damage, self._database, keys, saved), progress)
        return verdict

    async def checkpoint(self) -> str:
        """Sign a new checkpoint, and return its line."""
        seq = await self._log.checkpoint(fresh=True)
        query = select(audit_records.c.line).where(audit_records.c.seq == seq)
        return str(await self._database.read(lambda connection: connection.scalars(query).one()))

    async def signers(self) -> list[Signer]:
        """Every key that has signed this log, oldest first."""
        return await self._database.read(
            lambda connection: self._chain.head(connection, lock=False).signers
        )

    async def rotate_key(self, username: str) -> SigningKeyRotation:
        """The file holds both keys until the change is committed, so a crash loses nothing."""

        def rotate(connection: Connection, head: Head) -> list[Signer]:
            self._chain.rotate(connection, head, username)
            return head.signers

        *_, old, new = await self._log.with_head(rotate)
        return SigningKeyRotation(old.id, new.id, await self._log.with_head(self._destroy_retired))

    async def finish_interrupted(self) -> None:
        """Finish a key rotation or a prune that a crash interrupted."""
        with suppress(Unavailable):  # The log's writer reports that.
            is_rotated = len(await self.signers()) > 1
            if is_rotated and not await self._log.with_head(self._destroy_retired):
                logger.warning("%s still holds a retired key", self._chain.key_file.path)
            await self.pruning.delete_archived()

    def _destroy_retired(self, _: Connection, head: Head) -> bool:
        # Runs under the head's lock, so that only one process rewrites the file at a time.
        return self._chain.key_file.destroy([one.id for one in head.signers[:-1]])

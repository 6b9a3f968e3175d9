"""What lets a reviewer trust the log."""

from contextlib import suppress

from gateway.audit.chain import Chain
from gateway.audit.log import AuditLog
from gateway.audit.stored import verify_stored
from gateway.audit.verify import Verdict
from gateway.errors import Unavailable
from gateway.keys import Keys
from gateway.store.database import Database


class Evidence:
    def __init__(self, log: AuditLog, database: Database, chain: Chain, keys: Keys) -> None:
        self._log = log
        self._database = database
        self._chain = chain
        self.public_key = keys.signing.public_key()

    async def verify(self) -> Verdict:
        checkpoint = None
        with suppress(Unavailable):  # A damaged log cannot be signed, and must still be examined.
            checkpoint = await self._log.checkpoint()
        return await self._database.read(
            lambda connection: verify_stored(connection, self._chain, [self.public_key], checkpoint)
        )

"""`serve --config`: applies a folder whenever it changes.

It polls, since file notifications do not work across bind mounts and network volumes.
"""

import asyncio
import logging
from pathlib import Path

from gateway.errors import GatewayError, Unavailable
from gateway.policy.compile.findings import Finding
from gateway.revisions import folder
from gateway.revisions.compiler import RevisionRejected
from gateway.revisions.service import SYSTEM_USER, Revisions
from gateway.settings import Settings
from gateway.text import printable

logger = logging.getLogger(__name__)

# A folder must be unchanged for this long before it is read, so that no half-written file is.
_POLL_SECONDS = 0.4
_UNREADABLE = "unreadable"


class FolderFollower:
    """Watches a policy folder, and applies each change to it."""

    def __init__(self, path: Path, revisions: Revisions, settings: Settings) -> None:
        self._path = revisions.followed = path.absolute()
        self._revisions = revisions
        self._settings = settings
        self._handled: object = None

    async def start(self) -> None:
        """Apply the folder. If it is refused, raise, unless a non-starter revision can stay."""
        revisions, self._handled = self._revisions, await self._fingerprint()
        starter = folder.revision_id(revisions.starter_files())
        has_own = revisions.has_policy and revisions.policy.revision != starter
        if (refusal := await self._reload()) and not (has_own and self._path.is_dir()):
            raise refusal
        self._report(refusal)

    async def follow(self) -> None:
        """Runs until cancelled."""
        seen, last_failure = self._handled, ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await self._fingerprint()
            if seen == before and seen != self._handled:
                handled, self._handled = self._handled, seen
                try:
                    self._report(await self._reload())
                    last_failure = ""
                except Unavailable as failure:
                    self._handled = handled  # The database or the host failed: try again.
                    if failure.message != last_failure:
                        self._report(failure)
                    last_failure = failure.message

    async def _fingerprint(self) -> object:
        return await asyncio.to_thread(folder.fingerprint, self._path)

    async def _reload(self) -> GatewayError | None:
        try:
            files = await asyncio.to_thread(folder.read_folder, self._path, self._settings)
            if await self._fingerprint() != self._handled and self._revisions.has_policy:
                return None  # It changed while it was read, so a later poll reads it again.
            applied = await self._revisions.sync(files, SYSTEM_USER)
        except Unavailable:
            raise
        except GatewayError as refusal:
            if not isinstance(refusal, RevisionRejected):
                findings = [Finding("policies", 0, refusal.message)]
                await self._revisions.note_rejection(_UNREADABLE, findings, SYSTEM_USER)
            return refusal
        if applied.changed:
            logger.info("revision %s is now in force", applied.policy.revision)
        for warning in applied.warnings[:20]:
            logger.warning("%s", printable(str(warning)))
        return None

    def _report(self, refusal: GatewayError | None) -> None:
        if refusal:
            revision = self._revisions.policy.revision
            logger.error("%s; revision %s stays in force", printable(refusal.message), revision)

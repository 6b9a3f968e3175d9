"""`serve --config`: applies a folder whenever it changes.

It polls, since file notifications do not work across bind mounts and network volumes.
"""

import asyncio
import logging
from pathlib import Path
from typing import NamedTuple

from gateway.errors import GatewayError, Unavailable
from gateway.policy.compile.findings import Finding, Rejected
from gateway.revisions import folder, provenance
from gateway.revisions.compiler import RevisionRejected
from gateway.revisions.provenance import Provenance
from gateway.revisions.service import SYSTEM_USER, Revisions
from gateway.settings import Settings
from gateway.text import printable

logger = logging.getLogger(__name__)

# A folder must be unchanged for this long before it is read, so that no half-written file is.
_POLL_SECONDS = 0.4
# If the policies change and change.yaml does not, whatever wrote them may be about to write it.
_POLLS_FOR_PROVENANCE = 8
_COMPARED_EVENTS = 1000
_UNREADABLE = "unreadable"


class _Fingerprint(NamedTuple):
    revision: object = None
    provenance: object = None


class FolderFollower:
    """Watches a policy folder, and applies each change to it."""

    def __init__(self, path: Path, revisions: Revisions, settings: Settings) -> None:
        self._path = revisions.followed = path.absolute()
        self._revisions = revisions
        self._settings = settings
        self._handled = _Fingerprint()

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
        seen, quiet_polls, last_failure = self._handled, 0, ""
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            before, seen = seen, await self._fingerprint()
            quiet_polls = quiet_polls + 1 if seen == before else 0
            is_behind = seen.provenance and seen.provenance == self._handled.provenance
            if seen != self._handled and quiet_polls >= (_POLLS_FOR_PROVENANCE if is_behind else 1):
                handled, self._handled = self._handled, seen
                try:
                    self._report(await self._reload())
                    last_failure = ""
                except Unavailable as failure:
                    self._handled = handled  # The database or the host failed: try again.
                    if failure.message != last_failure:
                        self._report(failure)
                    last_failure = failure.message

    async def _fingerprint(self) -> _Fingerprint:
        return await asyncio.to_thread(
            lambda: _Fingerprint(folder.fingerprint(self._path), provenance.fingerprint(self._path))
        )

    async def _reload(self) -> GatewayError | None:
        try:
            files = await asyncio.to_thread(folder.read_folder, self._path, self._settings)
            stated = await asyncio.to_thread(provenance.read, self._path)
            if await self._fingerprint() != self._handled and self._revisions.has_policy:
                return None  # It changed while it was read, so a later poll reads it again.
            stated = await self._unless_left_over(stated, files)
            applied = await self._revisions.sync(files, SYSTEM_USER, provenance=stated)
        except Rejected as malformed:
            await self._revisions.note_rejection(_UNREADABLE, [malformed.finding], SYSTEM_USER)
            return RevisionRejected([malformed.finding])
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

    async def _unless_left_over(self, stated: Provenance, files: dict[str, str]) -> Provenance:
        """A file that nobody updated must not credit these policies to an earlier commit."""
        described = [
            event.revision
            for event in (await self._revisions.history(_COMPARED_EVENTS) if stated else ())
            if event.status != "rejected" and Provenance(event.message, event.source) == stated
        ]
        if not described or await self._revisions.id_of(files) in described:
            return stated
        logger.warning("%s is left out: it describes revision %s", provenance.FILE, described[0])
        return provenance.UNKNOWN

    def _report(self, refusal: GatewayError | None) -> None:
        if refusal:
            revision = self._revisions.policy.revision
            logger.error("%s; revision %s stays in force", printable(refusal.message), revision)

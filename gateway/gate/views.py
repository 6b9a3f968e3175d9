"""Keeps each sandbox's view for as long as what it was made from stays the same."""

import asyncio
import operator
from dataclasses import dataclass, field

from gateway.errors import Unauthenticated
from gateway.gate.links import Links
from gateway.gate.view import NAMED_KINDS, View, owners_of
from gateway.protocol import Era
from gateway.registry.catalog import Catalogs
from gateway.revisions.service import Revisions
from gateway.sandboxes.names import Names
from gateway.sandboxes.service import Sandboxes
from gateway.store.snapshot import Snapshot


@dataclass
class _Kept:
    view: View | None = None
    sources: list[object] = field(default_factory=list)
    checked_at: int = -1
    building: asyncio.Lock = field(default_factory=asyncio.Lock)


class Views:
    def __init__(
        self,
        snapshot: Snapshot,
        revisions: Revisions,
        sandboxes: Sandboxes,
        links: Links,
        names: Names,
    ) -> None:
        self._snapshot = snapshot
        self._revisions = revisions
        self._sandboxes = sandboxes
        self._links = links
        self._names = names
        self._catalogs = Catalogs()
        self._kept: dict[tuple[str, Era], _Kept] = {}
        self._changes = 0

    def outdate(self) -> None:
        """Something changed. Each view is checked against its sources when it is next used."""
        self._changes += 1

    def forget_removed(self) -> None:
        for key in [key for key in self._kept if self._sandboxes.by_id(key[0]) is None]:
            del self._kept[key]

    async def of(self, sandbox_id: str, era: Era) -> View:
        """The view as it is when this returns, so a decision that follows at once is current."""
        self._snapshot.require_current()
        kept = self._kept.get((sandbox_id, era))
        if kept and kept.view and kept.checked_at == self._changes:
            return kept.view
        kept = self._kept.setdefault((sandbox_id, era), _Kept())
        async with kept.building:
            while kept.view is None or kept.checked_at != self._changes:
                await self._update(kept, sandbox_id, era)
            return kept.view

    async def _update(self, kept: _Kept, sandbox_id: str, era: Era) -> None:
        changes, policy = self._changes, self._revisions.policy
        if (sandbox := self._sandboxes.by_id(sandbox_id)) is None:
            raise Unauthenticated("this sandbox was removed")
        servers = {server.name: server for server in self._sandboxes.usable_servers(sandbox)}
        listings = {
            name: connection.listing
            for name, server in servers.items()
            if (connection := self._links.live(sandbox, server, era))
            and connection.listing is not server.listings.get(server.era_for(era))
        }
        sources = [sandbox, policy, *servers.values(), *listings.values()]
        if len(sources) != len(kept.sources) or any(map(operator.is_not, sources, kept.sources)):
            catalogs = {
                name: self._catalogs.of(server, server.era_for(era), listings.get(name))
                for name, server in servers.items()
            }
            wanted = {kind: owners_of(catalogs, kind) for kind in NAMED_KINDS}
            given = await self._names.assign(sandbox_id, wanted)
            kept.view, kept.sources = View(sandbox, era, policy, servers, catalogs, given), sources
        kept.checked_at = changes

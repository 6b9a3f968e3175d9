"""Keeps each sandbox's view for as long as what it was made from stays the same."""

import asyncio
import operator
from dataclasses import dataclass, field

from gateway.errors import Unauthenticated
from gateway.gate.built_ins import BuiltIns
from gateway.gate.links import Links
from gateway.gate.view import NAMED_KINDS, View, owners_of
from gateway.policy.profiles import Profile
from gateway.policy.selection import Policy
from gateway.protocol import Era
from gateway.registry.catalog import NOTHING_LISTED, Catalog, Catalogs
from gateway.registry.server import Server
from gateway.revisions.service import Revisions
from gateway.sandboxes.names import Given, Names
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.store.snapshot import Snapshot
from gateway.upstream.listing import Listing


@dataclass
class _Kept:
    view: View | None = None
    sources: list[object] = field(default_factory=list)
    checked_at: int = -1
    building: asyncio.Lock = field(default_factory=asyncio.Lock)


class Views:
    built_ins: BuiltIns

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
            if view := self._kept.pop(key).view:
                view.policy.forget(view.sandbox.entity)

    async def of(self, sandbox_id: str, era: Era) -> View:
        """The view as it is when this returns, so a decision that follows at once is current."""
        if self._snapshot.is_behind:
            await self._snapshot.caught_up()
        self._snapshot.require_current()
        kept = self._kept.get((sandbox_id, era))
        if kept and kept.view and kept.checked_at == self._changes:
            return kept.view
        kept = self._kept.setdefault((sandbox_id, era), _Kept())
        async with kept.building:
            while kept.view is None or kept.checked_at != self._changes:
                await self._update(kept, sandbox_id, era)
            return kept.view

    async def of_attachable(self, sandbox_id: str, era: Era) -> View:
        """What the sandbox would have with every server that it may add. It is not kept."""
        sandbox = (await self.of(sandbox_id, era)).sandbox
        servers = self._sandboxes.attachable_servers(sandbox)
        catalogs = self._catalogs_of(servers, self._listings(sandbox, servers, era), era)
        unnamed: Given = {kind: {} for kind in NAMED_KINDS}
        return self._view(sandbox, era, self._revisions.policy, servers, catalogs, unnamed)

    async def _update(self, kept: _Kept, sandbox_id: str, era: Era) -> None:
        changes, policy = self._changes, self._revisions.policy
        if (sandbox := self._sandboxes.by_id(sandbox_id)) is None:
            raise Unauthenticated("this sandbox was removed")
        servers = self._sandboxes.usable_servers(sandbox)
        listings = self._listings(sandbox, servers, era)
        sources = [sandbox, policy, *servers, *listings]
        if len(sources) != len(kept.sources) or any(map(operator.is_not, sources, kept.sources)):
            catalogs = self._catalogs_of(servers, listings, era)
            wanted = {kind: owners_of(catalogs, kind) for kind in NAMED_KINDS}
            given = await self._names.assign(sandbox_id, wanted, self._links.authorize_tools())
            kept.view = self._view(sandbox, era, policy, servers, catalogs, given)
            kept.sources = sources
        kept.checked_at = changes

    def _listings(self, sandbox: Sandbox, servers: list[Server], era: Era) -> list[Listing]:
        """What this sandbox's own connections list, or else the registry's copies."""
        listings = []
        for server in servers:
            if not self._links.can_reach(sandbox, server):
                listings.append(NOTHING_LISTED)
            elif connection := self._links.live(sandbox, server, era):
                listings.append(connection.listing)
            else:
                listings.append(server.listings.get(server.era_for(era), NOTHING_LISTED))
        return listings

    def _catalogs_of(
        self, servers: list[Server], listings: list[Listing], era: Era
    ) -> dict[str, Catalog]:
        return {
            server.name: self._catalogs.of(server, server.era_for(era), listing)
            for server, listing in zip(servers, listings, strict=True)
        }

    def _view(
        self,
        sandbox: Sandbox,
        era: Era,
        policy: Policy,
        servers: list[Server],
        catalogs: dict[str, Catalog],
        given: Given,
    ) -> View:
        by_name = {server.name: server for server in servers}
        profile = policy.profiles.get(sandbox.profile) or Profile("static")
        built_ins = self.built_ins.offered(sandbox, profile, by_name)
        return View(sandbox, era, policy, by_name, catalogs, given, built_ins)

"""Gathers what `mcp-find` searches: the servers and tools that the policy shows a sandbox."""

import asyncio
from weakref import WeakKeyDictionary

from gateway.builtins.search import Candidate, WordIndex
from gateway.fairness import in_slices
from gateway.gate.views import ACTION_OF, View
from gateway.protocol import Json
from gateway.registry.catalog import Catalog, Item


class Candidates:
    """Caches each view's candidates, and each catalog's index, for as long as those are in use."""

    def __init__(self) -> None:
        self._by_view: WeakKeyDictionary[View, list[Candidate]] = WeakKeyDictionary()
        self._building: WeakKeyDictionary[View, asyncio.Lock] = WeakKeyDictionary()
        self._indexes: WeakKeyDictionary[Catalog, WordIndex] = WeakKeyDictionary()

    async def of(self, view: View) -> list[Candidate]:
        async with self._building.setdefault(view, asyncio.Lock()):
            if view not in self._by_view:
                found = [await self._one(view, name) async for name in in_slices(view.servers)]
                self._by_view[view] = list(filter(None, found))
            return self._by_view[view]

    async def _one(self, view: View, name: str) -> Candidate | None:
        tools = {
            entry.name: _description_of(entry.item)
            for entry in await view.entries("tools", name)
            if entry.hidden_because is None
        }
        if not tools and not await _shows_anything_else(view, name):
            return None
        server = view.servers[name]
        facts: Json = {"added": name in view.sandbox.servers}
        if keys := server.definition.config_keys:
            facts["config"] = keys | view.sandbox.config_for(server)
        index = await self._index_of(view, name)
        return Candidate(name, server.definition.description, tools, facts, index)

    async def _index_of(self, view: View, server: str) -> WordIndex:
        """Sandboxes share it, so it has the tools that the policy hides too."""
        catalog = view.catalogs[server]
        if catalog not in self._indexes:
            index = WordIndex()
            own = [item for item in view.built_ins.values() if item.server == server]
            async for item in in_slices([*catalog.items["tools"].values(), *own]):
                index.add(item.name, _description_of(item))
            self._indexes[catalog] = index
        return self._indexes[catalog]


def _description_of(item: Item) -> str:
    return str(item.definition.get("description") or "")


async def _shows_anything_else(view: View, server: str) -> bool:
    for kind in ACTION_OF.keys() - {"tools"}:
        if any(entry.hidden_because is None for entry in await view.entries(kind, server)):
            return True
    return False

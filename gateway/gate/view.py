"""What one sandbox has at one moment: its servers, their items, their names, and which are seen."""

import asyncio
import hashlib
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import msgspec

from gateway.gate import translation
from gateway.policy.listing import hidden_because
from gateway.policy.profiles import Profile
from gateway.policy.selection import Policy
from gateway.policy.vocabulary import PRIMORDIAL
from gateway.protocol import Era, Json, encode
from gateway.registry.catalog import Catalog, Item
from gateway.registry.server import Server
from gateway.sandboxes import names
from gateway.sandboxes.sandbox import Sandbox

NAMED_KINDS = ("tools", "prompts")
ACTION_OF = {
    "tools": "invokeTool",
    "prompts": "getPrompt",
    "resources": "readResource",
    "resourceTemplates": "readResource",
}
_SLICE_SECONDS = 0.002


@dataclass(frozen=True, slots=True)
class Entry:
    name: str  # As the sandbox knows it.
    item: Item
    hidden_because: str | None


@dataclass(frozen=True, slots=True)
class Page:
    """A list as it is sent. It is encoded once, however often it is asked for."""

    items: msgspec.Raw
    digest: str
    shown: int
    hidden: int
    servers: frozenset[str]


class View:
    def __init__(
        self,
        sandbox: Sandbox,
        era: Era,
        policy: Policy,
        servers: dict[str, Server],
        catalogs: dict[str, Catalog],
        given: names.Given,
        built_ins: Iterable[Item],
    ) -> None:
        self.sandbox = sandbox
        self.era = era
        self.policy = policy
        self.profile = policy.profiles.get(sandbox.profile) or Profile()
        self.servers = servers
        self.catalogs = catalogs
        self.given = given
        self.built_ins = {item.name: item for item in built_ins}
        # A name never moves, so a built-in that comes late takes a long form like any other tool.
        self._built_in_names = {
            names.long_name((item.server, name)) if name in given["tools"] else name: item
            for name, item in self.built_ins.items()
        }
        self._accepted: dict[str, dict[str, names.Owner]] = {}
        self._pages: dict[str, Page] = {}
        self._paging = asyncio.Lock()

    def find(self, kind: str, name: str) -> Item | None:
        """The tool or prompt that a name stands for, whether or not the policy shows it."""
        if kind == "tools" and name in self._built_in_names:
            return self._built_in_names[name]
        owner = self.given[kind].get(name)
        if owner is None:
            if kind not in self._accepted:
                owners = owners_of(self.catalogs, kind)
                self._accepted[kind] = names.accepted(self.given[kind], owners)
            owner = self._accepted[kind].get(name)
        if owner is None or owner[0] not in self.catalogs:
            return None
        return self.catalogs[owner[0]].items[kind].get(owner[1])

    async def entries(self, kind: str, server: str | None = None) -> list[Entry]:
        """Every item of a kind, or only one server's, whether it is shown or hidden."""
        entries, rest_at = [], time.perf_counter() + _SLICE_SECONDS
        for name, item in self._named_items(kind, server):
            entries.append(Entry(name, item, self.hides(kind, item)))
            if time.perf_counter() > rest_at:  # Other sandboxes' calls go on meanwhile.
                await asyncio.sleep(_SLICE_SECONDS / 2)
                rest_at = time.perf_counter() + _SLICE_SECONDS
        return entries

    def hides(self, kind: str, item: Item) -> str | None:
        if self.profile.enforcement == "audit":
            return None
        is_template = kind == "resourceTemplates"
        principal = self.sandbox.entity
        return hidden_because(
            self.policy, principal, action_on(kind, item), item.entity, any_uri=is_template
        )

    async def page(self, kind: str) -> Page:
        if kind not in self._pages:
            async with self._paging:
                if kind not in self._pages:
                    self._pages[kind] = self._page_of(await self.entries(kind))
        return self._pages[kind]

    async def instructions(self) -> str:
        """Each visible server's instructions. One that shows nothing here tells nothing."""
        texts = {name: one.listing.instructions for name, one in self.catalogs.items()}
        if not any(texts.values()):
            return ""
        visible = set[str]().union(*[(await self.page(kind)).servers for kind in ACTION_OF])
        return "\n\n".join(
            f"### {name}\n\n{text}" for name, text in texts.items() if text and name in visible
        )

    def definition_of(self, entry: Entry) -> Json:
        definition = entry.item.definition
        if entry.name != entry.item.name:
            definition = definition | {"name": entry.name}
        return translation.definition_for(self.era, definition)

    def _named_items(self, kind: str, server: str | None) -> Iterator[tuple[str, Item]]:
        exposed = {owner: name for name, owner in self.given.get(kind, {}).items()}
        for name, catalog in self.catalogs.items():
            for item in catalog.items[kind].values() if server in (None, name) else ():
                yield exposed.get((item.server, item.name), item.name), item
        for name, item in self._built_in_names.items() if kind == "tools" else ():
            if server in (None, item.server):
                yield name, item

    def _page_of(self, entries: list[Entry]) -> Page:
        shown = [entry for entry in entries if entry.hidden_because is None]
        encoded = encode([self.definition_of(entry) for entry in shown])
        digest = hashlib.sha256(encoded).hexdigest()
        servers = frozenset(entry.item.server for entry in shown)
        return Page(msgspec.Raw(encoded), digest, len(shown), len(entries) - len(shown), servers)


def action_on(kind: str, item: Item) -> str:
    return "invokePrimordial" if item.entity.uid.type == PRIMORDIAL else ACTION_OF[kind]


def owners_of(catalogs: dict[str, Catalog], kind: str) -> list[names.Owner]:
    return [(server, name) for server, one in catalogs.items() for name in one.items[kind]]

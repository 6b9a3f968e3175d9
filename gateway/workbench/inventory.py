"""The servers, tools and sandboxes known at one moment."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from msgspec import structs

from gateway.builtins import definitions
from gateway.children.child import as_json
from gateway.policy import vocabulary
from gateway.policy.compile.profiles import Profile
from gateway.protocol import Json
from gateway.registry.catalog import Catalog, Item
from gateway.registry.server import Server
from gateway.sandboxes.names import authorize_tool_of
from gateway.sandboxes.sandbox import Sandbox

_DYNAMIC = (definitions.ADD, definitions.CONFIG_SET, definitions.FIND)
_DYNAMIC_NAMES = frozenset(one["name"] for one in _DYNAMIC)


def items_of(server: Server, kind: str) -> dict[str, Item]:
    found: dict[str, Item] = {}
    for listing in server.listings.values():
        found = Catalog(server, listing).items[kind] | found
    for tool in server.unreviewed.values() if kind == "tools" else ():
        entity = vocabulary.tool(server.entity, tool, reviewed=False)
        found.setdefault(tool["name"], Item(server.name, tool["name"], tool, entity))
    return found


def is_built_in(item: Item) -> bool:
    return item.entity.uid.type == vocabulary.PRIMORDIAL


def label_of(item: Item) -> str:
    return item.name if is_built_in(item) else f"{item.server}/{item.name}"


def profile_obstacle(profile: Profile | None, server: str, built_in: str = "") -> str | None:
    """Why a profile denies its sandboxes a server or a built-in tool, whatever the rules say."""
    if profile is None:
        return "there is no such profile"
    if server and not profile.admits(server):
        return "the profile does not admit the server"
    if built_in in _DYNAMIC_NAMES and profile.mode == "static":
        return "the profile is static"
    return None


@dataclass(frozen=True)
class Inventory:
    """A snapshot of the registered servers and the sandboxes."""

    servers: Mapping[str, Server]
    sandboxes: Mapping[str, Sandbox]

    def __reduce__(self) -> tuple[Any, ...]:
        """For child processes, which need neither a sandbox's token nor its config values."""
        servers = {name: as_json(one, Server) for name, one in self.servers.items()}
        sandboxes = {
            name: structs.replace(one, token_hash="", config={})
            for name, one in self.sandboxes.items()
        }
        return Inventory, (servers, sandboxes)

    @cached_property
    def tools(self) -> dict[str, Item]:
        """By `SERVER/TOOL`, or a built-in tool's name."""
        fixed = (definitions.CODE_MODE, definitions.EXEC, *_DYNAMIC)
        items = [_built_in(one) for one in fixed]
        for name, server in self.servers.items():
            items += self.tools_of(server)
            if tool := authorize_tool_of(server):
                items.append(_built_in(definitions.authorize_tool(tool, name), name))
        items.sort(key=lambda item: (is_built_in(item), label_of(item)))
        return {label_of(item): item for item in items}

    def tools_of(self, server: Server) -> Iterable[Item]:
        return items_of(server, "tools").values()


def _built_in(definition: Json, server: str = "") -> Item:
    return Item(server, definition["name"], definition, vocabulary.primordial(definition["name"]))

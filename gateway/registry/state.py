"""What decisions depend on in a server, in the form that audit records hold.

A record has only what its change replaced. So the state at a past moment is today's with the later
changes undone, which needs no record from before that moment, and survives a prune.
"""

from collections.abc import Iterator
from typing import Any

from gateway.policy.content.masking import redacted
from gateway.policy.content.payload import Payload
from gateway.policy.content.scanner import SECRETS
from gateway.protocol import Json, decode, encode
from gateway.registry.catalog import Catalog, Item
from gateway.registry.comparison import ToolSet
from gateway.registry.server import Server, tools_by_digest
from gateway.upstream.listing import Listing

_MAX_SCHEMA_BYTES = 1 << 20  # In one record, since a server chooses how large they are.
_PROSE = ("description", "title")
_VALUES = ("const", "default", "enum")


def state_of(server: Server) -> Json:
    """`tools` has each tool's versions: those that the server lists, then others that were seen."""
    tools: dict[str, list[Json]] = {}
    listed = {one["name"] for listing in server.listings.values() for one in listing.of("tools")}
    listed |= server.unreviewed_names
    for item in _tools(server):
        attributes = dict(item.entity.attributes)
        schema = _without_prose(item.definition.get("inputSchema") or {})
        version = {"attributes": attributes, "input_schema": schema}
        version |= {} if item.name in listed else {"only_pinned": True}
        if version not in (versions := tools.setdefault(item.name, [])):
            versions.append(version)
    definition = server.definition
    state = {
        "entity": server.entity.to_record(),
        "enabled": server.enabled,
        "repos": definition.repos,
        "shared": definition.shared,
        "tools": tools,
    }
    as_recorded: Json = decode(encode(state))
    return as_recorded


def replaced(before: Server, after: Server | None) -> Json:
    """A record's `previous`: what differed before a change. A tool that is new had no versions."""
    old, new = state_of(before), state_of(after) if after else {"tools": {}}
    names = sorted(old["tools"].keys() | new["tools"].keys())
    tools = {
        name: old["tools"].get(name, [])
        for name in names
        if old["tools"].get(name) != new["tools"].get(name)
    }
    room = _MAX_SCHEMA_BYTES
    for version in (one for versions in tools.values() for one in versions):
        schema = Payload(version["input_schema"])
        if len(schema.raw) <= room and redacted(schema, SECRETS) == schema.value:
            room -= len(schema.raw)
        else:
            del version["input_schema"]
    return {key: value for key, value in old.items() if value != new.get(key)} | {"tools": tools}


def undone(state: Json, previous: Json) -> Json:
    """The state before the change whose record has this `previous`."""
    tools = state.get("tools", {}) | previous.get("tools", {})
    return state | previous | {"tools": {name: one for name, one in tools.items() if one}}


def _tools(server: Server) -> Iterator[Item]:
    """A sandbox's connection may list any tool that is pinned, or that waits for review."""
    listed = tools_by_digest(server.listings.values())
    pinned = ToolSet(listed, server.exempt).lacking(server.pinned or {}).values()
    others = [*server.unreviewed.values(), *pinned]
    for listing in (
        *server.listings.values(),
        *(Listing(items={"tools": [one]}) for one in others),
    ):
        yield from Catalog(server, listing).items["tools"].values()


def _without_prose(node: Any) -> Any:
    """Prose is emptied, not removed: how a schema is read depends on which keywords it has."""
    if isinstance(node, list):
        return list(map(_without_prose, node))
    if not isinstance(node, dict):
        return node
    inner = {key: one if key in _VALUES else _without_prose(one) for key, one in node.items()}
    return inner | {key: "" for key in _PROSE if isinstance(node.get(key), str)}

"""Pins tool definitions, finds those that have changed since, and accepts them."""

import difflib
import hashlib
import json
from collections.abc import Collection, Mapping
from typing import NamedTuple

from msgspec import structs

from gateway.errors import InvalidInput, NotFound, did_you_mean
from gateway.protocol import Json
from gateway.registry import comparison
from gateway.registry.comparison import ToolSet, comparable
from gateway.registry.scanning import has_hidden_text, revealed
from gateway.registry.schemas import MISSING, value_at
from gateway.registry.server import Server, tools_by_digest
from gateway.upstream.probe import Probed

_MAX_WITHDRAWN = 100


class Change(NamedTuple):
    """A tool whose definition is not pinned, with the pinned one that it differs from."""

    tool: str
    pinned: Json | None  # None for a tool that is new.
    seen: Json

    def diff(self) -> list[str]:
        before, after = (
            json.dumps(one, indent=2, sort_keys=True, ensure_ascii=False).split("\n") if one else []
            for one in (self.pinned, self.seen)
        )
        lines = list(difflib.unified_diff(before, after, "pinned", "seen", lineterm="", n=5))
        return list(map(revealed, lines[2:]))

    def exemptable_field(self, server: Server) -> str | None:
        """The field that differs, if there is only one and a reviewer could exempt it."""
        exempt = server.exempt.get(self.tool, ())

        def differing(*also_exempt: str) -> list[str]:
            versions = (self.pinned or self.seen, self.seen)
            before, after = (comparable(one, (*exempt, *also_exempt)) for one in versions)
            return list(comparison.differing_fields(before, after))

        match differing():
            case [field] if self.pinned and not _why_not_exemptable(self.pinned, field):
                return None if differing(field) else field
        return None


def with_listing(server: Server, probed: Probed) -> Server:
    """The server with these listings. Its first listing pins every tool that hides no text."""
    seen = tools_by_digest(probed.listings.values())
    if server.pinned is None:
        instructions = [listing.instructions for listing in probed.listings.values()]
        plain = {key: tool for key, tool in seen.items() if not has_hidden_text(tool)}
        server = structs.replace(server, pinned={} if has_hidden_text(instructions) else plain)
    return structs.replace(
        # Keep earlier unreviewed tools: a server may list them only on a sandbox's connection.
        _with_unreviewed(server, server.unreviewed | seen),
        definition=structs.replace(server.definition, transport=probed.transport),
        listings=probed.listings,
        failure=None,
        stderr=probed.stderr,
    )


def without_withdrawn(server: Server, digests: Collection[str]) -> Server:
    """The server has stopped listing these. They can still be read, but no longer accepted."""
    gone = {tool["name"]: tool for key, tool in server.unreviewed.items() if key in digests}
    withdrawn = dict(list((server.withdrawn | gone).items())[-_MAX_WITHDRAWN:])
    left = {key: tool for key, tool in server.unreviewed.items() if key not in digests}
    return _with_unreviewed(structs.replace(server, withdrawn=withdrawn), left)


def changes(server: Server) -> list[Change]:
    return _changes(server, server.unreviewed.values())


def withdrawn_changes(server: Server) -> list[Change]:
    return _changes(server, [one for one in server.withdrawn.values() if one not in server.known])


def dismissed(before: Server, after: Server) -> list[str]:
    """The names of the tools with a text that was shown for review, and is now forgotten."""
    shown = [change.seen for change in (*changes(before), *withdrawn_changes(before))]
    gone = (tool for tool in shown if tool not in after.known)
    return sorted({tool["name"] for tool in gone} - after.withdrawn.keys())


def digest_of_changes(server: Server) -> str:
    """Identifies the set of unreviewed changes, so that a reviewer accepts only what they saw."""
    return hashlib.sha256(" ".join(sorted(server.unreviewed)).encode()).hexdigest()[:12]


def accepted(
    server: Server, digests: Collection[str], also_listed: Mapping[str, Json] = {}
) -> Server:
    """Pin these tools. Their older versions are unpinned, unless the server still lists them."""
    new = {key: tool for key, tool in server.unreviewed.items() if key in digests}
    names = {tool["name"] for tool in new.values()}
    listed = ToolSet({**tools_by_digest(server.listings.values()), **also_listed}, server.exempt)
    kept = {
        key: tool
        for key, tool in (server.pinned or {}).items()
        if tool["name"] not in names or tool in listed
    }
    server = structs.replace(server, pinned=kept | new, withdrawn={}, shown=())
    return _with_unreviewed(server, server.unreviewed)


def pointer_to(field: str) -> str:
    """A field may also be typed with dots, as in `inputSchema.properties.day.default`."""
    return field if field.startswith("/") else "/" + field.replace(".", "/")


def with_exemption(server: Server, name: str, field: str) -> Server:
    """Let one field of one tool differ from its pinned definition."""
    known = [*(server.pinned or {}).values(), *server.unreviewed.values()]
    if not (versions := [tool for tool in known if tool["name"] == name]):
        advice = did_you_mean(name, [tool["name"] for tool in known])
        raise NotFound(f'there is no tool "{server.name}/{name[:128]}"{advice}')
    if all(problems := [_why_not_exemptable(tool, field) for tool in versions]):
        raise InvalidInput(f'{field[:200]} of "{server.name}/{name}" {problems[-1]}', field="field")
    return _with_exempt(server, name, {*server.exempt.get(name, ()), field})


def without_exemption(server: Server, name: str, field: str) -> Server:
    if field not in server.exempt.get(name, ()):
        advice = f"`cedargate mcp inspect {server.name}` shows what is"
        raise NotFound(f'{field[:200]} of "{server.name}/{name[:128]}" is not exempt; {advice}')
    return _with_exempt(server, name, set(server.exempt[name]) - {field})


def _why_not_exemptable(tool: Json, field: str) -> str | None:
    value = value_at(tool, field)
    if value is MISSING:
        return "does not exist; name a field such as /description"
    if field == "/name" or (field.startswith("/annotations/") and field.endswith("Hint")):
        return "cannot be exempt, because rules decide on it"
    if comparison.holds_fields(value):
        return "holds other fields; name the one that varies"
    if not isinstance(value_at(tool, field.rpartition("/")[0]), dict):
        return "is an item of a list; name the list"
    return None


def _with_exempt(server: Server, name: str, fields: set[str]) -> Server:
    exempt = server.exempt | {name: tuple(sorted(fields))}
    server = structs.replace(server, exempt={key: one for key, one in exempt.items() if one})
    listed = tools_by_digest(server.listings.values())
    server = _with_unreviewed(server, server.unreviewed | listed)
    return server if server.unreviewed else structs.replace(server, shown=())


def _with_unreviewed(server: Server, seen: Mapping[str, Json]) -> Server:
    unreviewed = ToolSet(server.reviewed.lacking(seen), server.exempt).distinct()
    seen_with = {key: one for key, one in server.seen_with.items() if key in unreviewed}
    return structs.replace(server, unreviewed=unreviewed, seen_with=seen_with)


def _changes(server: Server, tools: Collection[Json]) -> list[Change]:
    pinned = {tool["name"]: tool for tool in (server.pinned or {}).values()}
    found = (Change(tool["name"], pinned.get(tool["name"]), tool) for tool in tools)
    return sorted(found, key=lambda change: change.tool)

"""The servers and tools of a past moment."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from gateway.audit.records import details_of
from gateway.policy import vocabulary
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json
from gateway.registry.catalog import Item
from gateway.registry.server import Definition, OAuthOptions, Server
from gateway.registry.state import state_of, undone
from gateway.workbench.history.timeline import Changes, Timeline, change_of
from gateway.workbench.inventory import Inventory


@dataclass(frozen=True)
class PastInventory(Inventory):
    """Its servers have only what decisions depend on. A tool may lack its `inputSchema`."""

    versions: Mapping[str, Mapping[str, list[Item]]]  # By server and tool. The first is listed.
    unknown: Mapping[str, str]  # By the name of a server that is left out, what the log lacks.
    # The servers and names of pinned tools that the gateway's own listing lacked.
    only_pinned: Collection[tuple[str, str]]

    def tools_of(self, server: Server) -> Iterable[Item]:
        tools = self.versions[server.name]
        return (tools[name][0] for name in tools if (server.name, name) not in self.only_pinned)


def inventory_at(
    timeline: Timeline, today: Mapping[str, Server], only: str | None = None
) -> PastInventory:
    servers, versions, unknown = {}, {}, {}
    only_pinned: set[tuple[str, str]] = set()
    for name in [only] if only else sorted({*today, *timeline.servers}):
        state = _state(timeline.servers.get(name, Changes()), today.get(name))
        if isinstance(state, str):
            unknown[name] = f'what server "{name}" was like: {state}'
        elif state:
            entity = Entity.from_record(state["entity"])
            servers[name] = _server(entity, state)
            versions[name] = {
                tool: [_item(entity, one) for one in its] for tool, its in state["tools"].items()
            }
            only_pinned |= {
                (name, tool) for tool, its in state["tools"].items() if "only_pinned" in its[0]
            }
    return PastInventory(servers, {}, versions, unknown, only_pinned)


def _state(changes: Changes, today: Server | None) -> Json | str:
    """Empty if there was no such server. A text says why it is not known."""
    state: Json | str = state_of(today) if today else {}
    for record in reversed(changes.after):
        change, previous = change_of(record), details_of(record).get("previous")
        if change == "added":
            state = {}
        elif change == "removed" and previous is not None:
            state = previous
        elif change in ("enabled", "disabled"):
            state = _undo(state, {"enabled": change == "disabled"})
        elif previous is not None:
            state = _undo(state, previous)
        elif change not in ("checked", "failed", "recovered"):
            state = f"an earlier release wrote record {record['seq']} ({change}) without that"
    if not state and changes.before and change_of(changes.before[-1]) != "removed":
        return "it is gone, and no record removed it"
    return state


def _undo(state: Json | str, previous: Json) -> Json | str:
    return undone(state, previous) if state and isinstance(state, dict) else state


def _server(entity: Entity, state: Json) -> Server:
    attributes = dict(entity.attributes)
    definition = Definition(
        name=entity.uid.id,
        identity_url=attributes["identityURL"],
        command=attributes["command"],
        oauth=OAuthOptions() if attributes["requiresOAuth"] else None,
        repos=tuple(state["repos"]),
        shared=state["shared"],
    )
    return Server(id="", definition=definition, enabled=state["enabled"])


def _item(server: Entity, version: Json) -> Item:
    name = version["attributes"]["name"]
    described = {"type": vocabulary.TOOL, "id": name, "attributes": version["attributes"]}
    entity = Entity.from_record(described | {"server": server.to_record()})
    return Item(server.uid.id, name, {"inputSchema": version.get("input_schema")}, entity)

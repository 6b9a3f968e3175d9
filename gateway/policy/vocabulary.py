"""The MCP namespace: its actions, and the entities that the gateway builds for a request."""

import math
from collections.abc import Iterable, Mapping
from itertools import accumulate
from typing import Any, Literal, NamedTuple

from msgspec import Struct, structs

from gateway.protocol import Json, as_object
from gateway.text import join_tool, split_tool

SANDBOX = "MCP::Sandbox"
USER = "MCP::User"
TEAM = "MCP::Team"
PROFILE = "MCP::Profile"
REPOSITORY = "MCP::Repository"
SERVER = "MCP::Server"
SERVER_GROUP = "MCP::ServerGroup"
TOOL = "MCP::Tool"
RESOURCE = "MCP::Resource"
PROMPT = "MCP::Prompt"
PRIMORDIAL = "MCP::Primordial"
ACTION = "MCP::Action"

TRACK = "track"
CREATE_SANDBOX = "createSandbox"
RECEIVE_RESULT = "receiveResult"
# What a `track` rule with `@on("result")` is compiled to, since it is judged at another time.
TRACK_RESULT = "track of a result"
TRACKING = (TRACK, TRACK_RESULT)

# Who makes a sandbox: an operator, a job's JWT, or a person who signs in.
Origin = Literal["operator", "job", "sign-in"]

# The attributes that every entity of a type is sure to have. A User's come from entities/.
ATTRIBUTES: dict[str, dict[str, type]] = {
    SANDBOX: {"name": str, "profile": str, "mode": str, "agent": str},
    USER: {},
    SERVER: {
        "name": str,
        "type": str,
        "identityURL": str,
        "requiresOAuth": bool,
        "requiresNetwork": bool,
        "command": str,
        "args": list,
    },
    TOOL: {
        "name": str,
        "server": str,
        "readOnly": bool,
        "destructive": bool,
        "idempotent": bool,
        "openWorld": bool,
        "reviewed": bool,
    },
    RESOURCE: {"uri": str, "server": str},
    PROMPT: {"name": str, "server": str},
    PRIMORDIAL: {"name": str},
}

# Entities also have these. Released policies may declare attributes of these names in entities/,
# and then the gateway does not set them.
DERIVED_ATTRIBUTES: dict[str, dict[str, type]] = {
    SANDBOX: {"user": str, "repositories": list},
    SERVER: {
        "confined": bool,
        "readFolders": list,
        "writeFolders": list,
        "foldersWithin": list,
        "allowedHosts": list,
    },
}

# A sandbox has these only as the resource of `createSandbox`. It may lack `lifetime`.
NEW_SANDBOX_ATTRIBUTES = {"origin": "String", "lifetime": "Long"}

# What an entity of each type can be `in`, besides itself.
_ANCESTORS = {
    SANDBOX: {PROFILE, USER, TEAM, REPOSITORY},
    USER: {TEAM},
    PROFILE: {TEAM},
    REPOSITORY: {TEAM},
    TEAM: set(),
    SERVER: {SERVER_GROUP},
    SERVER_GROUP: set(),
    TOOL: {SERVER, SERVER_GROUP},
    RESOURCE: {SERVER, SERVER_GROUP},
    PROMPT: {SERVER, SERVER_GROUP},
    PRIMORDIAL: set(),
    ACTION: set(),
}
ENTITY_TYPES = tuple(_ANCESTORS)


class Action(NamedTuple):
    """An action's principal and resource types, and how it is decided."""

    resource_type: str
    principal_type: str = SANDBOX
    takes_arguments: bool = False
    needs_permit: bool = True
    hidden_by: str | None = None  # The list action whose forbids hide the item.
    must_be_named: bool = False  # A rule whose scope takes any action does not cover it.

    @property
    def is_by_user(self) -> bool:
        """If so, no sandbox asks: no profile or tracker applies, and nobody can approve it."""
        return self.principal_type == USER


ACTIONS = {
    "register": Action(SERVER, principal_type=USER),
    "invokeTool": Action(TOOL, takes_arguments=True, hidden_by="listTools"),
    "invokePrimordial": Action(PRIMORDIAL, takes_arguments=True, hidden_by="listTools"),
    "readResource": Action(RESOURCE, hidden_by="listResources"),
    "getPrompt": Action(PROMPT),
    "sample": Action(SERVER),
    "listRoots": Action(SERVER),
    "listTools": Action(TOOL, takes_arguments=True, needs_permit=False),
    "listResources": Action(RESOURCE, needs_permit=False),
    "subscribeResource": Action(RESOURCE, needs_permit=False),
    TRACK: Action(TOOL, takes_arguments=True, must_be_named=True),
    CREATE_SANDBOX: Action(SANDBOX, principal_type=USER, needs_permit=False, must_be_named=True),
    RECEIVE_RESULT: Action(TOOL, takes_arguments=True, needs_permit=False, must_be_named=True),
    TRACK_RESULT: Action(TOOL, takes_arguments=True, must_be_named=True),
}
PUBLIC_ACTIONS = tuple(name for name in ACTIONS if name != TRACK_RESULT)
RESULT_TYPES = (TOOL, RESOURCE, PROMPT)  # The resource of `receiveResult` can be any of these.
COUNTABLE = ("invokeTool", "readResource", "getPrompt", RECEIVE_RESULT)  # By a tracker.
# By the type of an item, the action of using it.
USED_BY = {
    TOOL: "invokeTool",
    PRIMORDIAL: "invokePrimordial",
    RESOURCE: "readResource",
    PROMPT: "getPrompt",
}
SERVER_TYPES = ("local-stdio", "container-stdio", "remote-dcr", "remote-no-dcr")


def actions_for(action: str) -> tuple[str, ...]:
    """All that must be allowed. A subscription needs `readResource` too."""
    return ("readResource", action) if action == "subscribeResource" else (action,)


def tool_label(typed: str) -> str:
    """`SERVER/TOOL`, for that or `SERVER:TOOL`."""
    return join_tool(*split_tool(typed))


def is_in_label(typed: str, label: str) -> bool:
    """Whether a search for part of a tool's label finds it, in either spelling and any case."""
    return any(one.casefold() in label.casefold() for one in (typed, tool_label(typed)))


class Uid(NamedTuple):
    """A Cedar entity's type and id."""

    type: str
    id: str

    def to_json(self) -> Json:
        return {"type": self.type, "id": self.id}


class Entity(Struct, frozen=True, cache_hash=True):
    """A principal or resource. Hashable, since policy slices are cached by entity."""

    uid: Uid
    attributes: tuple[tuple[str, Any], ...] = ()
    parents: tuple[Uid, ...] = ()
    server: "Entity | None" = None
    tags: tuple[tuple[str, str], ...] = ()

    def to_record(self) -> Json:
        """The entity as an audit record holds it, with enough to replay the decision."""
        described = {**self.uid.to_json(), "attributes": dict(self.attributes)}
        if self.tags:
            described["tags"] = dict(self.tags)
        if self.server:
            return described | {"server": self.server.to_record()}
        return described | {"parents": [parent.to_json() for parent in self.parents]}

    @classmethod
    def from_record(cls, described: Json) -> "Entity":
        attributes = {
            name: tuple(value) if isinstance(value, list) else value
            for name, value in described["attributes"].items()
        }
        if "server" in described:
            server = cls.from_record(described["server"])
            return _item(described["type"], described["id"], server, attributes)
        parents = tuple(Uid(**parent) for parent in described["parents"])
        uid, tags = Uid(described["type"], described["id"]), described.get("tags", {})
        return cls(uid, tuple(attributes.items()), parents, tags=tuple(tags.items()))


def can_be_in(kind: str, other: str) -> bool:
    return kind == other or other in _ANCESTORS.get(kind, ())


def sandbox(
    name: str,
    profile: str = "default",
    mode: str = "dynamic",
    *,
    agent: str = "",
    user: str | None = None,
    teams: Iterable[str] = (),
    repositories: Iterable[str] = (),
    tags: Mapping[str, str] = {},
) -> Entity:
    parents = (
        Uid(PROFILE, profile),
        *([Uid(USER, user)] if user else []),
        *(Uid(TEAM, team) for team in teams),
        *(Uid(REPOSITORY, repository.lower()) for repository in repositories),
    )
    attributes = {"name": name, "profile": profile, "mode": mode, "agent": agent}
    return Entity(Uid(SANDBOX, name), tuple(attributes.items()), parents, tags=tuple(tags.items()))


def new_sandbox(entity: Entity, origin: Origin, lifetime: float | None) -> Entity:
    """A sandbox as the resource of `createSandbox`. `lifetime` is in seconds."""
    seconds = [("lifetime", math.ceil(lifetime))] if lifetime else []
    return structs.replace(entity, attributes=(*entity.attributes, ("origin", origin), *seconds))


def derived_attributes(entity: Entity) -> Json:
    if entity.uid.type == SANDBOX:
        return {
            "user": next((uid.id for uid in entity.parents if uid.type == USER), ""),
            "repositories": [uid.id for uid in entity.parents if uid.type == REPOSITORY],
        }
    # Only a confined server holds its own, which keeps the others' records short.
    own, kinds = dict(entity.attributes), DERIVED_ATTRIBUTES.get(entity.uid.type, {})
    return {name: own.get(name, empty()) for name, empty in kinds.items()}


def user(name: str, teams: Iterable[str] = ()) -> Entity:
    return Entity(Uid(USER, name), parents=tuple(Uid(TEAM, team) for team in teams))


def server(
    name: str,
    kind: str = "local-stdio",
    identity_url: str = "",
    *,
    requires_oauth: bool = False,
    command: str = "",
    args: Iterable[str] = (),
    confinement: Json | None = None,
) -> Entity:
    attributes = {
        "name": name,
        "type": kind,
        "identityURL": identity_url,
        "requiresOAuth": requires_oauth,
        "requiresNetwork": kind.startswith("remote"),
        "command": command,
        "args": tuple(args),
        **(confinement or {}),
    }
    return Entity(Uid(SERVER, name), tuple(attributes.items()))


def confinement(
    read: Iterable[str], write: Iterable[str], hosts: Iterable[str], places: Iterable[str]
) -> Json:
    """A confined server's attributes. `places` says where its folders are, as absolute paths."""
    holders = [{"/", *accumulate(f"/{part}" for part in one.split("/") if part)} for one in places]
    return {
        "confined": True,
        "readFolders": tuple(read),
        "writeFolders": tuple(write),
        "foldersWithin": tuple(sorted(set.intersection(*holders))) if holders else (),
        "allowedHosts": tuple(hosts),
    }


def tool(owner: Entity, definition: Json, *, reviewed: bool) -> Entity:
    # A hint that is missing, or is not a boolean, takes its least trusting value.
    hints = as_object(definition.get("annotations"))
    attributes = {
        "name": definition["name"],
        "readOnly": hints.get("readOnlyHint") is True,
        "destructive": hints.get("destructiveHint") is not False,
        "idempotent": hints.get("idempotentHint") is True,
        "openWorld": hints.get("openWorldHint") is not False,
        "reviewed": reviewed,
    }
    return _item(TOOL, definition["name"], owner, attributes)


def resource(owner: Entity, uri: str) -> Entity:
    return _item(RESOURCE, uri, owner, {"uri": uri})


def prompt(owner: Entity, name: str) -> Entity:
    return _item(PROMPT, name, owner, {"name": name})


def primordial(name: str) -> Entity:
    return Entity(Uid(PRIMORDIAL, name), (("name", name),))


def _item(kind: str, item_id: str, owner: Entity, attributes: Json) -> Entity:
    attributes = attributes | {"server": owner.uid.id}
    return Entity(Uid(kind, item_id), tuple(attributes.items()), (owner.uid,), owner)

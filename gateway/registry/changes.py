"""Changes to servers that are not stored yet. `Registry.commit` stores any number as one."""

import uuid
from dataclasses import dataclass, field

from msgspec import structs

from gateway.registry import pins
from gateway.registry.drafts import Draft
from gateway.registry.server import Server
from gateway.upstream.probe import Probed

# Editing only these needs no new listing, and no OAuth detection.
NON_CONNECTION_FIELDS = {"description", "repos", "timeout", "enabled"}


@dataclass
class _Drafted:
    draft: Draft
    enabled: bool
    decision: str = field(default="", init=False)  # The id of the record that allows it.
    probed: Probed | None = field(default=None, init=False)

    @property
    def name(self) -> str:
        return self.draft.definition.name


@dataclass
class Addition(_Drafted):
    """A new server."""

    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    reconnects = True

    @property
    def server(self) -> Server:
        server = Server(id=self.id, definition=self.draft.definition, enabled=self.enabled)
        return pins.with_listing(server, self.probed) if self.probed else server


@dataclass
class Edit(_Drafted):
    """A new definition for a server. `fields` names what was edited."""

    before: Server
    fields: list[str]

    @property
    def reconnects(self) -> bool:
        return bool(set(self.fields) - NON_CONNECTION_FIELDS) or not self.before.listings

    @property
    def keeps_connections(self) -> bool:
        """Whether it changes nothing that a connection is opened with."""
        old, new = self.before.definition, self.draft.definition
        return (
            set(self.fields) <= NON_CONNECTION_FIELDS
            and self.enabled == self.before.enabled
            and structs.replace(new, description=old.description, repos=old.repos) == old
        )

    @property
    def server(self) -> Server:
        return structs.replace(self.before, definition=self.draft.definition, enabled=self.enabled)


@dataclass(frozen=True)
class Switch:
    """Enables or disables a server. The definition stays, so there is nothing to decide."""

    name: str
    enabled: bool | None
    revision: int | None = None  # If given, the server must still be at it.
    id: str | None = None  # If given, the name must still be this server's.


@dataclass(frozen=True)
class Removal:
    """Removes a server with its pins, typed values and OAuth tokens."""

    name: str
    revision: int | None = None
    id: str | None = None


Registration = Addition | Edit  # These need the policy's `register` decision.
ServerChange = Registration | Switch | Removal

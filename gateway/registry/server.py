"""What is stored about a server. None of it is secret."""

import hashlib
from collections.abc import Iterable
from functools import cached_property

from msgspec import Struct

from gateway.policy import vocabulary
from gateway.policy.vocabulary import Entity
from gateway.protocol import Era, Json, canonical
from gateway.upstream.listing import Listing
from gateway.upstream.target import RemoteTransport


class Definition(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    identity_url: str
    description: str = ""
    shared: bool = False
    timeout: float | None = None

    url: str | None = None
    transport: RemoteTransport = "streamable-http"
    http2: bool = True

    command: str = ""
    executable: str = ""
    args: tuple[str, ...] = ()
    dir: str | None = None

    def entity(self) -> Entity:
        kind = "remote-dcr" if self.url else "local-stdio"
        return vocabulary.server(
            self.name, kind, self.identity_url, command=self.command, args=self.args
        )


class Failure(Struct, frozen=True):
    message: str
    stderr: list[str] = []


class Server(Struct, frozen=True, kw_only=True, eq=False, dict=True, weakref=True):
    id: str
    definition: Definition
    revision: int = 1
    enabled: bool = True
    # The registry's copy of what the server lists, in each era that it speaks.
    listings: dict[Era, Listing] = {}
    # Tool definitions by digest: those that were accepted, and others that have been seen since.
    pinned: dict[str, Json] = {}
    unreviewed: dict[str, Json] = {}
    failure: Failure | None = None
    stderr: list[str] = []

    @property
    def name(self) -> str:
        return self.definition.name

    @cached_property
    def entity(self) -> Entity:
        return self.definition.entity()

    def era_for(self, client_era: Era) -> Era:
        """The client's own era where the server speaks it, since then nothing is translated."""
        return client_era if client_era in self.listings else next(iter(self.listings), client_era)


def digest_of(tool: Json) -> str:
    return hashlib.sha256(canonical(tool)).hexdigest()


def tools_by_digest(listings: Iterable[Listing]) -> dict[str, Json]:
    return {digest_of(tool): tool for listing in listings for tool in listing.of("tools")}

"""Says which connection is meant, and how to open it. A target holds secrets: never log one."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from gateway.protocol import Era
from gateway.upstream.confinement.hosts import Host

RemoteTransport = Literal["streamable-http", "sse"]
SHARED = ""  # The owner of a connection that all sandboxes use.


class Key(NamedTuple):
    """Identifies a connection in the pool."""

    owner: str  # A sandbox's id, or SHARED.
    server: str
    era: Era
    version: Hashable  # Changes with the definition, so that an edit means a new connection.


class Bearer(Protocol):
    """A source of OAuth access tokens."""

    async def token(self) -> str: ...

    async def replace(self, rejected: str, challenge: str) -> str:
        """A token in place of one that the server answered with 401."""


@dataclass(frozen=True, repr=False)
class Confinement:
    """What a confined process gets, besides the system's files. No path has a link in it."""

    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    program: tuple[str, ...] = ()  # Its own files, read-only. One that is gone is left out.
    links: Mapping[str, str] = field(default_factory=dict)  # Those that lead to any of these.
    hidden: tuple[str, ...] = ()  # Covered, where they lie inside what it reads.
    hosts: tuple[Host, ...] = ()
    mask: Callable[[str], str] = str  # For the name of a refused host, which may hold a secret.
    on_refusal: Callable[[str], None] = lambda _: None


@dataclass(frozen=True, repr=False)
class Local:
    """How to start a local server."""

    executable: str
    args: tuple[str, ...] = ()
    dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)
    confinement: Confinement | None = field(default=None, kw_only=True)


@dataclass(frozen=True, repr=False)
class Remote:
    """How to reach a remote server."""

    url: str
    transport: RemoteTransport = "streamable-http"
    headers: Mapping[str, str] = field(default_factory=dict)
    http2: bool = True
    public_only: bool = False
    bearer: Bearer | None = None


@dataclass(frozen=True, repr=False)
class Target:
    """A server's address, with its secrets filled in."""

    name: str
    address: Local | Remote
    secrets: tuple[str, ...] = ()
    shared: bool = False
    timeout: float | None = None
    skipped_lists: Mapping[str, str] = field(default_factory=dict)  # By kind, why it is not asked.

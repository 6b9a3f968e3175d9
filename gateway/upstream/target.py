"""All that is needed to reach one server, with its secrets filled in. Never stored or logged."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Protocol

RemoteTransport = Literal["streamable-http", "sse"]


class Bearer(Protocol):
    """A source of OAuth access tokens."""

    async def token(self) -> str: ...

    async def replace(self, rejected: str, challenge: str) -> str:
        """A token in place of one that the server answered with 401."""


@dataclass(frozen=True, repr=False)
class Local:
    executable: str
    args: tuple[str, ...] = ()
    dir: str | None = None
    env: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True, repr=False)
class Remote:
    url: str
    transport: RemoteTransport = "streamable-http"
    headers: Mapping[str, str] = field(default_factory=dict)
    http2: bool = True
    public_only: bool = False
    bearer: Bearer | None = None


@dataclass(frozen=True, repr=False)
class Target:
    name: str
    address: Local | Remote
    secrets: tuple[str, ...] = ()
    shared: bool = False
    timeout: float | None = None

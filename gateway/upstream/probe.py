"""Detects a server's transport, eras and listings, on connections that serve no sandbox."""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass, replace

from gateway import protocol
from gateway.protocol import Era, Json, RpcError
from gateway.settings import Settings
from gateway.upstream.connection import Connection
from gateway.upstream.failures import BadAnswer, HttpRefusal, ServerFailure
from gateway.upstream.listing import Listing
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.target import Remote, RemoteTransport, Target

# A server that was asked for its roots, or was just initialized, may add tools a moment later.
_SETTLE_SECONDS = 0.05


@dataclass(frozen=True)
class Probed:
    """What a probe found: a listing for each era, the transport, and the server's stderr."""

    listings: dict[Era, Listing]
    transport: RemoteTransport
    stderr: list[str]


class NoClient:
    """The peer of a connection that has no client. It has no roots, and refuses all else."""

    def notify(self, method: str, params: Json) -> None:
        """Notifications are dropped."""

    async def ask(self, method: str, params: Json) -> Json:
        if method == "roots/list":
            return {"roots": []}
        raise RpcError(protocol.METHOD_NOT_FOUND, f"no client is connected to answer {method[:80]}")


async def probe(target: Target, processes: Processes, settings: Settings) -> Probed:
    """List in each era that the server speaks. A server may list differently in each."""
    listings: dict[Era, Listing] = {}
    stderr: list[str] = []

    async def list_in(target: Target, *eras: Era) -> None:
        connection = Connection(target, NoClient(), processes, settings)
        try:
            await connection.open(*eras)
            await asyncio.sleep(_SETTLE_SECONDS)
            await connection.catch_up()
            listings[connection.era] = connection.listing
            stderr[:] = stderr or connection.stderr()
        finally:
            await connection.close()

    address = target.address
    if isinstance(address, Remote) and address.transport == "sse":
        await list_in(target, "handshake")
        return Probed(listings, "sse", stderr)
    started = time.monotonic()
    try:
        await list_in(target, "handshake", "stateless")
    except BadAnswer as refusal:
        if not isinstance(address, Remote) or not _may_be_sse(refusal):
            raise
        with suppress(ServerFailure, TimeoutError):
            over_sse = replace(target, address=replace(address, transport="sse"))
            await asyncio.wait_for(list_in(over_sse, "handshake"), 10)
            return Probed(listings, "sse", stderr)
        raise
    if "stateless" not in listings:
        # An over_sse server may never answer this, so the wait is set by how long it took to start.
        timeout = 2 + 3 * (time.monotonic() - started)
        with suppress(ServerFailure, TimeoutError):
            await asyncio.wait_for(list_in(target, "stateless"), timeout)
    return Probed(listings, "streamable-http", stderr)


def _may_be_sse(refusal: BadAnswer) -> bool:
    return not isinstance(refusal, HttpRefusal) or refusal.http_status in (400, 404, 405)

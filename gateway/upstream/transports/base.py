"""The interfaces between a transport and the JSON-RPC channel above it."""

from collections.abc import Mapping
from typing import Protocol

from gateway.errors import GatewayError
from gateway.fairness import Account
from gateway.protocol import Json


class Receiver(Protocol):
    """Where a transport delivers incoming messages and failures."""

    def receive(self, raw: bytes, origin: int | None = None) -> bool:
        """Handle a message from the stream of the request `origin`. False if not JSON-RPC."""

    def account_of(self, origin: int | None = None) -> Account:
        """Whose turn to wait for, before a message from that stream is handled."""

    def fail(self, request_id: int, error: GatewayError) -> None:
        """Fail one request, unless it is already answered."""

    def refuse(self, request_id: int, error: Json, http_status: int) -> None:
        """Fail one request with the JSON-RPC error in the body of an HTTP refusal."""

    def lost(self, error: GatewayError) -> None:
        """The connection is lost: fail every pending request."""


class Transport(Protocol):
    """Carries encoded JSON-RPC messages to and from one server."""

    async def open(self, receiver: Receiver) -> None: ...

    async def send(
        self, message: bytes, request_id: int | None, headers: Mapping[str, str]
    ) -> None:
        """Send a message. For a request, this does not wait for the answer."""

    def abandon(self, request_id: int) -> None:
        """Release what is held for a request that is no longer awaited."""

    def handshake_done(self, version: str) -> None: ...

    def stderr(self) -> list[str]: ...

    async def close(self) -> None: ...

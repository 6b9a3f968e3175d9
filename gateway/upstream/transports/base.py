"""What a transport and the channel above it ask of each other."""

from collections.abc import Mapping
from typing import Protocol

from gateway.errors import GatewayError


class Receiver(Protocol):
    def receive(self, raw: bytes, origin: int | None = None) -> bool:
        """Take one message; `origin` is the request whose stream it came on. False if junk."""

    def fail(self, request_id: int, error: GatewayError) -> None:
        """One request will get no answer. Does nothing if it has one."""

    def lost(self, error: GatewayError) -> None:
        """No request will get an answer."""


class Transport(Protocol):
    async def open(self, receiver: Receiver) -> None: ...

    async def send(
        self, message: bytes, request_id: int | None, headers: Mapping[str, str]
    ) -> None:
        """Send a message. For a request, this does not wait for the answer."""

    def abandon(self, request_id: int) -> None:
        """Nobody waits for this request any more."""

    def handshake_done(self, version: str) -> None: ...

    def stderr(self) -> list[str]: ...

    async def close(self) -> None: ...

"""Sends a request's headers and body in one write, where httpcore2 would make two.

Measured, it gives 1.12x the calls a second to an HTTP server (95% interval 1.06x to 1.17x). That
was the load of `make bench ARGS=http` on two gateways at once, one of them without this: ten runs
of 5 s, on two AMD EPYC cores.
"""

import ssl
from typing import Any

from httpcore2 import AnyIOBackend, AsyncNetworkStream, ConnectError

_SMALL_BYTES = 64 << 10


class JoiningNetwork(AnyIOBackend):
    """A network backend whose streams hold a POST's headers back until its body comes."""

    async def connect_tcp(self, *args: Any, **options: Any) -> AsyncNetworkStream:
        try:
            return _JoiningStream(await super().connect_tcp(*args, **options))
        except AttributeError:  # Under uvloop, AnyIO finds no socket if the peer reset it at once.
            raise ConnectError("the connection was reset") from None


class _JoiningStream(AsyncNetworkStream):
    def __init__(self, stream: AsyncNetworkStream) -> None:
        self._stream = stream
        self._head = b""

    async def write(self, buffer: bytes, timeout: float | None = None) -> None:
        head, self._head = self._head, b""
        # HTTP/1.1 always writes again after a head, if only to end an empty body.
        if not head and buffer.startswith(b"POST /") and buffer.endswith(b"\r\n\r\n"):
            self._head = buffer
        elif len(buffer) < _SMALL_BYTES:
            await self._stream.write(head + buffer, timeout)
        else:
            await self._stream.write(head, timeout)
            await self._stream.write(buffer, timeout)

    async def read(self, max_bytes: int, timeout: float | None = None) -> bytes:
        return await self._stream.read(max_bytes, timeout)

    async def aclose(self) -> None:
        await self._stream.aclose()

    async def start_tls(
        self,
        ssl_context: ssl.SSLContext,
        server_hostname: str | None = None,
        timeout: float | None = None,
    ) -> AsyncNetworkStream:
        return _JoiningStream(await self._stream.start_tls(ssl_context, server_hostname, timeout))

    def get_extra_info(self, info: str) -> Any:
        return self._stream.get_extra_info(info)

"""What the gateway needs of a client's socket, and ASGI gives an application no way to do.

The certificate that `serve` presents.
"""

import asyncio
import ssl
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.errors import InvalidInput
from gateway.settings import Settings

_SMALL_BYTES = 16 << 10


class _JoiningTransport:
    """Sends a reply's head together with its body: one system call, and one wake-up, fewer."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._loop = loop
        self._head = b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head and len(data) < _SMALL_BYTES:
            data, self._head = self._head + data, b""
        elif not self._head and data.startswith(b"HTTP/1.1 200"):
            self._head = data
            self._loop.call_soon(self._flush)  # In case no body follows.
            return
        self._flush()
        self._transport.write(data)

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def _flush(self) -> None:
        head, self._head = self._head, b""
        if head and not self.is_closing():
            self._transport.write(head)


def http_protocol(stall_timeout: float) -> type[asyncio.Protocol]:
    """It also hangs up on a client that has stopped reading."""

    class GatewayHttp(HttpToolsProtocol):
        _stall: asyncio.TimerHandle | None = None

        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            self.transport = cast(asyncio.Transport, _JoiningTransport(transport, self.loop))

        def pause_writing(self) -> None:
            super().pause_writing()
            self._stall = self.loop.call_later(stall_timeout, self.transport.abort)

        def resume_writing(self) -> None:
            super().resume_writing()
            self._stop_timer()

        def connection_lost(self, exc: Exception | None) -> None:
            super().connection_lost(exc)
            self._stop_timer()

        def _stop_timer(self) -> None:
            if self._stall:
                self._stall.cancel()

    return GatewayHttp


def server_context(settings: Settings) -> ssl.SSLContext | None:
    certificate, key = settings.tls_cert_file, settings.tls_key_file
    if certificate is None and key is None:
        return None
    if certificate is None or key is None:
        raise InvalidInput("CEDARGATE_TLS_CERT_FILE and CEDARGATE_TLS_KEY_FILE go together")

    def refuse_password() -> str:
        raise InvalidInput(f"the key in {key} is encrypted; store it without a password")

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    for path in (certificate, key):
        path.open("rb").close()  # OpenSSL would not say which file it cannot read.
    try:
        context.load_cert_chain(certificate, key, refuse_password)
    except ssl.SSLError as error:
        if error.reason == "KEY_VALUES_MISMATCH":
            raise InvalidInput(f"{key} is not the key of the certificate {certificate}") from None
        problem = f"{certificate} and {key} must hold a certificate chain and its key, in PEM"
        raise InvalidInput(problem) from None
    return context

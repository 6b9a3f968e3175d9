"""What the HTTP server needs below ASGI: a timeout for clients that stop reading, and TLS."""

import asyncio
import ssl

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from gateway.errors import InvalidInput
from gateway.settings import Settings


def http_protocol(stall_timeout: float) -> type[asyncio.Protocol]:
    """Uvicorn's HTTP protocol, made to disconnect a client that has stopped reading."""

    class GatewayHttp(HttpToolsProtocol):
        _stall: asyncio.TimerHandle | None = None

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
    """The TLS context that `serve` uses, or None if no certificate is set."""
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

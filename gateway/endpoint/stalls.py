"""Hangs up on a client that has stopped reading. ASGI gives an application no way to do that."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def impatient_http(stall_timeout: float) -> type[asyncio.Protocol]:
    class ImpatientHttp(HttpToolsProtocol):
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

    return ImpatientHttp

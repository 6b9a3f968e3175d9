"""`cedargate` on granian. It lacks what serving.py adds: TLS, timeouts and an orderly stop."""

import asyncio
from contextlib import asynccontextmanager

from granian.server.embed.asyncio import Server

from gateway import __main__, serving


@asynccontextmanager
async def on_granian(application, listener, _tls):
    host, port = listener.getsockname()
    listener.close()  # Granian binds the port itself.
    server = Server(application, host, port, interface="asginl", http="1", log_enabled=False)
    async with application.running():
        running = asyncio.create_task(server.serve())
        await asyncio.sleep(0.5)  # It does not say when it listens.
        yield
        running.cancel()


serving.serving = on_granian
__main__.run()

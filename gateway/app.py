"""The ASGI application: /mcp, the admin API and the health checks."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from gateway import __version__
from gateway.admin.api import install_admin
from gateway.services import Services
from gateway.settings import Settings


class Application:
    def __init__(self, settings: Settings) -> None:
        self.services = Services(settings)
        self.asgi = FastAPI(title="Cedargate", version=__version__, docs_url=None, redoc_url=None)
        self._operators = install_admin(self.asgi, self.services)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve `asgi` inside this. Leaving it ends every server process and signs the log."""
        async with self.services.running():
            await self._operators.ensure_owner()
            yield

    def close_streams(self) -> None:
        """The first step of a graceful stop: end the responses that would never end."""

"""The ASGI application: /mcp, the admin API, the console and the health checks."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from fastapi.telemetry import TelemetryConfig
from starlette.types import Message, Receive, Scope, Send

from gateway import __version__
from gateway.admin.api import install_admin
from gateway.admin.problems import problem
from gateway.console.wiring import install_console
from gateway.endpoint.auth import is_mcp_path
from gateway.endpoint.route import CUT_SHORT, McpRoute
from gateway.endpoint.sessions import Sessions
from gateway.services import Services
from gateway.settings import Settings
from gateway.tasks import Tasks

# FastAPI's own telemetry would include URLs and error messages, which can hold secrets.
_NO_TELEMETRY = TelemetryConfig(tracing=False, metrics=False, logs=False, auto_configure=False)


class Application:
    """The whole gateway, as an ASGI application. Serve it inside `running()`."""

    def __init__(self, settings: Settings) -> None:
        self.services = Services(settings)
        self.asgi = FastAPI(
            title="Cedargate",
            version=__version__,
            docs_url=None,
            redoc_url=None,
            telemetry=_NO_TELEMETRY,
        )
        self.is_closing = False  # Set once no request is served any more.
        self._is_stopping = False
        self._mcp = _mcp_route(self.services)
        self._identities = install_admin(self.asgi, self.services)
        install_console(self.asgi, self.services, self._identities)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve inside this. Leaving it ends every server process and signs the log."""
        async with self.services.running():
            await self._identities.tokens.ensure_owner()
            if self._identities.oidc and self.services.revisions.has_policy:
                profiles = self.services.revisions.policy.profiles
                self._identities.oidc.warn_of_unknown_profiles(profiles)
            background = Tasks()
            background.start(self._mcp.sweep())
            try:
                yield
            finally:
                self.is_closing = True
                await background.cancel()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        # /mcp uses none of FastAPI's middleware, so it is spared the cost of passing it.
        serve = self._mcp if is_mcp_path(scope.get("path", "")) else self._serve_operator
        await serve(scope, receive, send)

    def close_streams(self) -> None:
        """The first step of a graceful stop: end analyses, and responses that would never end."""
        self._is_stopping = True
        self._mcp.close_streams()
        self.services.gate.held.stop()
        self.services.analyses.close()

    async def _serve_operator(self, scope: Scope, receive: Receive, send: Send) -> None:
        """A request that outlasts the shutdown timeout is told so, unless its answer has begun."""
        has_begun = False

        async def send_and_note(message: Message) -> None:
            nonlocal has_begun
            has_begun = True
            await send(message)

        try:
            await self.asgi(scope, receive, send_and_note)
        except asyncio.CancelledError:
            if has_begun or not self._is_stopping:
                raise
            await problem(503, CUT_SHORT)(scope, receive, send)


def _mcp_route(services: Services) -> McpRoute:
    gate, notifier = services.gate.gate, services.gate.notifier
    sessions = Sessions(services.keys, services.database, notifier, gate)
    route = McpRoute(
        services.settings,
        services.sandboxes,
        services.snapshot,
        gate,
        notifier,
        sessions,
        services.refusals,
        services.telemetry,
        services.bearer_tokens,
    )
    services.snapshot.on_change(route.end_revoked)
    return route

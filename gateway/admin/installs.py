"""The route that shows which npx packages are being installed."""

import time

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import admin_router, needs
from gateway.registry.npx.cache import NpxCache


class InstallView(BaseModel):
    packages: list[str]
    servers: list[str]
    seconds: float
    requests: int


class InstallList(BaseModel):
    installs: list[InstallView]


def routes(npx: NpxCache) -> APIRouter:
    router = admin_router("servers")

    @router.get("/installs", dependencies=[needs("mcp_servers.read")])
    async def list_installs() -> InstallList:
        """The installs under way in this process, with npm's requests to its registry so far."""
        views = [
            InstallView(
                packages=list(map(str, run.packages)),
                servers=sorted(run.servers),
                seconds=round(time.monotonic() - run.started, 1),
                requests=run.requests,
            )
            for run in npx.under_way()
        ]
        return InstallList(installs=views)

    return router

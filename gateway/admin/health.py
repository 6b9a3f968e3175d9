"""Probes for a supervisor or load balancer. They need no token."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.problems import RESPONSES
from gateway.audit.log import AuditLog
from gateway.store.snapshot import Snapshot


class Health(BaseModel):
    status: Literal["ok"]


def routes(log: AuditLog, snapshot: Snapshot) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get("/healthz")
    async def alive() -> Health:
        return Health(status="ok")

    @router.get("/readyz", responses={503: RESPONSES["5XX"]})
    async def ready() -> Health:
        """Fails whenever calls would be refused."""
        snapshot.require_current()
        await log.require_writable()
        return Health(status="ok")

    return router

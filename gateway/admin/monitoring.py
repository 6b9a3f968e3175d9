"""Routes for monitoring: health probes, which need no token, and Prometheus metrics."""

from typing import Literal

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from gateway.admin.problems import RESPONSES
from gateway.admin.routing import admin_router, needs
from gateway.audit.log import AuditLog
from gateway.revisions.service import Revisions
from gateway.store.snapshot import Snapshot
from gateway.telemetry.metrics import Metrics


class Health(BaseModel):
    """The response of a probe that passed."""

    status: Literal["ok"]


def health_routes(
    log: AuditLog, snapshot: Snapshot, revisions: Revisions | None = None
) -> APIRouter:
    router = APIRouter(tags=["health"])

    @router.get("/healthz")
    async def alive() -> Health:
        return Health(status="ok")

    @router.get("/readyz", responses={503: RESPONSES["5XX"]})
    async def ready() -> Health:
        """Readiness probe. Fails whenever the gateway would refuse all calls."""
        snapshot.require_current()
        if revisions:
            revisions.require_policy()
        await log.require_writable()
        return Health(status="ok")

    return router


def metrics_routes(metrics: Metrics) -> APIRouter:
    router = admin_router("metrics", prefix="")

    @router.get("/metrics", dependencies=[needs("metrics.read")], response_class=PlainTextResponse)
    async def read_metrics() -> PlainTextResponse:
        """This replica's metrics, since it started."""
        from gateway.telemetry.prometheus import exposition  # Imported on first use.

        return PlainTextResponse(exposition(metrics), media_type="text/plain; version=0.0.4")

    return router

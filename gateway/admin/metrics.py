"""The page that Prometheus scrapes."""

from fastapi import APIRouter
from fastapi.responses import PlainTextResponse

from gateway.admin.routing import admin_router, needs
from gateway.telemetry.metrics import Metrics


def routes(metrics: Metrics) -> APIRouter:
    router = admin_router("metrics", prefix="")

    @router.get("/metrics", dependencies=[needs("metrics.read")], response_class=PlainTextResponse)
    async def read_metrics() -> PlainTextResponse:
        """This replica's metrics, since it started."""
        from gateway.telemetry.prometheus import exposition  # Most starts never need it.

        return PlainTextResponse(exposition(metrics), media_type="text/plain; version=0.0.4")

    return router

"""Routes for load balancers and monitoring: health probes, affinity and Prometheus metrics."""

from contextlib import suppress
from typing import Literal

from fastapi import APIRouter, Request, Response
from fastapi.responses import PlainTextResponse
from pydantic import BaseModel

from gateway.admin.problems import RESPONSES
from gateway.admin.routing import admin_router, needs
from gateway.audit.log import AuditLog
from gateway.endpoint.auth import bearer_token
from gateway.errors import GatewayError
from gateway.identity.bearer_tokens import BearerTokens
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


def affinity_routes(bearer_tokens: BearerTokens) -> APIRouter:
    router = APIRouter(include_in_schema=False)

    @router.get("/affinity")
    async def name_sandbox(request: Request) -> Response:
        """Tells a load balancer what to hash, since a JWT or an access token is soon replaced.

        It decides nothing: the request itself is authenticated, and refused, where it arrives.
        """
        with suppress(GatewayError):
            if sandbox_id := await bearer_tokens.sandbox_id(bearer_token(request.headers)):
                return Response(status_code=204, headers={"Cedargate-Sandbox": sandbox_id})
        return Response(status_code=204)

    return router


def metrics_routes(metrics: Metrics) -> APIRouter:
    router = admin_router("metrics", prefix="")

    @router.get("/metrics", dependencies=[needs("metrics.read")], response_class=PlainTextResponse)
    async def read_metrics() -> PlainTextResponse:
        """This replica's metrics, since it started."""
        from gateway.telemetry.prometheus import exposition  # Imported on first use.

        return PlainTextResponse(exposition(metrics), media_type="text/plain; version=0.0.4")

    return router

"""The home page: what needs attention, and a chart of recent decisions."""

from datetime import timedelta

from starlette.responses import Response

from gateway.console.attention import Attention
from gateway.console.routing import PageRequest, Pages
from gateway.gate.approvals.queue import ApprovalQueue
from gateway.registry.service import Registry
from gateway.registry.status import Statuses
from gateway.reporting.activity import RecentActivity
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes
from gateway.store.database import Database

_PERIODS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7)}


def add_pages(
    pages: Pages,
    registry: Registry,
    statuses: Statuses,
    sandboxes: Sandboxes,
    revisions: Revisions,
    queue: ApprovalQueue,
    database: Database,
    attention: Attention | None = None,
) -> None:
    attention = attention or Attention(registry, statuses, sandboxes, revisions, queue)
    charts = {name: RecentActivity(database, period) for name, period in _PERIODS.items()}

    @pages.get("/", "mcp_servers.read")
    async def show(request: PageRequest) -> Response:
        operator, asked = request.operator, request.query.get("period", "")
        period = asked if asked in _PERIODS else "24h"
        return request.page(
            "overview.html",
            concerns=await attention.of(operator, request.freezes),
            servers=len(registry.servers),
            sandboxes=sum(map(operator.may_see, sandboxes.all.values())),
            rules=len(revisions.policy.rules) if revisions.has_policy else 0,
            activity=await charts[period].get() if operator.may("audit.read") else None,
            period=period,
            periods=_PERIODS,
        )

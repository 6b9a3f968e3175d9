"""The home page: what needs attention, and a chart of calls and denials."""

from datetime import timedelta

from starlette.responses import Response

from gateway import clock
from gateway.console.routing import PageRequest, Pages
from gateway.gate.approvals.queue import ApprovalQueue
from gateway.registry.service import Registry
from gateway.registry.status import Statuses
from gateway.reporting.activity import over_time
from gateway.reporting.threads import read_apart
from gateway.revisions.service import Revisions
from gateway.rows.checks import RowChecks
from gateway.sandboxes.service import Sandboxes
from gateway.store.database import Database
from gateway.webhooks.service import Webhooks

_PERIODS = {"1h": timedelta(hours=1), "24h": timedelta(days=1), "7d": timedelta(days=7)}


def add_pages(
    pages: Pages,
    registry: Registry,
    statuses: Statuses,
    sandboxes: Sandboxes,
    revisions: Revisions,
    queue: ApprovalQueue,
    database: Database,
    rows: RowChecks | None = None,
    webhooks: Webhooks | None = None,
) -> None:
    @pages.get("/", "mcp_servers.read")
    async def show(request: PageRequest) -> Response:
        operator, asked = request.operator, request.query.get("period", "")
        period, now = asked if asked in _PERIODS else "24h", clock.now()
        activity = None
        if operator.may("audit.read"):
            activity = await read_apart(
                database, lambda connection: over_time(connection, now - _PERIODS[period], now)
            )
        found = {name: statuses.of(server) for name, server in registry.servers.items()}
        latest = await revisions.history(1) if operator.may("policies.read") else []
        approvals = await queue.pending() if operator.may("approvals.decide") else []
        hooks = await webhooks.statuses() if webhooks and operator.may("gateway.manage") else []
        return request.page(
            "overview.html",
            unhealthy={
                n: one for n, one in found.items() if one.status not in ("ready", "disabled")
            },
            pending=sum(one.state == "pending" for one in approvals),
            failing=[one for one in hooks if one.failure],
            rejected=next((one for one in latest if one.status == "rejected"), None),
            refused=rows.known if rows and operator.may("audit.read") else [],
            servers=len(found),
            sandboxes=sum(map(operator.may_see, sandboxes.all.values())),
            rules=len(revisions.policy.rules) if revisions.has_policy else 0,
            activity=activity,
            period=period,
            periods=_PERIODS,
        )

"""Routes for the database's rows that fail authentication."""

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import Caller, admin_router, needs
from gateway.rows.checks import RowChecks
from gateway.store.authentication import RefusedRow


class RefusedRows(BaseModel):
    """Rows that the gateway did not write, has since replaced, or cannot find."""

    rows: list[RefusedRow]


def routes(checks: RowChecks) -> APIRouter:
    router = admin_router("database")

    @router.post("/database/check", dependencies=[needs("audit.read")])
    async def check_rows() -> RefusedRows:
        """Check every row that grants something, and list those that are refused."""
        return RefusedRows(rows=await checks.check())

    @router.post("/database/repair", dependencies=[needs("gateway.manage")])
    async def repair_rows(caller: Caller) -> RefusedRows:
        """Delete the refused rows, and list them."""
        return RefusedRows(rows=await checks.repair(caller.name))

    return router

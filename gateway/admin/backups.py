"""The backup route. There is no restore route, since a restore needs a database not yet in use."""

from fastapi import APIRouter
from fastapi.responses import StreamingResponse

from gateway.admin.routing import Caller, admin_router, needs
from gateway.backups.dump import Backups

_JSON_LINES = "application/x-ndjson"


def routes(backups: Backups) -> APIRouter:
    router = admin_router("backup")

    @router.post(
        "/backup",
        dependencies=[needs("gateway.manage")],
        response_class=StreamingResponse,
        responses={200: {"content": {_JSON_LINES: {}}}},
    )
    async def make_backup(caller: Caller) -> StreamingResponse:
        """Stream a backup of the database, without the keys.

        It is complete if its last line has `seal`, not `error`.
        """
        return StreamingResponse(await backups.begin(caller.name), media_type=_JSON_LINES)

    return router

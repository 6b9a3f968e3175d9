"""The route that drafts a policy from the audit log."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from gateway.admin.long_requests import EncodedJson, while_connected
from gateway.admin.routing import Caller, admin_router, needs
from gateway.suggestions.draft import Draft
from gateway.suggestions.service import Suggestions


def routes(suggestions: Suggestions) -> APIRouter:
    router = admin_router("policy")

    @router.get("/policy/suggestion", dependencies=[needs("audit.read")], response_model=Draft)
    async def suggest_policy(
        caller: Caller,
        request: Request,
        since: Annotated[str, Query(description="A time, or a duration such as `7d`.")] = "7d",
        profile: Annotated[str | None, Query(description="Only this profile's calls.")] = None,
    ) -> Response:
        """Draft the least policy that allows a period's calls. Nothing is stored or applied.

        It also needs `policies.read`. If no call ran in the period, the status is 404.
        """
        caller.require("policies.read")
        return EncodedJson(await while_connected(request, suggestions.draft_json(since, profile)))

    return router

"""Routes for the figures of trackers."""

from typing import Annotated

from fastapi import APIRouter, Depends
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.errors import InvalidInput
from gateway.trackers.service import Owner, TrackerList, Trackers


class TrackerReset(BaseModel):
    """Whose figures to forget, and why. Give one of `sandbox`, `user`, `profile` and `all`."""

    model_config = ConfigDict(extra="forbid")

    sandbox: str | None = None
    user: str | None = None
    profile: str | None = None
    all: bool = False
    reason: str = Field(description="It is recorded.")


class ResetResult(BaseModel):
    """The tracker that was reset, and for how many owners it held anything."""

    tracker: str
    tallies: int


def routes(trackers: Trackers) -> APIRouter:
    router = admin_router("trackers")

    @router.get("/trackers", dependencies=[needs("audit.read")])
    async def list_trackers(whose: Annotated[Owner, Depends()]) -> TrackerList:
        """List the trackers and their figures: all, or those of one sandbox, user or profile."""
        return await trackers.figures(whose)

    @router.post("/trackers/{name}/reset", dependencies=[needs("policies.manage")])
    async def reset_tracker(name: str, body: TrackerReset, caller: Caller) -> ResetResult:
        whose = Owner(body.sandbox, body.user, body.profile)
        if body.all == (whose != Owner()):
            raise InvalidInput("name a sandbox, a user or a profile, or else all")
        removed = await trackers.reset(name, whose, body.reason, caller.name)
        return ResetResult(tracker=name, tallies=removed)

    return router

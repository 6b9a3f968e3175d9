"""Routes that put a user in a team for a while."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.errors import did_you_mean
from gateway.grants import Grants, TeamGrant
from gateway.policy.vocabulary import TEAM
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes


class GrantRequest(BaseModel):
    """Who is to be in which team, for how long, and why."""

    model_config = ConfigDict(extra="forbid")

    user: str
    team: str
    duration: str = Field(alias="for", description="Such as 2h.")
    reason: str = Field(description="It is recorded.")


@dataclass(frozen=True)
class NewGrant(TeamGrant):
    """A grant, and what suggests that a name in it is misspelt."""

    warnings: list[str]


class GrantList(BaseModel):
    """The grants in force."""

    grants: list[TeamGrant]


def routes(grants: Grants, revisions: Revisions, sandboxes: Sandboxes) -> APIRouter:
    router = admin_router("grants")
    manage = [needs("policies.manage")]

    @router.get("/grants", dependencies=[needs("policies.read")])
    async def list_grants() -> GrantList:
        return GrantList(grants=grants.all)

    @router.post("/grants", status_code=201, dependencies=manage)
    async def create_grant(body: GrantRequest, caller: Caller) -> NewGrant:
        """Grant. It replaces an earlier grant of the same team to the same user."""
        grant = await grants.add(body.user, body.team, body.duration, body.reason, caller.name)
        return NewGrant(**vars(grant), warnings=warnings_for(grant, revisions, sandboxes))

    @router.delete("/grants/{id}", status_code=204, dependencies=manage)
    async def remove_grant(id: str, caller: Caller) -> None:
        await grants.remove(id, caller.name)

    return router


def warnings_for(grant: TeamGrant, revisions: Revisions, sandboxes: Sandboxes) -> list[str]:
    """Names keep their letter case, and one that matches nothing would grant nothing."""
    users = {one.user for one in sandboxes.all.values() if one.user}
    teams = revisions.policy.entities.ids_named(TEAM) if revisions.has_policy else set()
    return [
        f'{problem} "{name}"{did_you_mean(name, known)}'
        for name, known, problem in (
            (grant.user, users, "no sandbox acts for the user"),
            (grant.team, teams, "the policy does not name the team"),
        )
        if name not in known
    ]

"""The route that shows whose JWTs /mcp takes."""

from collections import Counter

from fastapi import APIRouter
from pydantic import BaseModel, Field

from gateway.admin.routing import admin_router, needs
from gateway.revisions.service import Revisions
from gateway.sandboxes.service import Sandboxes


class IssuerView(BaseModel):
    """An entry of entities/issuers.yaml."""

    name: str | None
    issuer: str
    audience: str
    match: dict[str, tuple[str, ...]]
    key: str
    profile: str
    idle_seconds: float
    sandboxes: int = Field(description="How many it has now.")


class IssuerList(BaseModel):
    """The entries in force, in the order in which they are tried."""

    issuers: list[IssuerView]


def routes(revisions: Revisions, sandboxes: Sandboxes) -> APIRouter:
    router = admin_router("policy")

    @router.get("/issuers", dependencies=[needs("policies.read")])
    async def list_issuers() -> IssuerList:
        return IssuerList(issuers=issuer_views(revisions, sandboxes))

    return router


def issuer_views(revisions: Revisions, sandboxes: Sandboxes) -> list[IssuerView]:
    counts = Counter(one.job.entry_version for one in sandboxes.all.values() if one.job)
    return [
        IssuerView(
            name=entry.name,
            issuer=entry.issuer,
            audience=entry.audience,
            match=entry.match,
            key=entry.sandbox.key,
            profile=entry.sandbox.profile,
            idle_seconds=entry.sandbox.ttl_seconds,
            sandboxes=counts[entry.version],
        )
        for entry in revisions.policy.issuers
    ]

"""Routes for the policy revision in force."""

from typing import Literal

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict

from gateway.admin.routing import Caller, admin_router, needs
from gateway.revisions.service import Revisions, stored_files
from gateway.store.database import Database


class RevisionFiles(BaseModel):
    """Texts by their path, such as `policies/main.cedar` or `entities/profiles.yaml`."""

    model_config = ConfigDict(extra="forbid")

    files: dict[str, str]


class FindingView(BaseModel):
    model_config = ConfigDict(from_attributes=True)

    file: str
    line: int
    message: str
    severity: Literal["error", "warning"]


class RevisionView(BaseModel):
    revision: str
    rules: int
    files: dict[str, str]


class AppliedRevision(BaseModel):
    revision: str
    rules: int
    changed: bool
    warnings: list[FindingView]


def routes(revisions: Revisions, database: Database) -> APIRouter:
    router = admin_router("policy")

    @router.get("/policy", dependencies=[needs("policies.read")])
    async def read_policy() -> RevisionView:
        policy = revisions.policy
        files = await database.read(lambda connection: stored_files(connection, policy.revision))
        return RevisionView(revision=policy.revision, rules=len(policy.rules), files=files)

    @router.put("/policy", dependencies=[needs("policies.manage", carries_revision=True)])
    async def apply_policy(body: RevisionFiles, caller: Caller) -> AppliedRevision:
        """Check the files and activate them whole. If they are refused, nothing changes."""
        applied = await revisions.apply(body.files, caller.name)
        return AppliedRevision(
            revision=applied.policy.revision,
            rules=len(applied.policy.rules),
            changed=applied.changed,
            warnings=[FindingView.model_validate(warning) for warning in applied.warnings],
        )

    return router

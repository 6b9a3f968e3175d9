"""Routes for policy revisions."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.long_requests import EncodedJson, while_connected
from gateway.admin.routing import Caller, admin_router, needs
from gateway.revisions import provenance
from gateway.revisions.history import Status
from gateway.revisions.service import Applied, Revisions

BasedOn = Annotated[str | None, Field(description="Refuse unless this revision is in force.")]
Message = Annotated[str, Field(description=f"Why, in up to {provenance.MAX_MESSAGE} characters.")]
Source = Annotated[
    str, Field(description=f"Such as a commit, in up to {provenance.MAX_SOURCE} characters.")
]


class RevisionFiles(BaseModel):
    """File contents by path, such as `policies/main.cedar` or `entities/profiles.yaml`."""

    model_config = ConfigDict(extra="forbid")

    files: dict[str, str]


class NewRevision(RevisionFiles):
    """The files to apply, and optionally the revision that they are based on."""

    revision: BasedOn = None
    message: Message = ""
    source: Source = ""


class Rollback(BaseModel):
    """The earlier revision to activate."""

    model_config = ConfigDict(extra="forbid")

    to: str = Field(description="A revision's id, or a prefix of one.")
    revision: BasedOn = None
    message: Message = ""
    source: Source = ""


class FindingView(BaseModel):
    """An error or warning at a line of a policy file."""

    model_config = ConfigDict(from_attributes=True)

    file: str
    line: int
    message: str
    severity: Literal["error", "warning"]


class Findings(BaseModel):
    """The errors and warnings from checking a revision."""

    findings: list[FindingView]


class StoredRevision(BaseModel):
    """A revision's id and files."""

    revision: str
    files: dict[str, str]


class RevisionView(StoredRevision):
    """The revision in force."""

    rules: int
    follows: str | None = Field(description="The folder of `serve --config`.")


class AppliedRevision(BaseModel):
    """The result of applying a revision, or of rolling back to one."""

    revision: str
    rules: int
    changed: bool
    warnings: list[FindingView]


class EventView(BaseModel):
    """One entry in the policy's history."""

    model_config = ConfigDict(from_attributes=True)

    revision: str
    status: Status
    timestamp: str
    username: str
    findings: list[FindingView]
    message: str = ""
    source: str = ""


class History(BaseModel):
    """The id of the revision in force, if any, and the latest changes to the policy."""

    active: str | None
    history: list[EventView]


class FileChangeView(BaseModel):
    """How one file differs between two revisions, and who changed it on the way."""

    model_config = ConfigDict(from_attributes=True)

    path: str
    status: Literal["added", "removed", "changed"]
    lines: list[str] = Field(description="A unified diff, without its header.")
    events: list[EventView]


class ComparisonView(BaseModel):
    """The files that differ between two revisions."""

    model_config = ConfigDict(from_attributes=True)

    old: str
    new: str
    files: list[FileChangeView]


def routes(revisions: Revisions) -> APIRouter:
    router = admin_router("policy")
    read = [needs("policies.read")]

    @router.get("/policy", dependencies=read)
    async def read_policy() -> RevisionView:
        policy, followed = revisions.policy, revisions.followed
        revision, files = await revisions.files_of(policy.revision)
        follows = str(followed) if followed else None
        return RevisionView(
            revision=revision, files=files, rules=len(policy.rules), follows=follows
        )

    @router.put("/policy", dependencies=[needs("policies.manage", carries_revision=True)])
    async def apply_policy(body: NewRevision, caller: Caller) -> AppliedRevision:
        """Check and test the files, and activate them atomically. If they fail, nothing changes."""
        guard = caller.require_to_change_issuers
        stated = provenance.checked(body.message, body.source)
        return _view(await revisions.apply(body.files, caller.name, body.revision, guard, stated))

    @router.post(
        "/policy/check",
        dependencies=[needs("policies.read", carries_revision=True)],
        response_model=Findings,
    )
    async def check_policy(body: RevisionFiles, request: Request) -> Response:
        """Check the files, including against the registered servers' tools. Nothing is stored."""
        return EncodedJson(await while_connected(request, revisions.findings_json(body.files)))

    @router.get("/policy/history", dependencies=read)
    async def read_history(limit: Annotated[int, Query(ge=1, le=1000)] = 50) -> History:
        """List applied, rolled-back and rejected revisions, newest first."""
        events = [EventView.model_validate(event) for event in await revisions.history(limit)]
        active = revisions.policy.revision if revisions.has_policy else None
        return History(active=active, history=events)

    @router.get("/policy/revisions/{revision}", dependencies=read)
    async def read_revision(revision: str) -> StoredRevision:
        revision, files = await revisions.files_of(revision)
        return StoredRevision(revision=revision, files=files)

    @router.get("/policy/compare", dependencies=read)
    async def compare_revisions(request: Request, old: str, new: str = "") -> ComparisonView:
        """Compare the text of two revisions. `new` is by default the one in force."""
        work = revisions.compare(old, new or revisions.policy.revision)
        return ComparisonView.model_validate(await while_connected(request, work))

    @router.post("/policy/rollback", dependencies=[needs("policies.manage")])
    async def roll_back_policy(body: Rollback, caller: Caller) -> AppliedRevision:
        guard = caller.require_to_change_issuers
        stated = provenance.checked(body.message, body.source)
        return _view(await revisions.roll_back(body.to, caller.name, body.revision, guard, stated))

    return router


def _view(applied: Applied) -> AppliedRevision:
    return AppliedRevision(
        revision=applied.policy.revision,
        rules=len(applied.policy.rules),
        changed=applied.changed,
        warnings=[FindingView.model_validate(warning) for warning in applied.warnings],
    )

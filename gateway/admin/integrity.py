"""Routes that verify the audit log, sign a checkpoint, rotate the signing key and prune the log."""

from functools import partial
from typing import Annotated

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.long_requests import JsonLines, while_connected, with_progress
from gateway.admin.routing import Caller, admin_router, needs
from gateway.audit.integrity import LogIntegrity, SigningKeyRotation
from gateway.audit.pruning import Archive, RecordRange
from gateway.audit.signatures import to_pem
from gateway.audit.verify import Verdict, read_checkpoints
from gateway.webhooks.service import Webhooks

Seq = Annotated[int, Field(ge=1, le=2**53)]


class PublicKeys(BaseModel):
    """The public keys that verify the audit log."""

    key_id: str = Field(description="The id of the current signing key.")
    pem: str = Field(description="All of the log's keys, with the last record of each retired one.")


class Checkpoint(BaseModel):
    """A signed checkpoint, as its line in the log."""

    line: str


class SavedCheckpoints(BaseModel):
    """Checkpoints that were saved outside the gateway, to verify the log against."""

    model_config = ConfigDict(extra="forbid")

    checkpoints: list[str] = Field(min_length=1, description="The checkpoints' lines.")


class PrunePlan(BaseModel):
    """The records that a prune would remove."""

    span: RecordRange | None = Field(
        description="The range to export as the archive; null if there is nothing to prune."
    )
    blocked_by: int | None = Field(
        default=None,
        description="After a clock has jumped, the `seq` of a newer record that older ones follow.",
    )


class PruneRequest(BaseModel):
    """The records to delete, and the name and digest of the archive that holds them."""

    model_config = ConfigDict(extra="forbid")

    first_seq: Seq
    last_seq: Seq
    archive_name: str = Field(min_length=1, max_length=255)
    archive_sha256: str = Field(pattern="^[0-9a-f]{64}$")


class Pruned(BaseModel):
    """The result of a prune."""

    seq: int = Field(description="The `seq` of the `log_prune` record.")


def routes(log_integrity: LogIntegrity, webhooks: Webhooks | None = None) -> APIRouter:
    router = admin_router("audit")
    read, manage = [needs("audit.read")], [needs("gateway.manage")]

    @router.get("/audit/key", dependencies=read)
    async def read_key() -> PublicKeys:
        signers = await log_integrity.signers()
        return PublicKeys(key_id=signers[-1].id, pem=to_pem(signers))

    @router.post("/audit/checkpoint", dependencies=read)
    async def make_checkpoint() -> Checkpoint:
        return Checkpoint(line=await log_integrity.checkpoint())

    @router.post(
        "/audit/verify",
        dependencies=read,
        response_model=Verdict,
        responses={200: {"content": {JsonLines.media_type: {}}}},
    )
    async def verify_log(
        request: Request, body: SavedCheckpoints | None = None, progress: bool = False
    ) -> Verdict | JsonLines:
        """Verify the stored log. A damaged log gives status 200, with `ok` false.

        With `progress`, the response is JSON Lines: `{"progress": {"done", "total"}}` repeatedly,
        and then one line with `result` or `error`.
        """
        saved = read_checkpoints(line.encode() for line in body.checkpoints) if body else []
        if progress:
            return await with_progress(request, partial(log_integrity.verify, saved))
        return await while_connected(request, log_integrity.verify(saved))

    @router.post("/keys/audit/rotate", dependencies=manage)
    async def rotate_audit_key(caller: Caller) -> SigningKeyRotation:
        return await log_integrity.rotate_key(caller.name)

    @router.get("/audit/prune", dependencies=manage)
    async def plan_prune(before: str) -> PrunePlan:
        pruning = log_integrity.pruning
        return PrunePlan(
            span=await pruning.plan(before), blocked_by=await pruning.blocked_by(before)
        )

    @router.post("/audit/prune", dependencies=manage)
    async def prune_log(body: PruneRequest, caller: Caller) -> Pruned:
        """Delete archived records, provided that the archive's digest matches their export."""
        if webhooks:
            await webhooks.read_log()
        return Pruned(
            seq=await log_integrity.pruning.prune(Archive(**body.model_dump()), caller.name)
        )

    return router

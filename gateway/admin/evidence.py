"""Routes that let a reviewer trust the log."""

from fastapi import APIRouter
from pydantic import BaseModel

from gateway.admin.routing import admin_router, needs
from gateway.audit.evidence import Evidence
from gateway.audit.signatures import key_id, to_pem
from gateway.audit.verify import Verdict


class PublicKey(BaseModel):
    key_id: str
    pem: str


def routes(evidence: Evidence) -> APIRouter:
    router = admin_router("audit")

    @router.get("/audit/key", dependencies=[needs("audit.read")])
    async def read_key() -> PublicKey:
        return PublicKey(key_id=key_id(evidence.public_key), pem=to_pem(evidence.public_key))

    @router.post("/audit/verify", dependencies=[needs("audit.read")])
    async def verify_log() -> Verdict:
        return await evidence.verify()

    return router

"""Routes for secrets. They are write-only: no route returns a value."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.operators.permissions import Operator
from gateway.registry.credentials import Credentials, server_of_secret
from gateway.registry.service import Registry
from gateway.registry.spec import MAX_SECRET_CHARACTERS


class SecretValue(BaseModel):
    """The value to store in a secret."""

    model_config = ConfigDict(extra="forbid")

    value: str = Field(min_length=1, max_length=MAX_SECRET_CHARACTERS, repr=False)


class SecretView(BaseModel):
    """A secret, without its value."""

    name: str
    server: str
    bound_to: str | None
    updated_at: str


class SecretList(BaseModel):
    """All secrets, without their values."""

    secrets: list[SecretView]


class MasterKeyRotation(BaseModel):
    """How many secrets were re-encrypted or deleted, and whether the old key was removed."""

    resealed: int
    discarded: int
    old_key_removed: bool


def routes(credentials: Credentials, registry: Registry) -> APIRouter:
    router = admin_router("secrets")

    def require_permission(name: str, caller: Operator) -> None:
        server = registry.servers.get(server_of_secret(name))
        caller.require_local_for_secrets(server.definition if server else None)

    @router.get("/secrets", dependencies=[needs("mcp_servers.read")])
    async def list_secrets() -> SecretList:
        views = [
            SecretView(
                name=name,
                server=server_of_secret(name),
                bound_to=secret.destination,
                updated_at=secret.updated_at,
            )
            for name, secret in credentials.secrets.items()
        ]
        return SecretList(secrets=views)

    @router.put("/secrets/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def set_secret(name: str, body: SecretValue, caller: Caller) -> None:
        """Encrypt and store a secret. If a server was waiting for it, its listing is fetched."""
        require_permission(name, caller)
        await credentials.set(name, body.value, caller.name)

    @router.delete("/secrets/{name}", status_code=204, dependencies=[needs("mcp_servers.manage")])
    async def remove_secret(name: str, caller: Caller) -> None:
        require_permission(name, caller)
        await credentials.remove(name, caller.name)

    @router.post("/keys/master/rotate", dependencies=[needs("gateway.manage")])
    async def rotate_master_key(
        caller: Caller, discard_unreadable: bool = False
    ) -> MasterKeyRotation:
        """Re-encrypt every secret with a new master key."""
        done = await credentials.rotate_key(caller.name, discard_unreadable=discard_unreadable)
        return MasterKeyRotation.model_validate(done)

    return router

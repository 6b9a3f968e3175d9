"""Routes for operators' tokens."""

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.operators.permissions import Role
from gateway.operators.tokens import OperatorTokens


class TokenSpec(BaseModel):
    """The operator token to create."""

    model_config = ConfigDict(extra="forbid")

    name: str
    role: Role
    ttl: str | None = Field(None, description="How long it lasts, such as 12h or 90d.")


class TokenView(BaseModel):
    """An operator token, without its value."""

    model_config = ConfigDict(from_attributes=True)

    name: str
    role: Role
    created_at: str
    created_by: str
    expires_at: str | None
    is_expired: bool


class NewToken(TokenView):
    """A new operator token, with its value."""

    token: str


class TokenList(BaseModel):
    """All operator tokens, without their values."""

    tokens: list[TokenView]


def routes(tokens: OperatorTokens) -> APIRouter:
    router = admin_router("tokens")
    manage = [needs("gateway.manage")]

    @router.get("/tokens", dependencies=manage)
    async def list_tokens() -> TokenList:
        return TokenList(tokens=[TokenView.model_validate(one) for one in tokens.all.values()])

    @router.post("/tokens", status_code=201, dependencies=manage)
    async def create_token(spec: TokenSpec, caller: Caller) -> NewToken:
        """Create an operator token. Its value is returned only in this response."""
        stored, token = await tokens.create(spec.name, spec.role, spec.ttl, caller.name)
        return NewToken(**TokenView.model_validate(stored).model_dump(), token=token)

    @router.delete("/tokens/{name}", status_code=204, dependencies=manage)
    async def remove_token(name: str, caller: Caller) -> None:
        await tokens.remove(name, caller.name)

    return router

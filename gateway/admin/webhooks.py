"""Routes for webhooks. No response holds a webhook's URL."""

from dataclasses import dataclass

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from gateway.admin.routing import Caller, admin_router, needs
from gateway.webhooks.formats import Format
from gateway.webhooks.service import Webhooks, WebhookStatus
from gateway.webhooks.webhook import Webhook


class WebhookRequest(BaseModel):
    """A new webhook."""

    model_config = ConfigDict(extra="forbid")

    name: str
    url: str
    events: list[str] = Field(["all"], description="Types, their first parts, or `all`.")
    format: Format = "standard"


@dataclass(frozen=True)
class WebhookWithSecret(Webhook):
    """A new webhook, with the secret that its receiver verifies messages with."""

    secret: str


class WebhookList(BaseModel):
    """All webhooks."""

    webhooks: list[WebhookStatus]


def routes(webhooks: Webhooks) -> APIRouter:
    router = admin_router("webhooks")
    manage = [needs("gateway.manage")]

    @router.get("/webhooks", dependencies=manage)
    async def list_webhooks() -> WebhookList:
        return WebhookList(webhooks=await webhooks.statuses())

    @router.post("/webhooks", status_code=201, dependencies=manage)
    async def add_webhook(body: WebhookRequest, caller: Caller) -> WebhookWithSecret:
        """Add a webhook. Its secret is returned only in this response."""
        added, secret = await webhooks.add(
            body.name, body.url, body.events, body.format, caller.name
        )
        return WebhookWithSecret(**vars(added), secret=secret)

    @router.delete("/webhooks/{name}", status_code=204, dependencies=manage)
    async def remove_webhook(name: str, caller: Caller) -> None:
        await webhooks.remove(name, caller.name)

    @router.post("/webhooks/{name}/test", status_code=204, dependencies=manage)
    async def test_webhook(name: str, caller: Caller) -> None:
        """Send a test message now. The status is 502 if the receiver does not take it."""
        await webhooks.test(name, caller.name)

    return router

"""The page of webhooks, with how their deliveries go."""

from starlette.responses import Response

from gateway.admin.webhooks import WebhookRequest
from gateway.console.routing import PageRequest, Pages
from gateway.webhooks.events import TITLES
from gateway.webhooks.service import Webhooks
from gateway.webhooks.webhook import Webhook


def add_pages(pages: Pages, webhooks: Webhooks) -> None:
    def named(request: PageRequest) -> Webhook:
        webhook = webhooks.get(request.path("name"))
        request.require_same(webhook.id, f"the webhook {webhook.name}")
        return webhook

    async def page(request: PageRequest, secret: str = "") -> Response:
        statuses = await webhooks.statuses()
        return request.page("webhooks.html", webhooks=statuses, titles=TITLES, secret=secret)

    @pages.get("/webhooks", "gateway.manage")
    @pages.get("/webhooks/{name}/added", "gateway.manage")
    async def show_all(request: PageRequest) -> Response:
        return await page(request, request.secret())

    @pages.post("/webhooks", "gateway.manage")
    async def add(request: PageRequest) -> Response:
        with request.attempt():
            fields = {name: request.text(name) for name in ("name", "url", "format")}
            new = WebhookRequest.model_validate(fields | {"events": request.texts("events")})
            username = request.operator.name
            _, secret = await webhooks.add(new.name, new.url, new.events, new.format, username)
            if request.is_from_program:
                return await page(request, secret)
            return request.redirect_with_secret(f"/webhooks/{new.name}/added", secret)
        return await page(request)

    @pages.post("/webhooks/{name}/test", "gateway.manage")
    async def test(request: PageRequest) -> Response:
        with request.attempt():
            await webhooks.test(request.path("name"), request.operator.name)
            return request.redirect("/webhooks", "The receiver took the test message.")
        return await page(request)

    @pages.get("/webhooks/{name}/remove", "gateway.manage")
    async def ask_to_remove(request: PageRequest) -> Response:
        webhook = named(request)
        return request.page(
            "confirm.html",
            identity=webhook.id,
            question=f"Remove the webhook {webhook.name}?",
            consequence="The messages that still wait for it are dropped.",
            verb="Remove",
            back="/webhooks",
        )

    @pages.post("/webhooks/{name}/remove", "gateway.manage")
    async def remove(request: PageRequest) -> Response:
        await webhooks.remove(named(request).name, request.operator.name)
        return request.redirect("/webhooks", f"{request.path('name')} is removed.")

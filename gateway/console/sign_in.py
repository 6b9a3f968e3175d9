"""Signing in: with an operator's token, a one-time link, or an OIDC provider."""

import re

from fastapi import APIRouter, Request
from pydantic import BaseModel
from starlette.responses import Response

from gateway.admin.routing import Caller, admin_router, needs
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.console.code_flow import CALLBACK_PATH, CodeFlow, forget_attempt, is_for_agent
from gateway.console.consent import Consent
from gateway.console.routing import SESSION_COOKIE, PageRequest, Pages
from gateway.console.sessions import LINK, SESSION, ConsoleSessions
from gateway.endpoint.auth import base_url
from gateway.errors import Forbidden, NotFound, Unauthenticated
from gateway.operators.identities import Identities
from gateway.operators.permissions import Operator
from gateway.settings import Settings

_OWN_PATH = re.compile(r"/(?![/\\])[!-~]*")


class ConsoleLink(BaseModel):
    """A one-time link that signs in to the console."""

    url: str


def link_routes(sessions: ConsoleSessions, settings: Settings) -> APIRouter:
    router = admin_router("console")

    @router.post("/console-links", status_code=201, dependencies=[needs("sandboxes.read")])
    async def create_console_link(caller: Caller, request: Request) -> ConsoleLink:
        """Create a link that signs in as the caller. It works once, within 5 minutes."""
        base = base_url(settings, request)
        return ConsoleLink(url=f"{base}/sign-in/link?code={sessions.issue(caller, LINK)}")

    return router


def add_pages(
    pages: Pages,
    sessions: ConsoleSessions,
    identities: Identities,
    flow: CodeFlow | None,
    log: AuditLog,
    consent: Consent | None = None,
) -> None:
    async def start_session(
        request: PageRequest, operator: Operator, method: str, back: str
    ) -> Response:
        if not operator.roles:
            raise Forbidden(f"{operator.name} is in no group that has a role on this gateway")
        await log.commit(records.management("sign_in", operator.name, "console", method=method))
        response = request.redirect(back if _OWN_PATH.fullmatch(back) else "/")
        request.set_cookie(response, SESSION_COOKIE, sessions.issue(operator, SESSION))
        return response

    def form(request: PageRequest) -> Response:
        if isinstance(request.error, Unauthenticated | Forbidden):
            reason = (
                request.error.message if request.error.status == 401 else "the user has no role"
            )
            pages.note_refusal(request, "authentication", reason)
        back = request.text("next") or request.query.get("next", "/")
        return request.page("sign_in.html", back=back, has_oidc=flow is not None)

    @pages.get("/sign-in", None)
    async def show(request: PageRequest) -> Response:
        back, cookie = request.query.get("next", ""), request.cookies.get(SESSION_COOKIE, "")
        if _OWN_PATH.fullmatch(back) and await sessions.open(cookie, SESSION):
            return request.redirect(back)  # The user has signed in since, in another tab.
        return form(request)

    @pages.post("/sign-in", None)
    async def with_token(request: PageRequest) -> Response:
        with request.attempt():
            operator = await identities.of_bearer(request.text("token"))
            return await start_session(request, operator, "token", request.text("next"))
        return form(request)

    @pages.get("/sign-in/link", None)
    async def with_link(request: PageRequest) -> Response:
        with request.attempt():
            opened = await sessions.open(request.query.get("code", ""), LINK)
            if opened is None or not await sessions.end(opened[0]):
                raise Unauthenticated("this link was used or has expired; run `cedargate console`")
            return await start_session(request, opened[1], "link", "/")
        return form(request)

    @pages.get("/sign-in/oidc", None)
    async def go_to_provider(request: PageRequest) -> Response:
        if flow is None:
            raise NotFound("single sign-on is not set up; set CEDARGATE_OIDC_CLIENT_ID")
        return await flow.begin(request, pages.base_url(request) + CALLBACK_PATH)

    @pages.get(CALLBACK_PATH, None)
    async def oidc_callback(request: PageRequest) -> Response:
        if flow is None:
            raise NotFound("single sign-on is not set up")
        if consent and is_for_agent(request):
            response = await consent.ask(request)
        else:
            response = await finish_for_console(request, flow)
        forget_attempt(request, response)
        return response

    async def finish_for_console(request: PageRequest, flow: CodeFlow) -> Response:
        with request.attempt():
            claims, back = await flow.finish(request)
            operator = identities.of_claims(flow.oidc, claims)
            return await start_session(request, operator, "oidc", back)
        return form(request)

    @pages.post("/sign-out", "session")
    async def sign_out(request: PageRequest) -> Response:
        if opened := await sessions.open(request.cookies[SESSION_COOKIE], SESSION):
            await sessions.end(opened[0])
        response = request.redirect("/sign-in", "You are signed out.")
        response.delete_cookie(SESSION_COOKIE)
        return response

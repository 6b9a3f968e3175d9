"""Builds the console. Each group of pages gets only the services that it uses."""

from functools import partial

from fastapi import FastAPI, Request
from starlette.exceptions import HTTPException
from starlette.responses import FileResponse, Response

from gateway.admin.problems import http_problem
from gateway.console import (
    approvals,
    audit,
    freezes,
    grants,
    overview,
    policy,
    policy_editor,
    sandboxes,
    servers,
    sign_in,
    suggestions,
    trackers,
    webhooks,
)
from gateway.console.attention import Attention
from gateway.console.code_flow import CodeFlow
from gateway.console.consent import Consent
from gateway.console.rendering import REPORTING, STATIC, StaticAssets
from gateway.console.routing import SESSION_COOKIE, Pages
from gateway.console.sessions import ConsoleSessions
from gateway.console.submissions import Submissions
from gateway.operators.identities import Identities
from gateway.services import Services
from gateway.store.once import OnceOnly


def install_console(app: FastAPI, services: Services, identities: Identities) -> None:
    settings, parts, gate = services.settings, services.servers, services.gate
    registry, revisions = parts.registry, services.revisions
    once = OnceOnly(services.database)
    sessions = ConsoleSessions(identities, services.keys, once)
    banner = partial(freezes.shown_to, services.freezes, services.sandboxes)
    pages = Pages(
        sessions,
        services.snapshot,
        services.refusals,
        services.keys,
        settings,
        banner,
        Submissions(once),
    )
    oidc, client_id = identities.oidc, settings.oidc_client_id
    flow = CodeFlow(oidc, client_id, settings) if oidc and client_id else None
    consent = None
    if flow and settings.oidc_profiles:
        consent = Consent(pages, flow, identities, services.clients, services.sign_ins, settings)
        consent.add_pages()

    sign_in.add_pages(pages, sessions, identities, flow, services.log, consent)
    watched = (registry, parts.statuses, services.sandboxes, revisions, gate.approvals)
    attention = Attention(
        *watched,
        rows=services.rows,
        webhooks=services.webhooks,
        log_integrity=services.log_integrity,
        grants=services.grants,
        tokens=identities.tokens,
        failing_issuers=services.jobs.failing_issuers,
    )
    overview.add_pages(pages, *watched, services.database, attention)
    servers.add_pages(
        pages, registry, parts.statuses, parts.refresher, parts.credentials, parts.oauth, revisions
    )
    sandboxes.add_pages(
        pages, services.sandboxes, gate.views, registry, revisions, services.trackers
    )
    policy.add_pages(pages, revisions, services.workbench, services.sandboxes)
    policy_editor.add_pages(pages, revisions, services.workbench)
    suggestions.add_pages(pages, services.suggestions, revisions)
    trackers.add_pages(pages, services.trackers)
    audit.add_pages(pages, services.reporting, services.log_integrity)
    approvals.add_pages(pages, gate.approvals)
    freezes.add_pages(pages, services.freezes)
    grants.add_pages(pages, services.grants, revisions, services.sandboxes)
    webhooks.add_pages(pages, services.webhooks)

    app.include_router(sign_in.link_routes(sessions, settings))
    app.router.routes += pages.routes
    app.add_route(
        "/static/activity.css",
        lambda _: FileResponse(REPORTING / "activity.css"),
        include_in_schema=False,
    )
    app.mount("/static", StaticAssets(directory=STATIC))

    @app.exception_handler(HTTPException)
    async def on_http_exception(request: Request, error: HTTPException) -> Response:
        if error.status_code in (404, 405) and _wants_a_page(request):
            return await pages.not_found(request)
        return http_problem(request, error)


def _wants_a_page(request: Request) -> bool:
    """Programs, such as an MCP client with a wrong URL, are answered in JSON."""
    accepted = request.headers.get("accept", "")
    is_browser = "text/html" in accepted or SESSION_COOKIE in request.cookies
    return is_browser and request.method == "GET" and not request.url.path.startswith("/api/")

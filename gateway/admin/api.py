"""Builds the admin API. Each router gets only the services that it uses."""

from fastapi import FastAPI

from gateway.admin import (
    approvals,
    audit,
    authorization_server,
    backups,
    database,
    freezes,
    grants,
    integrity,
    issuers,
    monitoring,
    oauth,
    policy,
    sandboxes,
    secrets,
    servers,
    suggestions,
    tokens,
    trackers,
    webhooks,
    workbench,
)
from gateway.admin.problems import install_problems
from gateway.admin.routing import AdminAuth
from gateway.operators.identities import Identities
from gateway.operators.tokens import OperatorToken, OperatorTokens
from gateway.services import Services
from gateway.store import tables
from gateway.store.documents import Documents


def install_admin(app: FastAPI, services: Services) -> Identities:
    """Add the admin routes to `app`. Returns the Identities, which the console shares."""
    stored = Documents(tables.operators, OperatorToken, services.snapshot)
    identities = Identities(
        OperatorTokens(stored, services.log, services.settings.owner_token_file), services.settings
    )
    app.state.admin_auth = AdminAuth(
        identities, services.snapshot, services.refusals, services.settings
    )
    install_problems(app)
    registry = services.servers.registry
    for router in (
        monitoring.health_routes(services.log, services.snapshot, services.revisions),
        servers.routes(registry, services.servers.statuses, services.revisions),
        servers.import_routes(registry, services.servers.sources, services.servers.statuses),
        servers.review_routes(registry, services.servers.refresher),
        servers.check_routes(registry, services.servers.refresher, services.servers.statuses),
        oauth.routes(services.servers.oauth, registry, services.servers.refresher),
        oauth.callback_routes(
            services.servers.oauth, services.servers.refresher, services.snapshot
        ),
        secrets.routes(services.servers.credentials, registry),
        sandboxes.routes(services.sandboxes, services.gate.views, services.settings),
        sandboxes.lease_routes(services.sandboxes.leases, services.snapshot, services.refusals),
        approvals.routes(services.gate.approvals),
        freezes.routes(services.freezes),
        grants.routes(services.grants, services.revisions, services.sandboxes),
        webhooks.routes(services.webhooks),
        servers.install_routes(services.servers.npx),
        tokens.routes(identities.tokens),
        policy.routes(services.revisions),
        issuers.routes(services.revisions, services.sandboxes),
        monitoring.affinity_routes(services.bearer_tokens),
        trackers.routes(services.trackers),
        workbench.routes(services.workbench),
        suggestions.routes(services.suggestions),
        audit.routes(services.reporting),
        integrity.routes(services.log_integrity, services.webhooks),
        backups.routes(services.backups),
        database.routes(services.rows),
        monitoring.metrics_routes(services.telemetry.metrics),
    ):
        app.include_router(router)
    if services.settings.oidc_profiles:
        server = authorization_server.routes(
            services.clients,
            services.sign_ins,
            services.snapshot,
            services.refusals,
            services.settings,
        )
        app.include_router(server)
    return identities

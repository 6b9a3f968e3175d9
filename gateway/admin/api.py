"""Puts the admin API together. Each router is handed only the services that it uses."""

from fastapi import FastAPI

from gateway.admin import (
    approvals,
    audit,
    backups,
    evidence,
    health,
    imports,
    installs,
    metrics,
    oauth,
    policy,
    reviews,
    sandboxes,
    secrets,
    servers,
    tokens,
    workbench,
)
from gateway.admin.identities import Identities
from gateway.admin.operator_tokens import OperatorToken, OperatorTokens
from gateway.admin.problems import install_problems
from gateway.admin.routing import Door
from gateway.services import Services
from gateway.store import tables
from gateway.store.documents import Documents


def install_admin(app: FastAPI, services: Services) -> Identities:
    stored = Documents(tables.operators, OperatorToken, services.snapshot)
    identities = Identities(
        OperatorTokens(stored, services.log, services.settings.owner_token_file), services.settings
    )
    app.state.door = Door(identities, services.snapshot, services.floods, services.settings)
    install_problems(app)
    registry = services.servers.registry
    for router in (
        health.routes(services.log, services.snapshot),
        servers.routes(registry, services.servers.statuses),
        imports.routes(registry, services.servers.sources, services.servers.statuses),
        reviews.routes(registry, services.servers.surveys),
        oauth.routes(services.servers.oauth, registry, services.servers.surveys),
        oauth.callback_routes(services.servers.oauth, services.servers.surveys, services.snapshot),
        secrets.routes(services.servers.credentials, registry),
        sandboxes.routes(services.sandboxes, services.gate.views, services.settings),
        approvals.routes(services.gate.approvals),
        installs.routes(services.servers.npx),
        tokens.routes(identities.tokens),
        policy.routes(services.revisions),
        workbench.routes(services.workbench),
        audit.routes(services.reporting),
        evidence.routes(services.evidence),
        backups.routes(services.backups),
        metrics.routes(services.telemetry.metrics),
    ):
        app.include_router(router)
    return identities

"""The one place where the parts are wired together, started and stopped."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from sqlalchemy import Connection, select

from gateway.audit.chain import Chain
from gateway.audit.integrity import LogIntegrity
from gateway.audit.log import AuditLog
from gateway.audit.refusals import RefusalAggregator
from gateway.backups.dump import Backups
from gateway.builtins.calling import CallingTools
from gateway.builtins.scripts.runner import Scripts
from gateway.builtins.servers import ServerTools
from gateway.builtins.service import BuiltInTools
from gateway.children.pool import ChildPool
from gateway.errors import Unavailable
from gateway.freezes import Freezes
from gateway.gate.pipeline import Gate
from gateway.gate.views import Views
from gateway.gate.wiring import GateParts
from gateway.home import Home
from gateway.identity.bearer_tokens import BearerTokens
from gateway.identity.clients import Clients
from gateway.identity.jobs import Jobs
from gateway.identity.sign_ins import SignIns, void_consent_forms
from gateway.keys import Keys, missing_keys
from gateway.registry.wiring import RegistryParts
from gateway.reporting.feed import Feed
from gateway.reporting.service import Reporting
from gateway.revisions.follower import FolderFollower
from gateway.revisions.service import Revisions
from gateway.rows.checks import RowChecks
from gateway.rows.upgrade import RowUpgrade
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.settings import Settings
from gateway.store import tables
from gateway.store.authentication import Authenticator
from gateway.store.database import Database
from gateway.store.documents import Documents
from gateway.store.snapshot import Snapshot
from gateway.suggestions.service import Suggestions
from gateway.tasks import Tasks
from gateway.telemetry.steps import Telemetry
from gateway.trackers.counter import CallCounter
from gateway.trackers.service import Trackers
from gateway.trackers.store import TallyStore
from gateway.upstream.process.supervisor import Processes
from gateway.webhooks.delivery import Deliveries
from gateway.webhooks.outbox import Outbox
from gateway.webhooks.sender import Sender
from gateway.webhooks.service import Webhooks
from gateway.workbench.service import Workbench


class Services:
    """Everything that the endpoint, the admin API and the console are built on."""

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.telemetry = Telemetry()
        self.home = Home(settings.home)
        self.home.create()
        self.database = Database(
            settings.database_location,
            settings.database_timeout,
            reserve_bytes=settings.disk_reserve_bytes,
        )
        self.keys = _keys_for(self.database, settings)
        self.chain = Chain(self.keys)
        authenticator = Authenticator(self.keys, self.chain)
        authenticator.attach(self.database.backend.engine)
        self.snapshot = Snapshot(self.database)
        self.log = AuditLog(self.database, self.chain, self.snapshot, self.telemetry.metrics)
        self.analyses = ChildPool.for_analysis(settings)
        self.log_integrity = LogIntegrity(self.log, self.database, self.chain, self.analyses)
        self.reporting = Reporting(self.database, self.log, self.log_integrity)
        self.rows = RowChecks(authenticator, self.database, self.snapshot, self.log)
        self.backups = Backups(self.database, self.chain, self.log, self.keys)
        self.refusals = RefusalAggregator(self.log)
        self.revisions = Revisions(settings, self.database, self.snapshot, self.log, self.analyses)

        self._processes = Processes(settings)
        self.servers = RegistryParts(
            settings=settings,
            home=self.home,
            keys=self.keys,
            database=self.database,
            snapshot=self.snapshot,
            log=self.log,
            revisions=self.revisions,
            processes=self._processes,
            refusals=self.refusals,
        )
        registry = self.servers.registry
        self.revisions.known_tools = registry.known_tools
        sandboxes = Documents(tables.sandboxes, Sandbox, self.snapshot)
        self.grants, masker = self.servers.grants, self.servers.vault.masker
        self.sandboxes = Sandboxes(
            sandboxes, self.servers.stored, self.revisions, self.log, settings, self.grants.teams_of
        )
        self.freezes = Freezes(
            self.snapshot,
            self.log,
            self.revisions,
            self.servers.stored,
            self.sandboxes,
            self.grants,
            masker,
        )
        registry.on_remove.append(self.sandboxes.detach_everywhere)
        self.jobs = Jobs(self.sandboxes, sandboxes, self.revisions, self.log, self.keys, settings)
        self.sign_ins = SignIns(self.sandboxes, sandboxes, self.log, self.keys, settings)
        self.clients = Clients(self.keys, settings)
        self.bearer_tokens = BearerTokens(
            self.sandboxes,
            self.snapshot,
            self.jobs,
            self.sign_ins if settings.oidc_profiles else None,
        )
        tallies = TallyStore(self.keys)
        counter = CallCounter(self.database, self.log, tallies, settings)
        self.trackers = Trackers(
            self.database, self.log, tallies, self.revisions, self.sandboxes, masker
        )
        self.revisions.on_activate.append(self.trackers.declare)
        self._scripts = Scripts(self._processes, settings)
        self.gate = GateParts(
            settings=settings,
            keys=self.keys,
            database=self.database,
            snapshot=self.snapshot,
            log=self.log,
            counter=counter,
            revisions=self.revisions,
            servers=self.servers,
            sandboxes=self.sandboxes,
            freezes=self.freezes,
            processes=self._processes,
            telemetry=self.telemetry,
            built_ins_of=BuiltInTools.offered,
            make_built_ins=self._built_in_tools,
        )
        self.workbench = Workbench(
            self.revisions,
            registry,
            self.sandboxes,
            self.gate.views,
            self.database,
            counter,
            self.grants,
            self.freezes,
        )
        self.suggestions = Suggestions(self.revisions, registry, self.database)
        self.sandboxes.on_remove.append(self._forget_sandbox)
        outbox = Outbox(self.database, self.chain, self.keys, settings)
        sender = Sender(self.servers.vault, self.own_url, settings)
        self.webhooks = Webhooks(self.snapshot, self.log, self.servers.vault, outbox, sender)
        self._deliveries = Deliveries(self.webhooks, outbox, sender, self.snapshot, self.log)

    def own_url(self) -> str:
        """Where a browser reaches this gateway. Never taken from a request, which could lie."""
        if (url := self.settings.public_url or self.home.serving_url()) is None:
            raise Unavailable("the gateway does not know its address; set CEDARGATE_PUBLIC_URL")
        return url.rstrip("/")

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        background = Tasks()
        folder = self.settings.audit_dir
        feed = Feed(self.database, folder, self.settings.audit_file_bytes) if folder else None
        try:
            await RowUpgrade(self.keys, self.chain).ensure(self.database, self.settings.trust_rows)
            await self.snapshot.refresh()
            if self.settings.config:
                follower = FolderFollower(self.settings.config, self.revisions, self.settings)
                await follower.start()
                background.start(follower.follow())
            await self.revisions.ensure_starter()
            background.start(self.snapshot.follow())
            background.start(self.rows.keep_reporting())
            background.start(self.rows.keep_checking())
            background.start(self.log.keep_signed())
            background.start(self.log_integrity.finish_interrupted())
            background.start(self.gate.close_idle_connections())
            background.start(self.trackers.keep_swept())
            background.start(self.jobs.keep_swept())
            background.start(self.grants.keep_swept())
            background.start(self._deliveries.keep_delivering())
            if feed:
                background.start(feed.follow(self.home.serving_url))
            yield
        finally:
            self.analyses.close()
            self.revisions.close()
            await background.cancel()
            await self._scripts.close()
            await self.servers.npx.close()
            await self.gate.close()
            await self.servers.status_recorder.settled()
            self.refusals.close()
            self.rows.report()
            await self.log.close()
            if feed:
                await feed.close()
            await asyncio.to_thread(self._processes.close)
            self.database.close()

    def _built_in_tools(self, gate: Gate, views: Views) -> BuiltInTools:
        registry = self.servers
        servers = ServerTools(
            gate,
            views,
            self.sandboxes,
            registry.registrations,
            registry.oauth,
            self.own_url,
            registry.vault.masker,
        )
        return BuiltInTools(
            views, servers, CallingTools(gate, views, self.sandboxes, self._scripts)
        )

    def _forget_sandbox(self, connection: Connection, sandbox: Sandbox) -> None:
        self.gate.approvals.forget_sandbox(connection, sandbox.id)
        if sandbox.origin == "operator":  # A job or a person can come back, and must shed nothing.
            self.trackers.forget_sandbox(connection, sandbox)
        if sandbox.origin == "sign-in":
            void_consent_forms(connection, sandbox.id)
        if sandbox.job or sandbox.user is None:  # A user's tokens also serve their other sandboxes.
            self.servers.oauth.forget_token_owner(connection, sandbox.token_owner)


def _keys_for(database: Database, settings: Settings) -> Keys:
    """Never makes a missing key for a shared database: the other replicas would not have it."""
    folder = settings.keys_folder
    if settings.keys_dir or settings.database_url:
        with database.reading() as connection:
            is_in_use = connection.execute(select(tables.audit_head)).first()
        if is_in_use and (missing := missing_keys(folder)):
            raise Unavailable(
                f"the database is in use, and {folder} lacks its {missing}; set "
                "CEDARGATE_KEYS_DIR to the gateway's keys, or replace a key that is lost for good "
                "with one from `cedargate init-keys`"
            )
    return Keys(folder)

"""Puts the gate's parts together, and keeps them level with the snapshot."""

import operator
from collections.abc import Callable, Mapping, Sequence

from gateway.audit.log import AuditLog
from gateway.gate.admission import Admission
from gateway.gate.approvals.flow import ApprovalFlow
from gateway.gate.approvals.queue import ApprovalQueue
from gateway.gate.authorize import Authorizer
from gateway.gate.built_ins import BuiltIns
from gateway.gate.calls import Calls
from gateway.gate.compat.request_state import RequestStateSealer
from gateway.gate.compat.suspended import SuspendedCalls
from gateway.gate.forward import Forwarder
from gateway.gate.links import SandboxConnections
from gateway.gate.notifications.pool_events import PoolEvents
from gateway.gate.notifications.server_requests import ServerRequests
from gateway.gate.notifications.subscribers import Notifier
from gateway.gate.notifications.subscriptions import Subscriptions
from gateway.gate.pipeline import Gate
from gateway.gate.resolve import ResourceRoutes
from gateway.gate.views import Views
from gateway.keys import Keys
from gateway.registry.service import Registry
from gateway.registry.status import ServerStatusRecorder
from gateway.revisions.service import Revisions
from gateway.sandboxes.names import Names
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.secrets.vault import Vault
from gateway.settings import Settings
from gateway.store.database import Database
from gateway.store.once import OnceOnly
from gateway.store.snapshot import Snapshot
from gateway.telemetry.steps import Telemetry
from gateway.upstream.pool import Pool


class GateParts:
    def __init__(
        self,
        *,
        settings: Settings,
        keys: Keys,
        vault: Vault,
        database: Database,
        snapshot: Snapshot,
        log: AuditLog,
        revisions: Revisions,
        registry: Registry,
        sandboxes: Sandboxes,
        names: Names,
        status_recorder: ServerStatusRecorder,
        pool: Pool,
        links: SandboxConnections,
        telemetry: Telemetry,
    ) -> None:
        self._sandboxes = sandboxes
        self._links = links
        self._shared: Callable[[], Sequence[object]] = lambda: [
            revisions.has_policy and revisions.policy,
            registry.servers,
            vault.stored.current,
        ]
        self._seen: tuple[Sequence[object], Mapping[str, Sandbox]] = ((), {})
        self._routes = ResourceRoutes()
        self._parking = SuspendedCalls()
        self.views = views = Views(snapshot, revisions, sandboxes, links, names)
        self.notifier = Notifier(views)
        judge = Authorizer(keys, vault, telemetry)
        questions = ServerRequests(views, judge, log)
        self.approvals = ApprovalQueue(database, log, keys, settings)
        approvals = ApprovalFlow(self.approvals, judge, log, keys, settings)
        self.admission = Admission(views, self._routes, judge, approvals, links, log)
        self.subscriptions = Subscriptions(self.admission, self.notifier, views, links, pool)
        rounds = Forwarder(questions, self._routes, self._parking, telemetry)
        continuations = RequestStateSealer(keys, OnceOnly(database))
        self._calls = calls = Calls(self.admission, rounds, continuations, self._parking)
        self.gate = Gate(
            views, self.admission, calls, self.subscriptions, self._parking, links, log, settings
        )
        pool.observer = PoolEvents(
            links, views, self.notifier, self.subscriptions, questions, status_recorder
        )
        snapshot.on_change(self._follow_change)

    def install(self, built_ins: BuiltIns) -> None:
        self.views.built_ins = self._calls.built_ins = built_ins

    async def close(self) -> None:
        self._parking.abandon_all(lambda _: True)
        await self.subscriptions.close()
        await self.notifier.close()

    def _follow_change(self) -> None:
        self.views.outdate()
        self.views.forget_removed()
        self._routes.forget(self._is_removed)
        self._parking.abandon_all(self._is_revoked)
        self._links.retire_outdated()
        for sandbox_id in self._affected():
            self.notifier.check_soon(sandbox_id)

    def _affected(self) -> list[str | None]:
        """The sandboxes that were changed, or None for all, if what they share was."""
        (shared, sandboxes), self._seen = self._seen, (self._shared(), self._sandboxes.all)
        if any(map(operator.is_not, shared, self._seen[0])) or not shared:
            return [None]
        return [one.id for one in self._seen[1].values() if sandboxes.get(one.name) is not one]

    def _is_revoked(self, earlier: Sandbox) -> bool:
        sandbox = self._sandboxes.by_id(earlier.id)
        return sandbox is None or not sandbox.accepts(earlier.token_hash)

    def _is_removed(self, sandbox_id: str) -> bool:
        return self._sandboxes.by_id(sandbox_id) is None

"""Puts the gate's parts together, and keeps them level with the snapshot."""

import operator
from collections.abc import Callable, Mapping, Sequence

from gateway.audit.log import AuditLog
from gateway.gate.admission import Admission
from gateway.gate.approval_queue import ApprovalQueue
from gateway.gate.approvals import Approvals
from gateway.gate.audience import Audience
from gateway.gate.built_ins import BuiltIns
from gateway.gate.calls import Calls
from gateway.gate.continuations import Continuations
from gateway.gate.gate import Gate
from gateway.gate.links import Links
from gateway.gate.parking import Parking
from gateway.gate.questions import Questions
from gateway.gate.rounds import Rounds
from gateway.gate.rulings import Judge
from gateway.gate.subscriptions import Subscriptions
from gateway.gate.uris import ResourceRoutes
from gateway.gate.views import Views
from gateway.gate.watcher import Watcher
from gateway.keys import Keys
from gateway.registry.observations import Observations
from gateway.registry.service import Registry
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
        observations: Observations,
        pool: Pool,
        links: Links,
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
        self._parking = Parking()
        self.views = views = Views(snapshot, revisions, sandboxes, links, names)
        self.audience = Audience(views)
        judge = Judge(keys, vault, telemetry)
        questions = Questions(views, judge, log)
        self.approvals = ApprovalQueue(database, log, keys, settings)
        approvals = Approvals(self.approvals, judge, log, keys, settings)
        self.admission = Admission(views, self._routes, judge, approvals, links, log)
        self.subscriptions = Subscriptions(self.admission, self.audience, views, links, pool)
        rounds = Rounds(questions, self._routes, self._parking, telemetry)
        continuations = Continuations(keys, OnceOnly(database))
        self._calls = calls = Calls(self.admission, rounds, continuations, self._parking)
        self.gate = Gate(
            views, self.admission, calls, self.subscriptions, self._parking, links, log, settings
        )
        pool.observer = Watcher(
            links, views, self.audience, self.subscriptions, questions, observations
        )
        snapshot.on_change(self._follow_change)

    def install(self, built_ins: BuiltIns) -> None:
        self.views.built_ins = self._calls.built_ins = built_ins

    async def close(self) -> None:
        self._parking.abandon_all(lambda _: True)
        await self.subscriptions.close()
        await self.audience.close()

    def _follow_change(self) -> None:
        self.views.outdate()
        self.views.forget_removed()
        self._routes.forget(self._is_removed)
        self._parking.abandon_all(self._is_revoked)
        self._links.retire_outdated()
        for sandbox_id in self._affected():
            self.audience.check_soon(sandbox_id)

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

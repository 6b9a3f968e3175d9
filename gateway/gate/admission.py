"""Resolve, decide, record. Only this hands out a connection to send a sandbox's request on."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from gateway import sdk
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.errors import GatewayError
from gateway.gate.approvals.flow import ApprovalFlow, ApprovalState
from gateway.gate.authorize import Authorization, Authorizer, Denied
from gateway.gate.context import RequestContext
from gateway.gate.links import SandboxConnections
from gateway.gate.methods import CALL_TOOL, COMPLETE, METHODS, SUBSCRIBE, Method
from gateway.gate.outcomes import OutcomeRecorder
from gateway.gate.resolve import ResolvedRequest, ResourceRoutes, resolve
from gateway.gate.views import Views
from gateway.policy.decision import Outcome
from gateway.protocol import Json, RpcError
from gateway.registry.server import Server
from gateway.upstream.connection import Connection
from gateway.upstream.failures import ServerFailure, SessionLost

_MAX_CONNECTS = 3


@dataclass(slots=True)
class AuthorizedCall:
    """A request that is allowed, and whose record is on disk."""

    use: ResolvedRequest
    ruling: Authorization
    execution: OutcomeRecorder
    server: Server
    connection: Connection


@dataclass(slots=True)
class BuiltInPass:
    use: ResolvedRequest
    ruling: Authorization
    execution: OutcomeRecorder


class Admission:
    def __init__(
        self,
        views: Views,
        routes: ResourceRoutes,
        judge: Authorizer,
        approvals: ApprovalFlow,
        links: SandboxConnections,
        log: AuditLog,
    ) -> None:
        self._views = views
        self._routes = routes
        self._judge = judge
        self._approvals = approvals
        self._links = links
        self._log = log

    @asynccontextmanager
    async def admit(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        consent: ApprovalState,
        held: Connection | None = None,
    ) -> AsyncIterator[AuthorizedCall | BuiltInPass]:
        """Raises Denied or RpcError, also only once that is recorded. Records the outcome.

        `held` is the connection of a call that is under way, and is being resumed.
        """
        use, ruling, connection = await self._decide_on_current_list(
            context, method, params, consent, held
        )
        with connection.lease() if connection else nullcontext():
            try:
                await self._log.commit(ruling.entry)
            except asyncio.CancelledError:
                with OutcomeRecorder(self._log, ruling.entry):
                    raise
            with OutcomeRecorder(self._log, ruling.entry) as execution:
                if use.server is None or connection is None:
                    yield BuiltInPass(use, ruling, execution)
                    return
                try:
                    yield AuthorizedCall(use, ruling, execution, use.server, connection)
                except SessionLost:
                    self._links.replace(context.sandbox, use.server, context.era, connection)
                    raise

    async def refuse(self, fields: Json, method_name: str, params: Json, reason: str) -> None:
        """Record a request that was turned away before the policy could be asked."""
        method = METHODS.get(method_name)
        details = {"method": method_name[:128]}
        if isinstance(name := params.get("name", params.get("uri")), str):
            fields = fields | {"resource_id": name[:256]}
            if method is CALL_TOOL:
                details["tool"] = name[:256]
        action_type = method.action_type if method else "request_refusal"
        entry = records.refusal(action_type, reason[:500], details, fields)
        await self._log.commit(self._judge.without_secrets(entry))

    async def _decide_on_current_list(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        consent: ApprovalState,
        held: Connection | None,
    ) -> tuple[ResolvedRequest, Authorization, Connection | None]:
        # The first decision is made on the list at hand, so that a denied call starts no process.
        # A new connection may list the tool differently, so the call is then decided again.
        fresh = None
        for connects_left in range(_MAX_CONNECTS, -1, -1):
            use, ruling = await self._allowed(context, method, params, consent)
            if held or use.server is None:
                return use, ruling, held
            connection = self._links.live(context.sandbox, use.server, context.era)
            if connection and (connection is fresh or connection.is_current):
                return use, ruling, connection
            try:
                if not connects_left:
                    raise ServerFailure(use.server.name, "does not stay connected")
                if self._log.failing:
                    await self._log.require_writable()
                fresh = await self._links.connect(context.sandbox, use.server, context.era)
            except SessionLost:
                continue
            except asyncio.CancelledError:
                self._log.append_nowait(ruling.entry)
                with OutcomeRecorder(self._log, ruling.entry):
                    raise
            except GatewayError:
                await self._log.commit(ruling.entry)
                with OutcomeRecorder(self._log, ruling.entry):
                    raise
        raise AssertionError("the last attempt raises")

    async def _allowed(
        self, context: RequestContext, method: Method, params: Json, consent: ApprovalState
    ) -> tuple[ResolvedRequest, Authorization]:
        while True:  # A call is decided again after each wait for a person.
            use, ruling = await self._decide(context, method, params)
            if ruling.proceeds:
                return use, ruling
            if ruling.decision.outcome is Outcome.DENY or method in (COMPLETE, SUBSCRIBE):
                await self._log.commit(ruling.entry)
                raise Denied(ruling)
            if await self._approvals.settle(context, use, ruling, consent):
                return use, ruling

    async def _decide(
        self, context: RequestContext, method: Method, params: Json
    ) -> tuple[ResolvedRequest, Authorization]:
        if method.kind in ("resources", ""):
            await sdk.load("mcp.shared.uri_template")
        view, judged_on = await self._views.of(context.sandbox.id, context.era), None
        try:
            while view is not judged_on:  # A change may come while the decision waits its turn.
                context.sandbox, judged_on = view.sandbox, view
                use = resolve(view, self._routes, method, params)
                ruling = await self._judge.on_use(view, context, use)
                view = await self._views.of(context.sandbox.id, context.era)
            may_go_on = ruling.proceeds or ruling.decision.outcome is Outcome.APPROVAL
            if may_go_on and context.check_headers and method is CALL_TOOL:
                context.check_headers(use.input_schema, use.arguments)
        except RpcError as error:
            await self.refuse(context.record_fields(), method.name, params, error.message)
            raise
        return use, ruling

"""The gate as its callers see it. Nothing else holds a way to call a server for a sandbox."""

from contextlib import suppress

from gateway import protocol
from gateway.audit import records
from gateway.audit.log import AuditLog
from gateway.errors import GatewayError
from gateway.gate.admission import Admission
from gateway.gate.authorize import Denied
from gateway.gate.calls import Calls
from gateway.gate.compat import translation
from gateway.gate.compat.suspended import SuspendedCalls
from gateway.gate.context import RequestContext
from gateway.gate.links import SandboxConnections
from gateway.gate.methods import CALL_TOOL, METHODS, Method
from gateway.gate.notifications.subscribers import Subscriber
from gateway.gate.notifications.subscriptions import Subscriptions
from gateway.gate.views import Views
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Outcome
from gateway.protocol import Json, RpcError
from gateway.settings import Settings


class Gate:
    def __init__(
        self,
        views: Views,
        admission: Admission,
        calls: Calls,
        subscriptions: Subscriptions,
        parking: SuspendedCalls,
        links: SandboxConnections,
        log: AuditLog,
        settings: Settings,
    ) -> None:
        self._views = views
        self._admission = admission
        self._calls = calls
        self._subscriptions = subscriptions
        self._parking = parking
        self._links = links
        self._log = log
        self._settings = settings
        self._in_flight: dict[str, int] = {}

    async def method(self, context: RequestContext, name: str) -> Method:
        method = METHODS.get(name)
        if method is None or context.era not in method.eras:
            problem = f"Method not found: {name[:80]}"
            await self.refuse(context.record_fields(), name, {}, problem)
            raise RpcError(protocol.METHOD_NOT_FOUND, problem)
        return method

    async def refuse(self, who: Json, method: str, params: Json, reason: str) -> None:
        await self._admission.refuse(who, method, params, reason)

    async def list(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        subscriber: Subscriber | None = None,
    ) -> Json:
        if params.get("cursor"):
            raise RpcError(protocol.INVALID_PARAMS, "lists come in one page; send no cursor")
        view = await self._views.of(context.sandbox.id, context.era)
        page = await view.page(method.kind)
        details = {
            "method": method.name,
            "shown": page.shown,
            "hidden": page.hidden,
            "digest": page.digest,
        }
        fields = context.record_fields() | {
            "decision": "AUDIT_DECISION_ALLOW",
            "policy_id": view.policy.revision,
            "enforcement_mode": view.profile.enforcement,
        }
        await self._log.commit(records.record("EVALUATION", method.action_type, details, fields))
        if subscriber:
            subscriber.digests.setdefault(method.kind, page.digest)
        result: Json = {method.kind: page.items}
        return result | translation.UNCACHEABLE if context.era == "stateless" else result

    async def call(self, context: RequestContext, method: Method, params: Json) -> Json:
        self._count_in(context, params)
        try:
            return await self._calls.run(context, method, params)
        except Denied as denial:
            if method is CALL_TOOL:
                return denial.as_tool_result()
            raise
        finally:
            self._count_out(context)

    async def subscribe(
        self, context: RequestContext, subscriber: Subscriber, params: Json
    ) -> None:
        self._count_in(context, params)
        try:
            await self._subscriptions.subscribe(context, subscriber, params)
        finally:
            self._count_out(context)

    async def unsubscribe(self, subscriber: Subscriber, uri: str) -> None:
        await self._subscriptions.unsubscribe(subscriber, uri)

    def dismiss(self, subscriber: Subscriber) -> None:
        self._subscriptions.dismiss(subscriber)

    async def instructions(self, context: RequestContext) -> str:
        return await (await self._views.of(context.sandbox.id, context.era)).instructions()

    async def reconnect(self, context: RequestContext, server_name: str) -> None:
        """Connect now, if the server is attached, so that a failure shows and its list is fresh."""
        view = await self._views.of(context.sandbox.id, context.era)
        if (server := view.servers.get(server_name)) and self._links.can_reach(
            view.sandbox, server
        ):
            await self._links.connect(view.sandbox, server, context.era)

    async def roots_changed(self, context: RequestContext) -> None:
        """Tell the servers that may ask for the new roots. Their question is what is recorded."""
        view = await self._views.of(context.sandbox.id, context.era)
        for server in view.servers.values():
            request = Request(view.sandbox.entity, "listRoots", server.entity)
            connection = self._links.live(view.sandbox, server, context.era)
            if connection and decide(view.policy, request).outcome is Outcome.ALLOW:
                with suppress(GatewayError):
                    await connection.tell_roots_changed()

    def _count_in(self, context: RequestContext, params: Json) -> None:
        sandbox_id = context.sandbox.id
        in_flight = self._in_flight.get(sandbox_id, 0)
        # A parked call counts too, but must not keep out the request that resumes it.
        resumes = context.era == "stateless" and params.get("requestState") is not None
        parked = 0 if resumes else self._parking.count(sandbox_id)
        if in_flight + parked >= self._settings.max_calls_in_flight:
            raise self._settings.exceeded("max_calls_in_flight", "too many calls are in flight")
        self._in_flight[sandbox_id] = in_flight + 1

    def _count_out(self, context: RequestContext) -> None:
        if others := self._in_flight.pop(context.sandbox.id) - 1:
            self._in_flight[context.sandbox.id] = others

"""Sends authorized calls to servers. No other module of the gate sends on a connection.

Only the pipeline and its wiring import this module, which `make lint` enforces.
"""

import asyncio
from collections.abc import Iterable
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass, replace

from msgspec import Struct, field

from gateway import protocol
from gateway.errors import GatewayError
from gateway.gate.compat import translation
from gateway.gate.compat.request_state import RequestState, invalid_state
from gateway.gate.compat.suspended import SuspendedCall, SuspendedCalls
from gateway.gate.connections import SandboxConnections
from gateway.gate.context import RequestContext
from gateway.gate.methods import COMPLETE
from gateway.gate.notifications.server_requests import (
    ELICITATION,
    ROOTS,
    SAMPLING,
    CallPeer,
    ServerRequests,
)
from gateway.gate.notifications.subscribers import Subscriber
from gateway.gate.resolve import ResolvedRequest, ResourceRoutes, span_attributes
from gateway.protocol import Json, RpcError, as_object, asks_for_input
from gateway.registry.server import Server
from gateway.telemetry.steps import Telemetry
from gateway.upstream.connection import Connection
from gateway.upstream.failures import BadAnswer, SessionLost
from gateway.upstream.rpc.versions import Caller
from gateway.upstream.target import Local

# The pipeline carries one from its check of the server's list to the forward, and never uses it.
ServerConnection = Connection

_MAX_INPUT_REQUESTS = 64
# The fields of a result that the gateway looks at. The others are relayed without being decoded.
_READ_HERE = {"_meta", "isError", "resultType", "inputRequests", "requestState"}
_NO_COMPLETIONS = {"completion": {"values": [], "total": 0, "hasMore": False}}


@dataclass(slots=True)
class AuthorizedCall:
    """One round of a call that is allowed, and whose record is on disk."""

    context: RequestContext  # What happens under it is recorded as a child of the decision.
    request: ResolvedRequest
    connection: Connection | None  # None for a built-in tool.
    state: RequestState  # What the last round left.
    responses: Json  # The client's answers to the last round.
    suspended: SuspendedCall[Connection] | None  # Set if this round resumes it.


class Reply(Struct):
    """The result of one round, and what the next round will need."""

    result: Json
    state: RequestState = field(default_factory=RequestState)
    is_for_client: bool = True  # False if the gateway has answered all that the server asked.


class Forwarder:
    """Sends one round of a call, whichever protocol versions the client and the server speak."""

    def __init__(
        self,
        connections: SandboxConnections,
        server_requests: ServerRequests,
        routes: ResourceRoutes,
        suspended: SuspendedCalls[Connection],
        telemetry: Telemetry,
    ) -> None:
        self._connections = connections
        self._server_requests = server_requests
        self._routes = routes
        self._suspended = suspended
        self._telemetry = telemetry

    def ready_connection(
        self, context: RequestContext, server: Server, opened: Connection | None
    ) -> Connection | None:
        """The sandbox's connection, if it is open and its list is up to date.

        One that was `opened` for this call counts as up to date. Otherwise a server that keeps
        announcing changes could never be called.
        """
        connection = self._connections.live(context.sandbox, server, context.era)
        is_ready = connection and (connection is opened or connection.is_current)
        return connection if is_ready else None

    async def connect(self, context: RequestContext, server: Server) -> Connection:
        return await self._connections.connect(context.sandbox, server, context.era)

    async def connect_if_authorized(self, context: RequestContext, server: Server) -> None:
        if self._connections.can_reach(context.sandbox, server):
            await self.connect(context, server)

    async def refresh_lapsed(
        self, context: RequestContext, servers: Iterable[Server], kind: str
    ) -> None:
        await self._connections.refresh_lapsed(context.sandbox, servers, context.era, kind)

    def lease(self, connection: Connection | None) -> AbstractContextManager[None]:
        """Keeps the connection from being closed as idle or outdated."""
        return connection.lease() if connection else nullcontext()

    async def send(self, call: AuthorizedCall, subscriber: Subscriber | None = None) -> Reply:
        """Raises the server's RpcError, or a ServerFailure."""
        context, server, connection = call.context, call.request.server, call.connection
        assert server and connection
        try:
            if subscriber is None:
                return await self._send_round(call, server, connection)
            # Noted first, since an update can come before the server's answer does.
            with subscriber.subscribing(call.request.name, server.name, connection.era):
                await connection.set_subscribed(call.request.name, True)
            return Reply({})
        except SessionLost:
            self._connections.replace(context.sandbox, server, context.era, connection)
            raise

    async def finish(self, call: AuthorizedCall, reply: Reply) -> Reply:
        """Translate the result for the client, and deal with any input that it asks for."""
        context, server, connection = call.context, call.request.server, call.connection
        if server is None or connection is None:
            return reply  # A built-in tool's result is in the client's version already.
        result, method = reply.result, call.request.method.name
        if not asks_for_input(result):
            if "resources" in connection.listing.capabilities:
                self._routes.remember_links(context.sandbox.id, server.name, result)
            return Reply(translation.result_for(context.era, connection.era, method, result))
        if connection.era == "handshake":  # The gateway made this result itself.
            return reply
        unanswered, state = await self._answer_input_requests(context, server, result)
        if not unanswered:
            return Reply({}, state, is_for_client=False)
        result = translation.result_for(context.era, connection.era, "", result)
        result.pop("requestState", None)
        return Reply(result | {"inputRequests": unanswered}, state)

    async def tell_roots_changed(self, context: RequestContext, server: Server) -> None:
        if connection := self._connections.live(context.sandbox, server, context.era):
            with suppress(GatewayError):
                await connection.tell_roots_changed()

    async def _send_round(
        self, call: AuthorizedCall, server: Server, connection: Connection
    ) -> Reply:
        context, request = call.context, call.request
        if call.state.server_id not in (None, server.id):
            raise invalid_state("its server is no longer the one that has this name")
        if request.method is COMPLETE and "completions" not in connection.listing.capabilities:
            return Reply(dict(_NO_COMPLETIONS))  # The gateway declares them for all its servers.
        try:
            if connection.era == "stateless":
                request = replace(request, params=request.params | await self._inputs(call, server))
            elif context.era == "stateless" and (context.capabilities or call.suspended):
                return await self._send_suspendable(call, server, connection)
            return Reply(await self._request(context, request, server, connection))
        except RpcError as error:
            if elicitations := _url_elicitations(context, error):
                return Reply({"resultType": "input_required", "inputRequests": elicitations})
            method = request.method.name
            raise translation.error_for(context.era, connection.era, method, error) from None

    async def _request(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        server: Server,
        connection: Connection,
    ) -> Json:
        method, params, level = request.method.name, request.params, context.log_level
        if level is None and context.era == "handshake" and connection.era == "stateless":
            level = "info"  # An older client gets logs unasked, and a newer server must be asked.
        peer = CallPeer(self._server_requests, context, server)
        wants_progress = context.progress_token is not None
        caller = Caller(peer, context.capabilities, level, wants_progress, request.input_schema)
        with self._telemetry.server_call(method, server.name, context.trace) as step:
            if step.span:
                step.span.set_attributes(*span_attributes(request))
                is_local = isinstance(connection.target.address, Local)
                step.span.set_attributes({"network.transport": "pipe" if is_local else "tcp"})
            if trace := step.span.carrier if step.span else context.trace:
                params = params | {"_meta": params.get("_meta", {}) | trace}
            result = await connection.call(method, params, caller)
            try:
                # An older server must not pass off requests that no rule has seen, nor a state,
                # which is not masked.
                if connection.era == "handshake" and "resultType" in result:
                    if asks_for_input(result):
                        result.pop("requestState", None)
                    del result["resultType"]
                result |= {key: protocol.field(result, key) for key in _READ_HERE & result.keys()}
            except protocol.MALFORMED:
                raise BadAnswer(server.name, "answered with JSON that cannot be read") from None
            step.set_outcome(result)
            return result

    async def _inputs(self, call: AuthorizedCall, server: Server) -> Json:
        """What a 2026-07-28 server needs in order to go on where its last round ended."""
        inputs: Json = {}
        responses = call.responses
        if responses:
            responses = await self._server_requests.checked(call.context, server, responses)
        if responses or call.state.own_answers:
            inputs["inputResponses"] = responses | call.state.own_answers
        if call.state.server_state is not None:
            inputs["requestState"] = call.state.server_state
        return inputs

    async def _send_suspendable(
        self, call: AuthorizedCall, server: Server, connection: Connection
    ) -> Reply:
        """A newer client and an older server: the call stays open while the client answers."""
        if (suspended := call.suspended) is None:
            suspended = SuspendedCall(call.context.sandbox, connection)
            context = replace(call.context, stream=suspended)
            suspended.start(self._request(context, call.request, server, connection))
        result, requests = await suspended.resume(call.context, call.responses)
        if result is not None:
            return Reply(result)
        self._suspended.add(suspended)
        state = RequestState(server_id=server.id, parked=suspended.id)
        return Reply({"resultType": "input_required", "inputRequests": requests}, state)

    async def _answer_input_requests(
        self, context: RequestContext, server: Server, result: Json
    ) -> tuple[Json, RequestState]:
        """The requests that must go to the client in a result, and the next round's state."""
        asked = as_object(protocol.field(result, "inputRequests"))
        server_state = protocol.field(result, "requestState")
        if len(asked) > _MAX_INPUT_REQUESTS or not isinstance(server_state, str | None):
            raise BadAnswer(server.name, "asked for input in a way that is not valid")
        requests, answers, unanswered = self._server_requests, {}, {}
        for key, request in asked.items():
            method = str(as_object(request).get("method"))
            params = as_object(as_object(request).get("params"))
            if method not in (ELICITATION, ROOTS, SAMPLING):
                raise BadAnswer(server.name, "asked for input in a way that is not valid")
            if method != ROOTS and not context.can_answer(method, params):
                raise BadAnswer(server.name, f"asked for {method}, which the client cannot answer")
            if context.era == "handshake":
                answers[key] = await requests.answer(context, server, method, params)
            elif (own := await requests.own_answer(context, server, method, params)) is None:
                unanswered[key] = request
            else:
                answers[key] = own
        if not asked:
            await asyncio.sleep(0.1)  # The server only wants to be polled again.
        server_id = None if server_state is None else server.id
        return unanswered, RequestState(server_id, server_state, answers)


def _url_elicitations(context: RequestContext, error: RpcError) -> Json:
    """An older server asks for a URL to be opened with an error. 2026-07-28 has no such error."""
    if error.code != protocol.URL_ELICITATION_REQUIRED or context.era == "handshake":
        return {}
    asked = as_object(error.body.get("data")).get("elicitations")
    return {
        f"visit-{number}": {
            "method": ELICITATION,
            "params": translation.question_for("stateless", params),
        }
        for number, params in enumerate(asked if isinstance(asked, list) else ())
        if as_object(params).get("mode") == "url" and context.can_answer(ELICITATION, params)
    }

"""Sends one round of an admitted call to its server, in whichever pairing of eras."""

import asyncio
from dataclasses import dataclass, replace

from gateway import protocol
from gateway.gate import attributes
from gateway.gate.admission import AuthorizedCall
from gateway.gate.compat import translation
from gateway.gate.compat.request_state import RequestState, invalid_state
from gateway.gate.compat.suspended import SuspendedCall, SuspendedCalls
from gateway.gate.context import RequestContext
from gateway.gate.methods import COMPLETE, Method
from gateway.gate.notifications.server_requests import (
    ELICITATION,
    ROOTS,
    SAMPLING,
    CallPeer,
    ServerRequests,
)
from gateway.gate.resolve import ResourceRoutes
from gateway.protocol import Json, RpcError, as_object, asks_for_input
from gateway.telemetry.steps import Telemetry
from gateway.upstream.failures import BadAnswer
from gateway.upstream.rpc.versions import Caller
from gateway.upstream.target import Local

_MAX_QUESTIONS = 64
# The fields of a result that the gateway looks at. The others are relayed without being decoded.
_READ_HERE = {"_meta", "isError", "resultType", "inputRequests", "requestState"}
_NO_COMPLETIONS = {"completion": {"values": [], "total": 0, "hasMore": False}}


@dataclass(slots=True)
class Call:
    context: RequestContext
    method: Method
    params: Json
    state: RequestState  # What the next round needs to know of this one.
    responses: Json  # The client's answers, for the next round.
    parked: SuspendedCall | None = None


class Forwarder:
    def __init__(
        self,
        questions: ServerRequests,
        routes: ResourceRoutes,
        parking: SuspendedCalls,
        telemetry: Telemetry,
    ) -> None:
        self._questions = questions
        self._routes = routes
        self._parking = parking
        self._telemetry = telemetry

    async def send(self, call: Call, admitted: AuthorizedCall) -> Json:
        connection, params = admitted.connection, admitted.use.params
        if call.state.server_id not in (None, admitted.server.id):
            raise invalid_state("its server is no longer the one that has this name")
        if call.method is COMPLETE and "completions" not in connection.listing.capabilities:
            return dict(_NO_COMPLETIONS)  # The gateway declares completions for all its servers.
        context = call.context.within(admitted.ruling.id)
        try:
            if connection.era == "stateless":
                params = params | await self._continued(call, admitted, context)
            elif context.era == "stateless" and (context.capabilities or call.parked):
                return await self._send_parkable(call, admitted, context, params)
            return await self._forward(admitted, context, params)
        except RpcError as error:
            if visits := _url_visits(context, error):
                call.state = RequestState()
                return {"resultType": "input_required", "inputRequests": visits}
            method = call.method.name
            raise translation.error_for(context.era, connection.era, method, error) from None

    async def conclude(self, call: Call, admitted: AuthorizedCall, result: Json) -> Json | None:
        """The result for the client, or None if the gateway has the answers for another round."""
        context, era = call.context, admitted.connection.era
        if not asks_for_input(result):
            if "resources" in admitted.connection.listing.capabilities:
                self._routes.remember_links(context.sandbox.id, admitted.server.name, result)
            return translation.result_for(context.era, era, call.method.name, result)
        if era == "handshake":  # The gateway made this result itself.
            return result
        if questions := await self._take_questions(call, admitted, result):
            result = translation.result_for(context.era, era, "", result)
            result.pop("requestState", None)
            return result | {"inputRequests": questions}
        return None

    async def _forward(
        self, admitted: AuthorizedCall, context: RequestContext, params: Json
    ) -> Json:
        use, connection = admitted.use, admitted.connection
        level = context.log_level
        if level is None and context.era == "handshake" and connection.era == "stateless":
            level = "info"  # An older client gets logs unasked, and a newer server must be asked.
        peer = CallPeer(self._questions, context, admitted.server)
        wants_progress = context.progress_token is not None
        caller = Caller(peer, context.capabilities, level, wants_progress, use.input_schema)
        method, server = use.method.name, admitted.server.name
        with self._telemetry.server_call(method, server, context.trace) as step:
            if step.span:
                step.span.describe(*attributes.of_request(use))
                is_local = isinstance(connection.target.address, Local)
                step.span.describe({"network.transport": "pipe" if is_local else "tcp"})
            if trace := step.span.carrier if step.span else context.trace:
                params = params | {"_meta": params.get("_meta", {}) | trace}
            result = await connection.call(method, params, caller)
            if connection.era == "handshake":
                result.pop("resultType", None)  # It could otherwise put unjudged questions.
            try:
                result |= {key: protocol.field(result, key) for key in _READ_HERE & result.keys()}
            except protocol.MALFORMED:
                raise BadAnswer(server, "answered with JSON that cannot be read") from None
            step.gave(result)
            return result

    async def _continued(
        self, call: Call, admitted: AuthorizedCall, context: RequestContext
    ) -> Json:
        """What a stateless server needs in order to go on where its last round ended."""
        continued: Json = {}
        responses = call.responses
        if responses:
            responses = await self._questions.checked(context, admitted.server, responses)
        if responses or call.state.own_answers:
            continued["inputResponses"] = responses | call.state.own_answers
        if call.state.server_state is not None:
            continued["requestState"] = call.state.server_state
        return continued

    async def _send_parkable(
        self, call: Call, admitted: AuthorizedCall, context: RequestContext, params: Json
    ) -> Json:
        parked, call.parked = call.parked, None
        if parked is None:
            parked = SuspendedCall(context.sandbox, admitted.connection)
            parked.start(self._forward(admitted, replace(context, stream=parked), params))
        result, questions = await parked.resume(context, call.responses)
        if result is not None:
            return result
        self._parking.park(parked)
        call.state = RequestState(server_id=admitted.server.id, parked=parked.id)
        return {"resultType": "input_required", "inputRequests": questions}

    async def _take_questions(self, call: Call, admitted: AuthorizedCall, result: Json) -> Json:
        """Answer what can be answered here. Returns the questions that go out in a result."""
        server, context = admitted.server, call.context.within(admitted.ruling.id)
        asked = as_object(protocol.field(result, "inputRequests"))
        server_state = protocol.field(result, "requestState")
        if len(asked) > _MAX_QUESTIONS or not isinstance(server_state, str | None):
            raise BadAnswer(server.name, "asked for input in a way that is not valid")
        answers, left = {}, {}
        for key, question in asked.items():
            method = str(as_object(question).get("method"))
            params = as_object(as_object(question).get("params"))
            if method not in (ELICITATION, ROOTS, SAMPLING):
                raise BadAnswer(server.name, "asked for input in a way that is not valid")
            if method != ROOTS and not context.can_answer(method, params):
                raise BadAnswer(server.name, f"asked for {method}, which the client cannot answer")
            if context.era == "handshake":
                answers[key] = await self._questions.answer(context, server, method, params)
            elif (own := await self._questions.own_answer(context, server, method, params)) is None:
                left[key] = question
            else:
                answers[key] = own
        if not asked:
            await asyncio.sleep(0.1)  # The server only asks to be asked again.
        server_id = None if server_state is None else server.id
        call.state, call.responses = RequestState(server_id, server_state, answers), {}
        return left


def _url_visits(context: RequestContext, error: RpcError) -> Json:
    """An older server asks for a URL to be visited with an error. 2026-07-28 has no such error."""
    if error.code != protocol.URL_ELICITATION_REQUIRED or context.era == "handshake":
        return {}
    visits = as_object(error.body.get("data")).get("elicitations")
    return {
        f"visit-{number}": {
            "method": ELICITATION,
            "params": translation.question_for("stateless", visit),
        }
        for number, visit in enumerate(visits if isinstance(visits, list) else ())
        if as_object(visit).get("mode") == "url" and context.can_answer(ELICITATION, visit)
    }

"""Carries a call through its rounds. Each round is decided and recorded before it is sent."""

import asyncio
from dataclasses import dataclass, replace

import msgspec

from gateway import protocol
from gateway.gate import translation
from gateway.gate.admission import Admission, Pass
from gateway.gate.client import Client
from gateway.gate.continuations import Continuation, Continuations, invalid_state
from gateway.gate.methods import Method
from gateway.gate.outcomes import asks_for_input
from gateway.gate.parking import ParkedCall, Parking
from gateway.gate.questions import ELICITATION, CallPeer, Questions
from gateway.gate.uris import ResourceRoutes
from gateway.protocol import Json, RpcError, as_object
from gateway.upstream.dialects import Caller
from gateway.upstream.failures import BadAnswer, SessionLost

_MAX_ROUNDS = 32
_MAX_QUESTIONS = 64
_NO_COMPLETIONS = {"completion": {"values": [], "total": 0, "hasMore": False}}


@dataclass(slots=True)
class _Call:
    client: Client
    method: Method
    params: Json
    state: Continuation
    responses: Json  # The client's answers, for the next round.
    parked: ParkedCall | None = None


class Calls:
    def __init__(
        self,
        admission: Admission,
        questions: Questions,
        routes: ResourceRoutes,
        continuations: Continuations,
        parking: Parking,
    ) -> None:
        self._admission = admission
        self._questions = questions
        self._routes = routes
        self._continuations = continuations
        self._parking = parking

    async def run(self, client: Client, method: Method, params: Json) -> Json:
        call = await self._begin(client, method, params)
        try:
            return await self._run_rounds(call)
        finally:
            if call.parked:  # It was denied or cancelled while it waited.
                call.parked.cancel()

    async def _begin(self, client: Client, method: Method, params: Json) -> _Call:
        try:
            state = self._continuations.open(client, method.name, params)
            responses = params.get("inputResponses") if client.era == "stateless" else None
            if responses is not None and not isinstance(responses, dict):
                raise RpcError(protocol.INVALID_PARAMS, '"inputResponses" must be an object')
            parked = self._parking.take(state.parked) if state.parked else None
        except RpcError as error:
            await self._admission.refuse(client.record_fields(), method.name, params, error.message)
            raise
        return _Call(client, method, params, state, responses or {}, parked)

    async def _run_rounds(self, call: _Call) -> Json:
        client, method, may_resend = call.client, call.method, call.parked is None
        for _ in range(_MAX_ROUNDS):
            held = call.parked.connection if call.parked else None
            try:
                async with self._admission.admit(client, method, call.params, held) as admitted:
                    result = await self._send(call, admitted)
                    admitted.execution.returned(result)
            except SessionLost:
                if not may_resend:
                    raise
                may_resend = False
                continue
            era, server = admitted.connection.era, admitted.use.server
            if not asks_for_input(result):
                self._routes.remember_links(client.sandbox.id, server.name, result)
                return translation.result_for(client.era, era, method.name, result)
            if era == "handshake":  # The gateway made this result, for a call that it holds.
                return result
            if questions := await self._take_questions(call, admitted, result):
                result = translation.result_for(client.era, era, "", result)
                result.pop("requestState", None)
                return result | self._input_required(call, questions)
        raise BadAnswer(server.name, f"asked for input more than {_MAX_ROUNDS} times in one call")

    async def _send(self, call: _Call, admitted: Pass) -> Json:
        use, connection = admitted.use, admitted.connection
        if call.state.server_id not in (None, use.server.id):
            raise invalid_state("its server is no longer the one that has this name")
        if call.method.kind == "" and "completions" not in connection.listing.capabilities:
            return dict(_NO_COMPLETIONS)  # The gateway declares completions for all its servers.
        client = replace(call.client, parent_event_id=admitted.ruling.id)
        params = use.params
        if client.trace:
            params = params | {"_meta": params.get("_meta", {}) | client.trace}
        try:
            if connection.era == "stateless":
                params = params | await self._continued(call, admitted, client)
            elif client.era == "stateless" and (client.capabilities or call.parked):
                return await self._send_parkable(call, admitted, client, params)
            return await self._forward(admitted, client, params)
        except RpcError as error:
            if visits := _url_visits(client, error):
                call.state = Continuation()
                return self._input_required(call, visits)
            raise translation.error_for(
                client.era, connection.era, call.method.name, error
            ) from None

    async def _forward(self, admitted: Pass, client: Client, params: Json) -> Json:
        use, connection = admitted.use, admitted.connection
        level = client.log_level
        if level is None and client.era == "handshake" and connection.era == "stateless":
            level = "info"  # An older client gets logs unasked, and a newer server must be asked.
        peer = CallPeer(self._questions, client, use.server)
        wants_progress = client.progress_token is not None
        caller = Caller(peer, client.capabilities, level, wants_progress, use.input_schema)
        result = await connection.call(use.method.name, params, caller)
        if connection.era == "handshake":
            result.pop("resultType", None)  # It could otherwise put questions that nobody judged.
        return result

    async def _continued(self, call: _Call, admitted: Pass, client: Client) -> Json:
        """What a stateless server needs in order to go on where its last round ended."""
        continued: Json = {}
        responses = call.responses
        if responses:
            responses = await self._questions.checked(client, admitted.use.server, responses)
        if responses or call.state.own_answers:
            continued["inputResponses"] = responses | call.state.own_answers
        if call.state.server_state is not None:
            continued["requestState"] = call.state.server_state
        return continued

    async def _send_parkable(
        self, call: _Call, admitted: Pass, client: Client, params: Json
    ) -> Json:
        parked, call.parked = call.parked, None
        if parked is None:
            parked = ParkedCall(client.sandbox.id, admitted.connection)
            parked.start(self._forward(admitted, replace(client, line=parked), params))
        result, questions = await parked.resume(client, call.responses)
        if result is not None:
            return result
        self._parking.park(parked)
        call.state = Continuation(server_id=admitted.use.server.id, parked=parked.id)
        return self._input_required(call, questions)

    async def _take_questions(self, call: _Call, admitted: Pass, result: Json) -> Json:
        """Answer what can be answered here. Returns the questions that go out in a result."""
        server = admitted.use.server
        client = replace(call.client, parent_event_id=admitted.ruling.id)
        asked = as_object(protocol.field(result, "inputRequests"))
        server_state = protocol.field(result, "requestState")
        if len(asked) > _MAX_QUESTIONS or not isinstance(server_state, str | None):
            raise BadAnswer(server.name, "asked for input in a way that is not valid")
        answers, left = {}, {}
        for key, question in asked.items():
            method = str(as_object(question).get("method"))
            params = as_object(as_object(question).get("params"))
            if client.era == "handshake":
                answers[key] = await self._questions.answer(client, server, method, params)
            elif (own := await self._questions.own_answer(client, server, method, params)) is None:
                left[key] = question
            else:
                answers[key] = own
        if not asked:
            await asyncio.sleep(0.1)  # The server only asks to be asked again.
        server_id = None if server_state is None else server.id
        call.state, call.responses = Continuation(server_id, server_state, answers), {}
        return left

    def _input_required(self, call: _Call, questions: Json) -> Json:
        result: Json = {"resultType": "input_required", "inputRequests": questions}
        if msgspec.to_builtins(call.state):
            sealed = self._continuations.seal(
                call.client, call.method.name, call.params, call.state
            )
            result["requestState"] = sealed
        return result


def _url_visits(client: Client, error: RpcError) -> Json:
    """An older server asks for a URL to be visited with an error. 2026-07-28 has no such error."""
    if error.code != protocol.URL_ELICITATION_REQUIRED or client.era == "handshake":
        return {}
    visits = as_object(error.body.get("data")).get("elicitations")
    return {
        f"visit-{number}": {
            "method": ELICITATION,
            "params": translation.question_for("stateless", visit),
        }
        for number, visit in enumerate(visits if isinstance(visits, list) else ())
        if as_object(visit).get("mode") == "url" and client.can_answer(ELICITATION, visit)
    }

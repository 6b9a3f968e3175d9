"""Carries a call through its rounds. Each round is decided and recorded before it is sent."""

from gateway import protocol
from gateway.gate.admission import Admission, BuiltInPass
from gateway.gate.approvals import QUESTION_KEY, AskInResult, Consent
from gateway.gate.built_ins import BuiltIns
from gateway.gate.client import Client
from gateway.gate.continuations import Continuation, Continuations
from gateway.gate.methods import Method
from gateway.gate.parking import Parking
from gateway.gate.rounds import Call, Rounds
from gateway.protocol import Json, RpcError, asks_for_input
from gateway.upstream.failures import SessionLost

_MAX_ROUNDS = 32


class Calls:
    built_ins: BuiltIns

    def __init__(
        self, admission: Admission, rounds: Rounds, continuations: Continuations, parking: Parking
    ) -> None:
        self._admission = admission
        self._rounds = rounds
        self._continuations = continuations
        self._parking = parking

    async def run(self, client: Client, method: Method, params: Json) -> Json:
        call, consent = await self._begin(client, method, params)
        try:
            result = await self._run_rounds(call, consent)
            call.state.grant = consent.grant
        except AskInResult as ask:
            call.state = Continuation(asked=ask.asked)
            result = {"resultType": "input_required", "inputRequests": ask.questions}
        finally:
            if call.parked:  # It was denied or cancelled while it waited.
                call.parked.cancel()
        if asks_for_input(result) and call.state != Continuation():
            sealed = self._continuations.seal(client, method.name, params, call.state)
            return result | {"requestState": sealed}
        return result

    async def _begin(self, client: Client, method: Method, params: Json) -> tuple[Call, Consent]:
        try:
            given = params.get("inputResponses") if client.era == "stateless" else None
            if given is not None and not isinstance(given, dict):
                raise RpcError(protocol.INVALID_PARAMS, '"inputResponses" must be an object')
            state = await self._continuations.open(client, method.name, params)
            parked = self._parking.take(state.parked) if state.parked else None
        except RpcError as error:
            await self._admission.refuse(client.record_fields(), method.name, params, error.message)
            raise
        responses = dict(given or {})
        consent = Consent(state.grant, state.asked, is_under_way=bool(parked or state.server_state))
        if state.asked:
            consent.answer = responses.pop(QUESTION_KEY, None)
        return Call(client, method, params, state, responses, parked), consent

    async def _run_rounds(self, call: Call, consent: Consent) -> Json:
        client, method, may_resend = call.client, call.method, call.parked is None
        for _ in range(_MAX_ROUNDS):
            held = call.parked.connection if call.parked else None
            admission = self._admission.admit(client, method, call.params, consent, held)
            try:
                async with admission as admitted:
                    if isinstance(admitted, BuiltInPass):
                        return await self._run_built_in(call, admitted)
                    result = await self._rounds.send(call, admitted)
                    admitted.execution.returned(result)
            except SessionLost:
                if not may_resend:
                    raise
                may_resend = False
                continue
            if (answer := await self._rounds.conclude(call, admitted, result)) is not None:
                return answer
            consent.is_under_way = True
        problem = f"the server asked for input more than {_MAX_ROUNDS} times in one call"
        raise RpcError(protocol.INTERNAL_ERROR, problem)

    async def _run_built_in(self, call: Call, admitted: BuiltInPass) -> Json:
        """Its own calls come back through the gate, and their state is wrapped like a server's."""
        inner = call.client.within(admitted.ruling.id)
        continued = {"inputResponses": call.responses, "requestState": call.state.server_state}
        use = admitted.use
        result = await self.built_ins.run(inner, use.name, use.arguments, continued)
        admitted.execution.returned(result)
        call.state = Continuation(server_state=result.pop("requestState", None))
        return result

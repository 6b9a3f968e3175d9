"""Carries a call through its rounds. Each round is decided and recorded before it is sent."""

from gateway import protocol
from gateway.gate.admission import Admission, BuiltInPass
from gateway.gate.approvals.flow import QUESTION_KEY, ApprovalState, InputRequired
from gateway.gate.built_ins import BuiltIns
from gateway.gate.compat.request_state import RequestState, RequestStateSealer
from gateway.gate.compat.suspended import SuspendedCalls
from gateway.gate.context import RequestContext
from gateway.gate.forward import Call, Forwarder
from gateway.gate.methods import Method
from gateway.protocol import Json, RpcError, asks_for_input
from gateway.upstream.failures import SessionLost

_MAX_ROUNDS = 32


class Calls:
    built_ins: BuiltIns

    def __init__(
        self,
        admission: Admission,
        rounds: Forwarder,
        continuations: RequestStateSealer,
        parking: SuspendedCalls,
    ) -> None:
        self._admission = admission
        self._rounds = rounds
        self._continuations = continuations
        self._parking = parking

    async def run(self, context: RequestContext, method: Method, params: Json) -> Json:
        call, consent = await self._begin(context, method, params)
        try:
            result = await self._run_rounds(call, consent)
            call.state.grant = consent.grant
        except InputRequired as ask:
            call.state = RequestState(asked=ask.asked)
            result = {"resultType": "input_required", "inputRequests": ask.questions}
        finally:
            if call.parked:  # It was denied or cancelled while it waited.
                call.parked.cancel()
        if asks_for_input(result) and call.state != RequestState():
            sealed = self._continuations.seal(context, method.name, params, call.state)
            return result | {"requestState": sealed}
        return result

    async def _begin(
        self, context: RequestContext, method: Method, params: Json
    ) -> tuple[Call, ApprovalState]:
        try:
            given = params.get("inputResponses") if context.era == "stateless" else None
            if given is not None and not isinstance(given, dict):
                raise RpcError(protocol.INVALID_PARAMS, '"inputResponses" must be an object')
            state = await self._continuations.open(context, method.name, params)
            parked = self._parking.take(state.parked) if state.parked else None
        except RpcError as error:
            await self._admission.refuse(
                context.record_fields(), method.name, params, error.message
            )
            raise
        responses = dict(given or {})
        consent = ApprovalState(
            state.grant, state.asked, is_under_way=bool(parked or state.server_state)
        )
        if state.asked:
            consent.answer = responses.pop(QUESTION_KEY, None)
        return Call(context, method, params, state, responses, parked), consent

    async def _run_rounds(self, call: Call, consent: ApprovalState) -> Json:
        context, method, may_resend = call.context, call.method, call.parked is None
        for _ in range(_MAX_ROUNDS):
            held = call.parked.connection if call.parked else None
            admission = self._admission.admit(context, method, call.params, consent, held)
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
        inner = call.context.within(admitted.ruling.id)
        continued = {"inputResponses": call.responses, "requestState": call.state.server_state}
        use = admitted.use
        result = await self.built_ins.run(inner, use.name, use.arguments, continued)
        admitted.execution.returned(result)
        call.state = RequestState(server_state=result.pop("requestState", None))
        return result

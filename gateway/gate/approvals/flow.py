"""Works out who must approve a call, and what their answer means. The pipeline acts on that."""

import json
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from gateway import clock, protocol
from gateway.audit.log import Write
from gateway.gate.approvals.queue import Approval, ApprovalQueue, new_approval_id
from gateway.gate.authorize import Authorization, Authorizer, Denied
from gateway.gate.compat.request_state import ApprovalReceipt, invalid_state
from gateway.gate.context import RequestContext
from gateway.gate.notifications.server_requests import ELICITATION
from gateway.gate.resolve import ResolvedRequest
from gateway.keys import Keys
from gateway.protocol import Json, RpcError
from gateway.settings import Settings
from gateway.text import printable

QUESTION_KEY = "cedargate-approval"
# The person must be shown all of the arguments, and nobody reads more than this.
_MAX_SHOWN_BYTES = 1 << 20
_TOO_LATE = "its approval came too late, or never (CEDARGATE_APPROVAL_TIMEOUT)"


@dataclass(slots=True)
class ApprovalState:
    """How far one call has come towards its approval."""

    receipt: ApprovalReceipt | None = None  # The approval that it has.
    asked: ApprovalReceipt | None = None  # What an earlier `input_required` result asked for.
    answer: Any = None  # What the client said to that.
    is_under_way: bool = False  # A server has this call already.


@dataclass(slots=True)
class AskClient:
    """The next step is an elicitation."""

    authorization: Authorization  # Its record says that approval was requested.
    asked: ApprovalReceipt
    question: Json


@dataclass(slots=True)
class AskOperator:
    """The next step is to queue the call for an operator, in the transaction of its record."""

    enqueue: Write


@dataclass(slots=True)
class Refuse:
    """The next step is to commit this record, and raise this error."""

    authorization: Authorization
    error: RpcError


class InputRequired(Exception):
    """Ends a request with an `input_required` result: a 2026-07-28 client is asked that way."""

    def __init__(self, asked: ApprovalReceipt, params: Json) -> None:
        self.asked = asked
        self.questions = {QUESTION_KEY: {"method": ELICITATION, "params": params}}


class ApprovalFlow:
    """Asks the client where it can be asked and the rule allows that, and otherwise an operator."""

    def __init__(
        self, queue: ApprovalQueue, authorizer: Authorizer, keys: Keys, settings: Settings
    ) -> None:
        self._queue = queue
        self._authorizer = authorizer
        self._keys = keys
        self._settings = settings

    def apply_receipt(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        authorization: Authorization,
        receipt: ApprovalReceipt | None,
    ) -> Authorization:
        """An approved copy, if the call needs approval and the receipt is for exactly this call."""
        if authorization.proceeds or receipt is None:
            return authorization
        binding = self._binding(context, request, authorization)
        if not receipt.covers(binding, authorization.decision.rules):
            return authorization
        return authorization.with_approval(receipt.in_record(), "APPROVAL_ALLOW")

    async def next_step(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        authorization: Authorization,
        state: ApprovalState,
    ) -> ApprovalReceipt | AskClient | AskOperator | Refuse:
        """A receipt if a person has approved the call. An operator's approval is then used up."""
        if state.is_under_way:
            why = "the policy or the server has changed, so the call needs approval"
            return Refuse(authorization, invalid_state(why))
        binding, asked = self._binding(context, request, authorization), state.asked
        rules = authorization.decision.rules
        if asked and asked.covers(binding, rules) and asked.lapses > time.time():
            return _read_answer(authorization, asked, state.answer)
        is_barred = authorization.decision.operator_only or context.in_script
        can_ask_client = not is_barred and context.can_answer(ELICITATION, {})

        queued = await self._queue.for_call(binding)
        queued = queued if queued and queued.answers(rules) else None
        if queued and queued.state == "approved" and await self._queue.use(queued):
            covered = tuple(queued.rules) or rules
            return ApprovalReceipt(queued.id, binding, "operator", queued.decided_by, rules=covered)
        if queued and queued.state == "denied":
            return _refusal(authorization, queued.in_record(), "an operator refused to approve it")
        if queued and queued.state == "pending" and not can_ask_client:
            waiting = authorization.with_approval(queued.in_record())
            return Refuse(waiting, Denied(waiting, approval_id=queued.id))

        if (arguments := self._shown_arguments(request)) is None:
            reason = "it needs approval, but its arguments are over 1 MiB to read"
            return Refuse(authorization, Denied(authorization, reason))
        if not can_ask_client:
            pending = self._pending(context, request, authorization, binding, arguments)
            return AskOperator(partial(self._queue.enqueue, pending))
        lapses = time.time() + self._settings.approval_timeout
        asked = ApprovalReceipt(
            new_approval_id(), binding, "elicitation", lapses=lapses, rules=rules
        )
        requested = authorization.with_approval(asked.in_record())
        asked.decided_by = context.sandbox.who["username"]  # Only the answer's record names them.
        return AskClient(requested, asked, _question(authorization, arguments))

    async def ask_client(
        self, context: RequestContext, step: AskClient
    ) -> ApprovalReceipt | Refuse:
        """Send the elicitation to a client of a handshake version, and wait for its answer."""
        answered = replace(step.authorization)
        answered.renew()  # The request's record is committed, and a refusal needs its own.
        try:
            answer = await context.ask(ELICITATION, step.question, self._settings.approval_timeout)
        except RpcError:
            answer = None
        except TimeoutError:
            return _refusal(answered, step.asked.in_record(), _TOO_LATE)
        if step.asked.lapses <= time.time():
            return _refusal(answered, step.asked.in_record(), _TOO_LATE)
        return _read_answer(answered, step.asked, answer)

    def _shown_arguments(self, request: ResolvedRequest) -> str | None:
        """The arguments as a person reads them, or None if they are too large for that."""
        masked = self._authorizer.without_secrets(request.arguments, request.input_schema)
        if len(protocol.encode(masked)) > _MAX_SHOWN_BYTES:
            return None
        lines = json.dumps(masked, indent=2, ensure_ascii=False).split("\n")
        return "\n".join(map(printable, lines))

    def _pending(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        authorization: Authorization,
        binding: str,
        arguments: str,
    ) -> Approval:
        sandbox = context.sandbox
        return Approval(
            id=new_approval_id(),
            binding=binding,
            sandbox_id=sandbox.id,
            sandbox=sandbox.name,
            username=sandbox.who["username"],
            user=sandbox.user,
            server=request.server.name if request.server else "",
            tool=self._authorizer.shown_name(request),
            resource_id=authorization.entry["resource_id"],
            reason=authorization.decision.reason,
            rule=authorization.decision.rule,
            rules=authorization.decision.rules,
            arguments=arguments,
            event_id=authorization.id,
            created_at=clock.timestamp(),
            expires_at=self._queue.deadline(),
        )

    def _binding(
        self, context: RequestContext, request: ResolvedRequest, authorization: Authorization
    ) -> str:
        """A digest of all that an approval covers. Pending approvals are stored under it."""
        destination = None
        if server := request.server:  # An edit or a config value can send the same call elsewhere.
            config = server.definition.config_keys | context.sandbox.config_for(server)
            destination = [server.id, server.definition.destination, config]
        call = [context.sandbox.id, request.method.name, destination, request.name]
        revision = authorization.decision.revision
        return self._keys.digest(protocol.canonical([*call, request.arguments, revision]))


def _read_answer(
    authorization: Authorization, asked: ApprovalReceipt, answer: Any
) -> ApprovalReceipt | Refuse:
    if protocol.as_object(answer).get("action") == "accept":
        return asked
    return _refusal(authorization, asked.in_record(), "it was not approved")


def _refusal(authorization: Authorization, approval: Json, reason: str) -> Refuse:
    denied = authorization.with_approval(approval, "APPROVAL_DENY", reason)
    return Refuse(denied, Denied(denied, reason, outcome="deny"))


def _question(authorization: Authorization, arguments: str) -> Json:
    message = (
        f"Allow this call to {printable(authorization.subject)}?\n"
        f"Why you are asked: {authorization.decision.reason}\n"
        f"Arguments: {arguments}"
    )
    return {"message": message, "requestedSchema": {"type": "object", "properties": {}}}

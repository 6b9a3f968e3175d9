"""Works out who must approve a call, and what their answer means. The pipeline acts on that."""

import json
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from msgspec import structs

from gateway import clock, protocol
from gateway.audit.log import Write
from gateway.audit.records import CLIENT
from gateway.gate.approvals import form
from gateway.gate.approvals.form import Answer
from gateway.gate.approvals.queue import Approval, ApprovalQueue, new_approval_id
from gateway.gate.approvals.validity import Validity
from gateway.gate.authorize import Authorization, Authorizer, Denied
from gateway.gate.compat.request_state import ApprovalReceipt, invalid_state
from gateway.gate.context import RequestContext
from gateway.gate.notifications.server_requests import ELICITATION
from gateway.gate.resolve import ResolvedRequest
from gateway.protocol import Json, RpcError
from gateway.settings import Settings
from gateway.text import printable

QUESTION_KEY = "cedargate-approval"
# The person must be shown all of the arguments, and nobody reads more than this.
_MAX_SHOWN_BYTES = 1 << 20


@dataclass(slots=True)
class ApprovalState:
    """The progress of one call's approval."""

    receipt: ApprovalReceipt | None = None  # The approval that it has.
    asked: ApprovalReceipt | None = None  # What an earlier `input_required` result asked for.
    answer: Any = None  # What the client said to that.
    is_under_way: bool = False  # A server has this call already.
    is_held: bool = False  # It has waited for an operator, so its client is not asked again.


@dataclass(slots=True)
class AskClient:
    """The next step is an elicitation."""

    authorization: Authorization  # Its record says that approval was requested.
    asked: ApprovalReceipt
    question: Json


@dataclass(slots=True)
class AskOperator:
    """The next step is to queue the call for an operator, in the transaction of its record."""

    authorization: Authorization
    enqueue: Write | None  # None if it is queued already. Its record then names the approval.
    cause: str = ""  # Why the client did not decide, if it was asked first.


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
    """Asks the client if it can and may be asked. What it does not decide goes to an operator."""

    def __init__(
        self, queue: ApprovalQueue, authorizer: Authorizer, validity: Validity, settings: Settings
    ) -> None:
        self._queue = queue
        self._authorizer = authorizer
        self._validity = validity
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
        binding = self._validity.binding(context.sandbox, request)
        if not _is_enough(receipt, binding, authorization):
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
        binding, asked = self._validity.binding(context.sandbox, request), state.asked
        if asked and _is_enough(asked, binding, authorization) and asked.lapses > time.time():
            answer = form.read_answer(state.answer)
            return await self._after_answer(context, request, authorization, asked, answer)
        is_barred = authorization.decision.operator_only or context.in_script or state.is_held
        can_ask_client = not is_barred and context.can_answer(ELICITATION, {})

        queued = await self._queued(context, request, authorization, binding)
        if decided := await self._operators_answer(authorization, queued, binding):
            return decided
        if queued and queued.state == "pending" and not can_ask_client:
            return AskOperator(authorization.with_approval(queued.in_record()), None)

        if (arguments := self._shown_arguments(request)) is None:
            return _too_large(authorization)
        if not can_ask_client:
            pending = self._pending(context, request, authorization, binding, arguments)
            return AskOperator(authorization, partial(self._queue.enqueue, pending))
        asked = ApprovalReceipt(
            new_approval_id(),
            binding,
            "elicitation",
            lapses=time.time() + self._settings.approval_timeout,
            rules=authorization.decision.rules,
            rule_digests=authorization.rule_digests,
        )
        question = form.question(authorization.subject, authorization.decision.reason, arguments)
        return AskClient(authorization.with_approval(asked.in_record()), asked, question)

    async def ask_client(
        self, context: RequestContext, request: ResolvedRequest, step: AskClient
    ) -> ApprovalReceipt | AskOperator | Refuse:
        """Send the elicitation to a client of a handshake version, and wait for its answer."""
        try:
            result = await context.ask(ELICITATION, step.question, self._settings.approval_timeout)
            answer = form.read_answer(result) if step.asked.lapses > time.time() else Answer.LATE
        except RpcError:
            answer = Answer.FAILED
        except TimeoutError:
            answer = Answer.LATE
        authorization = replace(step.authorization)
        authorization.renew()  # The question's record is committed, and the answer needs its own.
        return await self._after_answer(context, request, authorization, step.asked, answer)

    async def _after_answer(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        authorization: Authorization,
        asked: ApprovalReceipt,
        answer: Answer,
    ) -> ApprovalReceipt | AskOperator | Refuse:
        # An earlier try of the call may wait for an operator, whose refusal outranks the client.
        queued = await self._queued(context, request, authorization, asked.binding)
        if answer.is_final and not (queued and queued.state == "denied"):
            if queued:
                await self._queue.withdraw(queued)
            answered = structs.replace(asked, decided_by=CLIENT)
            if answer is Answer.YES:
                return answered
            return _refusal(authorization, answered.in_record(), answer.value)
        if decided := await self._operators_answer(authorization, queued, asked.binding):
            return decided

        if (arguments := self._shown_arguments(request)) is None:
            return _too_large(authorization)
        waiting = authorization.with_approval(asked.in_record(), "APPROVAL_REQUIRED", answer.value)
        pending = self._pending(context, request, waiting, asked.binding, arguments)
        pending = replace(pending, id=asked.id)  # The log keeps one id for the whole approval.
        return AskOperator(waiting, partial(self._queue.enqueue, pending), answer.value)

    async def _queued(
        self,
        context: RequestContext,
        request: ResolvedRequest,
        authorization: Authorization,
        binding: str,
    ) -> Approval | None:
        decision = authorization.decision
        # What an earlier release stored is bound to its revision too.
        earlier = self._validity.binding(context.sandbox, request, decision.revision)
        queued = await self._queue.for_call(binding, earlier)
        is_covered = queued and queued.answers(decision.rules, authorization.rule_digests)
        return queued if is_covered else None

    async def _operators_answer(
        self, authorization: Authorization, queued: Approval | None, binding: str
    ) -> ApprovalReceipt | Refuse | None:
        if queued and queued.state == "approved" and await self._queue.use(queued):
            return ApprovalReceipt(
                queued.id,
                binding,
                "operator",
                queued.decided_by,
                rules=tuple(queued.rules) or authorization.decision.rules,
                rule_digests=tuple(queued.rule_digests) or authorization.rule_digests,
            )
        if queued and queued.state == "denied":
            cause = ": ".join(filter(None, ["an operator refused to approve it", queued.comment]))
            return _refusal(authorization, queued.in_record(), cause)
        return None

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
            expires_at=self._queue.deadline(authorization.approval_wait),
            rule_digests=authorization.rule_digests,
            basis=self._validity.basis(sandbox, request, authorization.decision.revision),
        )


def _is_enough(receipt: ApprovalReceipt, binding: str, authorization: Authorization) -> bool:
    """A call can come to need an operator while its client holds the question."""
    may_answer = receipt.method == "operator" or not authorization.decision.operator_only
    return may_answer and receipt.covers(binding, authorization.rule_digests)


def _refusal(authorization: Authorization, approval: Json, cause: str) -> Refuse:
    denied = authorization.with_approval(approval, "APPROVAL_DENY", cause)
    reason = f"it needs approval ({authorization.decision.reason}), and {cause}"
    return Refuse(denied, Denied(denied, reason, outcome="deny"))


def _too_large(authorization: Authorization) -> Refuse:
    reason = "it needs approval, but its arguments are over 1 MiB to read"
    return Refuse(authorization, Denied(authorization, reason))

"""Gets a person's approval for one call: from the client where it can ask, or from an operator."""

import json
import time
from dataclasses import dataclass
from typing import Any, NoReturn

from gateway import clock, protocol
from gateway.audit.log import AuditLog
from gateway.errors import LimitExceeded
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


@dataclass(slots=True)
class ApprovalState:
    """What one call has so far by way of approval."""

    grant: ApprovalReceipt | None = None
    asked: ApprovalReceipt | None = None  # What an earlier `input_required` result asked for,
    answer: Any = None  # and what the client said to it.
    is_under_way: bool = False  # A server has this call already.


class InputRequired(Exception):
    """A 2026-07-28 client can only be asked in a result."""

    def __init__(self, asked: ApprovalReceipt, params: Json) -> None:
        self.asked = asked
        self.questions = {QUESTION_KEY: {"method": ELICITATION, "params": params}}


class ApprovalFlow:
    def __init__(
        self, queue: ApprovalQueue, judge: Authorizer, log: AuditLog, keys: Keys, settings: Settings
    ) -> None:
        self._queue = queue
        self._judge = judge
        self._log = log
        self._keys = keys
        self._settings = settings

    async def settle(
        self,
        context: RequestContext,
        use: ResolvedRequest,
        ruling: Authorization,
        consent: ApprovalState,
    ) -> bool:
        """True if the call is approved. False if it has just been, and must be decided again.

        Otherwise this records the ruling, and raises.
        """
        binding, grant = self._binding(context, use, ruling), consent.grant
        if grant and grant.binding == binding:
            ruling.note_approval(grant.in_record(), "APPROVAL_ALLOW")
            ruling.proceeds = True
            return True
        if consent.is_under_way:
            await self._log.commit(ruling.entry)
            raise invalid_state("the policy or the server has changed, so the call needs approval")
        asked, consent.asked = consent.asked, None
        if asked and asked.binding == binding and asked.lapses > time.time():
            consent.grant = await self._take_answer(ruling, asked, consent.answer)
        elif queued := await self._queue.for_call(binding):
            consent.grant = await self._take_queued(context, use, ruling, queued)
        else:
            consent.grant = await self._ask(context, use, ruling, binding)
        return False

    async def _take_queued(
        self, context: RequestContext, use: ResolvedRequest, ruling: Authorization, queued: Approval
    ) -> ApprovalReceipt | None:
        if queued.state == "approved":
            is_ours = await self._queue.use(queued)
            return (
                ApprovalReceipt(queued.id, queued.binding, "operator", queued.decided_by)
                if is_ours
                else None
            )
        if queued.state == "denied":
            await self._refuse(ruling, queued.in_record(), "an operator refused to approve it")
        if self._can_ask(context, ruling):
            return await self._ask(context, use, ruling, queued.binding)
        ruling.note_approval(queued.in_record())
        await self._log.commit(ruling.entry)
        raise Denied(ruling, approval_id=queued.id)

    async def _ask(
        self, context: RequestContext, use: ResolvedRequest, ruling: Authorization, binding: str
    ) -> ApprovalReceipt | None:
        shown = self._judge.without_secrets(use.arguments)
        if len(protocol.encode(shown)) > _MAX_SHOWN_BYTES:
            await self._log.commit(ruling.entry)
            raise Denied(ruling, "it needs approval, but its arguments are over 1 MiB to read")
        lines = json.dumps(shown, indent=2, ensure_ascii=False).split("\n")
        arguments = "\n".join(map(printable, lines))
        if not self._can_ask(context, ruling):
            await self._enqueue(context, use, ruling, binding, arguments)
        lapses = time.time() + self._settings.approval_timeout
        asked = ApprovalReceipt(new_approval_id(), binding, "elicitation", lapses=lapses)
        ruling.note_approval(asked.in_record())
        await self._log.commit(ruling.entry)
        asked.decided_by = context.sandbox.who["username"]
        question = _question(ruling, arguments)
        if context.era == "stateless":
            raise InputRequired(asked, question)
        try:
            answer = await context.stream.ask(ELICITATION, question)
        except RpcError:
            answer = None
        ruling.renew()
        if asked.lapses <= time.time():
            await self._refuse(ruling, asked.in_record(), "its approval came too late")
        return await self._take_answer(ruling, asked, answer)

    async def _take_answer(
        self, ruling: Authorization, asked: ApprovalReceipt, answer: Any
    ) -> ApprovalReceipt:
        if protocol.as_object(answer).get("action") != "accept":
            await self._refuse(ruling, asked.in_record(), "it was not approved")
        return asked

    async def _enqueue(
        self,
        context: RequestContext,
        use: ResolvedRequest,
        ruling: Authorization,
        binding: str,
        arguments: str,
    ) -> NoReturn:
        sandbox = context.sandbox
        new = Approval(
            id=new_approval_id(),
            binding=binding,
            sandbox_id=sandbox.id,
            sandbox=sandbox.name,
            username=sandbox.who["username"],
            user=sandbox.user,
            server=use.server.name if use.server else "",
            tool=self._judge.without_secrets(use.name),
            resource_id=ruling.entry["resource_id"],
            reason=ruling.decision.reason,
            rule=ruling.decision.rule,
            arguments=arguments,
            event_id=ruling.id,
            created_at=clock.timestamp(),
            expires_at=self._queue.deadline(),
        )
        try:
            queued = await self._queue.request(new, ruling.entry)
        except LimitExceeded as limit:
            await self._log.commit(ruling.entry)
            raise Denied(ruling, f"it needs approval, but {limit.message}") from None
        raise Denied(ruling, approval_id=queued.id)

    async def _refuse(self, ruling: Authorization, approval: Json, reason: str) -> NoReturn:
        ruling.note_approval(approval, "APPROVAL_DENY", reason)
        await self._log.commit(ruling.entry)
        raise Denied(ruling, reason, outcome="deny")

    def _can_ask(self, context: RequestContext, ruling: Authorization) -> bool:
        is_barred = ruling.decision.operator_only or context.in_script
        return not is_barred and context.can_answer(ELICITATION, {})

    def _binding(self, context: RequestContext, use: ResolvedRequest, ruling: Authorization) -> str:
        place = None
        if server := use.server:  # An edit or a config value can send the same call elsewhere.
            config = server.definition.config_keys | context.sandbox.config_for(server)
            place = [server.id, server.definition.destination, config]
        call = [context.sandbox.id, use.method.name, place, use.name, use.arguments]
        return self._keys.digest(protocol.canonical([*call, ruling.decision.revision]))


def _question(ruling: Authorization, arguments: str) -> Json:
    message = (
        f"Allow this call to {printable(ruling.subject)}?\n"
        f"Why you are asked: {ruling.decision.reason}\n"
        f"Arguments: {arguments}"
    )
    return {"message": message, "requestedSchema": {"type": "object", "properties": {}}}

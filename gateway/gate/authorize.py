"""Decides together the calls that arrive in one turn of the event loop.

Asks the policy, and builds the record and the denial that go with its answer.
"""

import asyncio
from dataclasses import dataclass
from functools import lru_cache
from typing import TypeVar

from gateway import protocol
from gateway.audit import records
from gateway.audit.records import Record
from gateway.gate import attributes
from gateway.gate.context import RequestContext
from gateway.gate.methods import CALL_TOOL
from gateway.gate.resolve import ResolvedRequest
from gateway.gate.views import View
from gateway.keys import Keys
from gateway.policy.decide import PreparedRequest, Request, decide, evaluate_batch, prepare
from gateway.policy.decision import Decision, Outcome
from gateway.policy.engine.policy import Policy, PolicySlice
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json, RpcError
from gateway.registry.server import Server
from gateway.secrets.vault import Vault
from gateway.telemetry.steps import Telemetry

_Waiting = list[tuple[PreparedRequest, asyncio.Future[Decision]]]


class DecisionBatcher:
    def __init__(self) -> None:
        self._waiting: dict[PolicySlice, _Waiting] = {}

    async def decide(self, policy: Policy, request: Request) -> Decision:
        """What `gateway.policy.decide.decide` gives, by the same two steps."""
        posed = prepare(policy, request)
        if isinstance(posed, Decision):
            return posed
        loop = asyncio.get_running_loop()
        if (waiting := self._waiting.get(posed.selection)) is None:
            waiting = self._waiting[posed.selection] = []
            loop.call_soon(self._answer, posed.selection)
        decided: asyncio.Future[Decision] = loop.create_future()
        waiting.append((posed, decided))
        return await decided

    def _answer(self, selection: PolicySlice) -> None:
        waiting = [one for one in self._waiting.pop(selection) if not one[1].cancelled()]
        try:
            decisions = evaluate_batch([question for question, _ in waiting]) if waiting else []
        except Exception as error:
            for _, decided in waiting:
                decided.set_exception(error)
            return
        for (_, decided), decision in zip(waiting, decisions, strict=True):
            decided.set_result(decision)


T = TypeVar("T")

_described = lru_cache(4096)(Entity.to_record)

MAX_KEYS = 100
MAX_KEY_CHARACTERS = 64
_SERVER_ACTION_TYPES = {"sample": "sampling", "listRoots": "roots_listing"}


@dataclass(slots=True)
class Authorization:
    decision: Decision
    entry: Record
    subject: str
    proceeds: bool  # It is allowed, or the profile only records what would be denied.

    @property
    def id(self) -> str:
        return str(self.entry["audit_event_id"])

    def note_approval(self, approval: Json, decision: str = "", reason: str = "") -> None:
        self.entry["approval"] = approval
        if decision:
            self.entry["decision"] = records.DECISION_PREFIX + decision
            reasons = self.entry.pop("deny_reason", [])
            if reason:
                self.entry["deny_reason"] = [reason, *reasons]

    def renew(self) -> None:
        """Go on in a new record, since this one is committed."""
        self.entry = self.entry | {"audit_event_id": records.new_event_id()}


class Denied(RpcError):
    def __init__(self, ruling: Authorization, reason: str = "", **more: str) -> None:
        decision = ruling.decision
        if not reason and decision.outcome is Outcome.APPROVAL:
            reason = f"it needs approval ({decision.reason})"
        if approval_id := more.get("approval_id"):
            reason += (
                f". Ask an operator to run `cedargate approval approve {approval_id}`, then make "
                "the same call again"
            )
        data = {"id": ruling.id, "outcome": decision.outcome.value, "rule": decision.rule, **more}
        text = f"policy denied {ruling.subject}: {reason or decision.reason}"
        super().__init__(protocol.DENIED, text, data)

    def as_tool_result(self) -> Json:
        """A model reads a tool's error, and can correct its call. It never sees a protocol's."""
        meta = {protocol.META_DECISION: self.body["data"]}
        return protocol.tool_error(self.message) | {"_meta": meta}


class Authorizer:
    def __init__(self, keys: Keys, vault: Vault, telemetry: Telemetry) -> None:
        self._keys = keys
        self._vault = vault
        self._telemetry = telemetry
        self._docket = DecisionBatcher()

    async def on_use(
        self, view: View, context: RequestContext, use: ResolvedRequest
    ) -> Authorization:
        if self._telemetry.tracer is None:
            return await self._rule_on(view, context, use)
        if context.span:
            context.span.describe(*attributes.of_request(use))
        with self._telemetry.decision(context.trace) as step:
            ruling = await self._rule_on(view, context, use)
            if step.span:
                step.span.describe(attributes.of_decision(ruling.decision, ruling.entry))
            return ruling

    async def _rule_on(
        self, view: View, context: RequestContext, use: ResolvedRequest
    ) -> Authorization:
        decisions = []
        for action in use.actions:
            request = Request(
                view.sandbox.entity, action, use.entity, use.arguments, use.input_schema
            )
            decisions.append((request, await self._docket.decide(view.policy, request)))
        request, decision = max(decisions, key=lambda pair: pair[1].outcome.strictness)
        details, place = self._arguments(view, use.arguments), [use.name]
        if use.server:
            details["server"], place = use.server.name, [use.server.name, use.name]
        if use.method is CALL_TOOL:
            details["tool"] = use.name
        fields = context.record_fields() | {"resource_id": ":".join(place)}
        subject = "/".join(place)
        ruling = _ruling(view, use.method.action_type, request, decision, subject, details, fields)
        ruling.entry = self.without_secrets(ruling.entry)
        return ruling

    def without_secrets(self, value: T) -> T:
        """An agent may have a stored secret from elsewhere, and put it in a URI or an argument."""
        masker = self._vault.masker()
        if not masker.has_secrets:
            return value
        plain = protocol.encode(value)
        masked = masker.message(plain)
        return value if masked == plain else protocol.decode(masked)

    def on_server(self, view: View, action: str, server: Server, fields: Json) -> Authorization:
        """Whether a server may have what it asks of the agent: `sample` or `listRoots`."""
        request = Request(view.sandbox.entity, action, server.entity)
        return _ruling(
            view,
            _SERVER_ACTION_TYPES[action],
            request,
            decide(view.policy, request),
            f"{server.name}/{action}",
            {"server": server.name},
            fields | {"resource_id": server.name},
        )

    def _arguments(self, view: View, arguments: Json) -> Json:
        described: Json = {
            "argument_keys": [key[:MAX_KEY_CHARACTERS] for key in sorted(arguments)[:MAX_KEYS]],
            "arguments_digest": self._keys.digest(protocol.canonical(arguments)),
        }
        if view.profile.record_arguments:
            described["arguments"] = arguments
        return described


def _ruling(
    view: View,
    action_type: str,
    request: Request,
    decision: Decision,
    subject: str,
    details: Json,
    fields: Json,
) -> Authorization:
    details["action"] = request.action
    details["principal"] = view.sandbox.described
    details["resource"] = _described(request.resource)
    fields["enforcement_mode"] = mode = view.profile.enforcement
    entry = records.evaluation(action_type, decision, details, fields)
    return Authorization(
        decision, entry, subject, decision.outcome is Outcome.ALLOW or mode == "audit"
    )

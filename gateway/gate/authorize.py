"""Asks the policy, and builds the audit record and the denial that go with its answer."""

import hashlib
import heapq
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any, TypeVar

from msgspec import Struct

from gateway import protocol
from gateway.audit import records
from gateway.audit.records import Record
from gateway.freezes import Freeze
from gateway.gate.batcher import DecisionBatcher
from gateway.gate.context import RequestContext
from gateway.gate.methods import CALL_TOOL, METHODS, Method
from gateway.gate.resolve import Attributes, ResolvedRequest, span_attributes
from gateway.gate.symlinks import resolver_for
from gateway.gate.views import NAMED_KINDS, View
from gateway.keys import Keys
from gateway.policy.content.masking import redacted, redacted_text
from gateway.policy.content.payload import Found, Payload
from gateway.policy.content.scanner import SECRETS, Scanner
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Decision, DenialCode, Outcome
from gateway.policy.engine.policy import Policy
from gateway.policy.trackers.call import TrackedCall, TrackedDecision
from gateway.policy.vocabulary import RECEIVE_RESULT, RESOURCE, Entity
from gateway.protocol import Json, RpcError, as_object
from gateway.registry.server import Server
from gateway.secrets.vault import Vault
from gateway.telemetry.steps import Telemetry
from gateway.trackers.counter import NOT_COUNTED, CallCounter, Counted, TrackerFailed

T = TypeVar("T")

MAX_KEYS = 100
MAX_KEY_CHARACTERS = 64
_SERVER_ACTION_TYPES = {"sample": "sampling", "listRoots": "roots_listing"}

_described = lru_cache(4096)(Entity.to_record)


class Verdict(Struct):
    """The decision on a request, with the action that was judged most strictly."""

    action: str
    decision: Decision
    tracked: TrackedDecision | None = None
    is_final: bool = False  # A denial that audit mode enforces too: a freeze, or a failed tracker.


@dataclass(slots=True)
class Authorization:
    """A decision with its audit record, which is not committed yet."""

    decision: Decision
    entry: Record
    subject: str  # What was asked for, as a denial names it.
    proceeds: bool  # It is allowed or approved, or the profile is in audit mode.
    tracked: TrackedDecision | None = None  # Set if it reads trackers, or they may count it.
    rule_digests: tuple[str, ...] = ()  # Of the rules that ask for approval.
    approval_wait: float = 0  # For how many seconds its profile holds it for an operator.

    @property
    def id(self) -> str:
        return str(self.entry["audit_event_id"])

    @property
    def approval_id(self) -> str:
        return str(self.entry["approval"]["approval_request_id"])

    def with_approval(
        self, approval: Json, decision: str = "", reason: str = ""
    ) -> "Authorization":
        """A copy whose record names this approval, and gives its answer if there is one."""
        copy = replace(self, entry=dict(self.entry), proceeds=decision == "APPROVAL_ALLOW")
        copy.note_approval(approval, decision, reason)
        return copy

    def note_approval(self, approval: Json, decision: str = "", reason: str = "") -> None:
        self.entry["approval"] = approval
        if decision:
            self.entry["decision"] = records.DECISION_PREFIX + decision
            reasons = self.entry.pop("deny_reason", [])
            if reason:
                self.entry["deny_reason"] = [reason, *reasons]

    def note_continued(self) -> None:
        """Say in the record that this is no new call, so that a replay counts it once."""
        self.entry[self.entry["action_type"]]["continued"] = True

    def refused(self, view: View, failure: TrackerFailed) -> "Authorization":
        """A denial in its place. Audit mode enforces it too, since the call cannot be counted."""
        decision = _tracker_denial(view.policy, failure)
        entry = self.entry | records.verdict_of(decision)
        return Authorization(decision, entry, self.subject, proceeds=False)

    def renew(self) -> None:
        """Give the record a new id, so that it can be committed as a second record."""
        self.entry = self.entry | {"audit_event_id": records.new_event_id()}


class Denied(RpcError):
    """A denial as the client gets it: the reason, the rule, and the id of its record.

    With an `approval_id` it reads as a wait, since a model takes a denial as final.
    """

    def __init__(self, authorization: Authorization, reason: str = "", **more: str) -> None:
        decision, subject = authorization.decision, authorization.subject
        why = decision.reason
        if decision.outcome is Outcome.APPROVAL:
            why = f"it needs approval ({why})"
        if approval_id := more.get("approval_id"):
            why += f", and {reason}" if reason else ""
            text = (
                f"waiting for approval {approval_id} of {subject}: {why}. The call has not run. "
                f"Ask an operator to run `cedargate approval approve {approval_id}`, then make "
                "the same call again"
            )
        elif decision.code is DenialCode.FROZEN:
            text = f"stopped {subject}, since {why}"
        else:
            text = f"policy denied {subject}: {reason or why}"
        data = {"id": authorization.id, "outcome": decision.outcome.value, "rule": decision.rule}
        super().__init__(protocol.DENIED, text, data | more)

    def as_tool_result(self) -> Json:
        """A model is shown a tool's error, and can correct its call, but not a JSON-RPC error."""
        meta = {protocol.META_DECISION: self.body["data"]}
        return protocol.tool_error(self.message) | {"_meta": meta}


class Authorizer:
    """Decides requests and builds their records. It commits nothing.

    An agent may have a stored secret from elsewhere, so all that it supplied is masked in a
    record, before any of it is cut short. Names that an operator gave or a server lists are not.
    """

    def __init__(
        self,
        keys: Keys,
        vault: Vault,
        telemetry: Telemetry,
        counter: CallCounter | None = None,
        servers: Callable[[], Mapping[str, Server]] = dict,
    ) -> None:
        """Without a `counter`, a rule that reads a tracker has an error."""
        self._servers = servers
        self._counter = counter
        self._keys = keys
        self._vault = vault
        self._telemetry = telemetry
        self.batcher = DecisionBatcher()

    async def authorize(
        self,
        view: View,
        context: RequestContext,
        request: ResolvedRequest,
        counted: Counted = NOT_COUNTED,
    ) -> Authorization:
        """`counted` has the trackers that counted an earlier round of the call."""
        if self._telemetry.tracer is None:
            return await self._authorize(view, context, request, counted)
        if context.span:
            context.span.set_attributes(*span_attributes(request))
        with self._telemetry.decision(context.trace) as step:
            authorization = await self._authorize(view, context, request, counted)
            if step.span:
                step.span.set_attributes(
                    decision_attributes(authorization.decision, authorization.entry)
                )
            return authorization

    async def decide_server(self, view: View, action: str, server: Server) -> Verdict:
        """Whether a server may have what it asks of the client: `sample` or `listRoots`."""
        request = Request(view.sandbox.entity, action, server.entity)
        return await self._decide(view, [request], server, None, NOT_COUNTED)

    async def preview(self, view: View, request: ResolvedRequest) -> Decision:
        """How a call would be decided now. It is not about to be made."""
        asked = _requests(view, request, request.actions, None)
        return (await self._decide(view, asked, request.server, None, NOT_COUNTED)).decision

    async def decide_result(
        self, view: View, request: ResolvedRequest, payload: Payload, counted: Counted
    ) -> Verdict:
        """Whether the agent may have what the server has sent back for a request."""
        asked = _requests(view, request, [RECEIVE_RESULT], payload)
        return await self._decide(view, asked, request.server, None, counted)

    def authorize_result(
        self,
        view: View,
        context: RequestContext,
        request: ResolvedRequest,
        verdict: Verdict,
        part: str,
        found: Found | None,
    ) -> Authorization:
        """The record of what `decide_result` gave. It `proceeds` if it is delivered unchanged."""
        details: Json = {"part": part} | ({} if found is None else {"found": found})
        if masks := verdict.decision.masks:
            details["masked"] = [name for name in found or () if name in masks]
        scanner = view.policy.scanner
        return self._recorded(view, context, request, verdict, records.RESULT, details, scanner)

    def stopped(
        self,
        context: RequestContext,
        method: Method,
        params: Json,
        request: ResolvedRequest | None,
        freeze: Freeze,
    ) -> Authorization:
        """The denial of a call that a freeze has ended on its way, maybe before it was resolved."""
        decision, who = freeze.denial(""), context.record_fields()
        entry = self.refusal_record(who, method.name, params, decision.reason, None)
        entry |= {"policy_rule": decision.rule, "policy_denial_code": records.FROZEN}
        subject = entry.get("resource_id", method.name)
        if request and request.server:
            server, name = request.server.name, self._recorded_name(request, SECRETS)
            entry[method.action_type]["server"] = server
            if method is CALL_TOOL:
                entry[method.action_type]["tool"] = name
            entry["resource_id"], subject = f"{server}:{name}", f"{server}/{name}"
        return Authorization(decision, entry, subject, proceeds=False)

    def authorize_server(
        self, view: View, action: str, server: Server, fields: Json, verdict: Verdict | None = None
    ) -> Authorization:
        """The record of what `decide_server` gave. Without that, it is decided with no trackers."""
        request = Request(view.sandbox.entity, action, server.entity)
        verdict = verdict or Verdict(action, decide(view.policy, request))
        details = {"server": server.name, "action": action, "resource": _described(server.entity)}
        fields = fields | {"resource_id": server.name}
        subject = f"{server.name}/{action}"
        return _authorization(view, _SERVER_ACTION_TYPES[action], verdict, subject, details, fields)

    def refusal_record(
        self, who: Json, method_name: str, params: Json, reason: str, view: View | None
    ) -> Record:
        """The record of a request that was refused for a cause other than the policy."""
        method, fields = METHODS.get(method_name), self._without_secret_trace(who)
        details = {"method": (method.name if method else self._redacted(method_name))[:128]}
        if isinstance(name := params.get("name", params.get("uri")), str):
            is_listed = view and any(view.find(kind, name) for kind in NAMED_KINDS)
            fields = fields | {"resource_id": (name if is_listed else self._redacted(name))[:256]}
            if method is CALL_TOOL:
                details["tool"] = fields["resource_id"]
        action_type = method.action_type if method else "request_refusal"
        return records.refusal(action_type, self._redacted(reason)[:500], details, fields)

    def caller_fields(self, context: RequestContext) -> Json:
        return self._without_secret_trace(context.record_fields())

    def shown_name(self, request: ResolvedRequest) -> str:
        """A tool's or prompt's name is one that the server lists. A URI is the agent's own text."""
        is_uri = request.entity.uid.type == RESOURCE
        return self.without_secrets(request.name) if is_uri else request.name

    def without_secrets(self, value: T, schema: Any = None) -> T:
        """Masks every stored secret in the value's strings. The keys of `schema` are kept."""
        return self._vault.masker().value(value, schema)

    async def _authorize(
        self, view: View, context: RequestContext, request: ResolvedRequest, counted: Counted
    ) -> Authorization:
        payload = Payload(request.sent) if view.policy.reads_found else None
        asked = _requests(view, request, request.actions, payload)
        verdict = await self._decide(view, asked, request.server, request.method, counted)
        decision = verdict.decision
        if decision.outcome is Outcome.APPROVAL and self._could_redirect_credentials(request):
            reason = f"{decision.reason}; the server has credentials, so an operator must approve"
            verdict.decision = replace(decision, reason=reason, operator_only=True)
        found = payload.found if payload else None
        scanner = view.policy.scanner if found or view.policy.judges_results else SECRETS
        details = await self._describe_arguments(view, request, scanner)
        if found is not None:
            details["found"] = found
        action_type = request.method.action_type
        return self._recorded(view, context, request, verdict, action_type, details, scanner)

    def _recorded(
        self,
        view: View,
        context: RequestContext,
        request: ResolvedRequest,
        verdict: Verdict,
        action_type: str,
        details: Json,
        scanner: Scanner,
    ) -> Authorization:
        """`scanner` has the detectors whose matches must not be in the record."""
        decision, name = verdict.decision, self._recorded_name(request, scanner)
        resource, path = _described(request.entity), [name]
        if name != request.name:
            resource = resource | {"id": name, "attributes": resource["attributes"] | {"uri": name}}
        if name != request.name or decision.code is DenialCode.INVALID_REQUEST:
            # Cedar's errors can quote the URI, and an unusable argument is named by its key.
            texts = (decision.reason, *decision.errors)
            reason, *errors = (self._redacted(text, scanner) for text in texts)
            verdict.decision = replace(decision, reason=reason, errors=tuple(errors))
        if request.server:
            details["server"], path = request.server.name, [request.server.name, name]
        if request.method is CALL_TOOL:
            details["tool"] = name
        details["action"], details["resource"] = verdict.action, resource
        fields = self.caller_fields(context) | {"resource_id": ":".join(path)}
        return _authorization(view, action_type, verdict, "/".join(path), details, fields)

    def _recorded_name(self, request: ResolvedRequest, scanner: Scanner) -> str:
        is_uri = request.entity.uid.type == RESOURCE
        return self._redacted(request.name, scanner) if is_uri else request.name

    def _redacted(self, text: str, scanner: Scanner = SECRETS) -> str:
        """The agent's text without stored secrets, and without what the scanner finds."""
        return redacted_text(self.without_secrets(text), scanner)

    def _could_redirect_credentials(self, request: ResolvedRequest) -> bool:
        """A config value may be the address to which a server sends its credentials."""
        if request.server or request.name != "mcp-config-set":
            return False
        server = self._servers().get(str(request.arguments.get("server")))
        return server is not None and server.definition.has_credentials

    async def _decide(
        self,
        view: View,
        asked: list[Request],
        server: Server | None,
        method: Method | None,
        counted: Counted,
    ) -> Verdict:
        """The strictest decision on these requests. Without a `method`, no call will follow."""
        policy, who = view.policy, view.sandbox.who
        if freeze := view.freeze_on(server.name if server else None):
            return Verdict(asked[0].action, freeze.denial(policy.revision), is_final=True)
        if policy.trackers and self._counter:
            is_countable = method.is_countable if method else asked[0].action == RECEIVE_RESULT
            call = TrackedCall(policy, asked, is_countable=is_countable)
            if call.is_tracked:
                judge = partial(self.batcher.decide_tracked, call)
                try:
                    if method is None:  # There may be no transaction to check it later.
                        tracked = await judge(await self._counter.read(call, who, counted))
                    else:
                        tracked = await self._counter.decide(call, who, counted, judge)
                except TrackerFailed as failure:
                    return Verdict(asked[0].action, _tracker_denial(policy, failure), is_final=True)
                return Verdict(tracked.action, tracked.decision, tracked)
        strictest = Verdict(asked[0].action, await self.batcher.decide(policy, asked[0]))
        for request in asked[1:]:
            decision = await self.batcher.decide(policy, request)
            if decision.outcome.strictness > strictest.decision.outcome.strictness:
                strictest = Verdict(request.action, decision)
        return strictest

    async def _describe_arguments(
        self, view: View, request: ResolvedRequest, scanner: Scanner
    ) -> Json:
        arguments, schema = request.arguments, request.input_schema
        keys = self.without_secrets(heapq.nsmallest(MAX_KEYS, arguments), schema)
        declared = as_object(as_object(schema).get("properties"))
        keys = [key if key in declared else redacted_text(key, scanner) for key in keys]
        described: Json = {
            "argument_keys": [key[:MAX_KEY_CHARACTERS] for key in keys],
            "arguments_digest": self._keys.digest(protocol.canonical(arguments)),
        }
        if view.profile.record_arguments:
            values = Payload(self.without_secrets(arguments, schema))
            redact = partial(redacted, values, SECRETS)
            safe = await self.batcher.run(view.sandbox.entity, redact, values.is_large)
            if safe is not None:
                described["arguments"] = safe
        return described

    def _without_secret_trace(self, fields: Json) -> Json:
        """The agent chooses the trace id. Masked, it would be no valid id, so it is left out."""
        if (trace_id := fields.get("trace_id")) and self.without_secrets(trace_id) != trace_id:
            return {key: value for key, value in fields.items() if key != "trace_id"}
        return fields


def rule_digests(view: View, rule_ids: Iterable[str]) -> tuple[str, ...]:
    """Each rule that asks, by its text and approver. Its id would not last from one revision on."""
    by_profile = view.profile.approver == "operator"
    rules = (rule for one in rule_ids for rule in view.policy.asking_rules.get(one, ()))
    texts = (protocol.encode([rule.text, rule.operator_only or by_profile]) for rule in rules)
    return tuple(hashlib.sha256(text).hexdigest()[:32] for text in texts)


def _requests(
    view: View, request: ResolvedRequest, actions: Iterable[str], payload: Payload | None
) -> list[Request]:
    real_path = resolver_for(request.server) if view.policy.declarations else None
    given = (request.entity, request.arguments, request.input_schema)
    return [
        Request(view.sandbox.entity, action, *given, real_path=real_path, payload=payload)
        for action in actions
    ]


def _authorization(
    view: View, action_type: str, verdict: Verdict, subject: str, details: Json, fields: Json
) -> Authorization:
    decision, tracked = verdict.decision, verdict.tracked
    details["principal"] = view.sandbox.described
    if view.grants:
        details["grants"] = [grant.id for grant in view.grants]
    if tracked and tracked.call.reads:
        details["past"] = tracked.call.shown(tracked.past)
    fields["enforcement_mode"] = "enforce" if verdict.is_final else view.profile.enforcement
    entry = records.evaluation(action_type, decision, details, fields)
    proceeds = view.lets_through(decision.outcome) and not verdict.is_final
    authorization = Authorization(decision, entry, subject, proceeds, tracked)
    if decision.outcome is Outcome.APPROVAL:
        authorization.rule_digests = rule_digests(view, decision.rules)
        authorization.approval_wait = view.profile.approval_wait
    return authorization


def _tracker_denial(policy: Policy, failure: TrackerFailed) -> Decision:
    rules, code = (policy.track_rules[failure.tracker][0].id,), DenialCode.EVALUATION_FAILED
    return Decision(Outcome.DENY, policy.revision, rules, failure.message, code=code)


def decision_attributes(decision: Decision, entry: Record) -> Attributes:
    """What a span says of a decision."""
    return {
        "cedargate.decision": decision.outcome.value,
        "cedargate.rule": decision.rule,
        "cedargate.revision": decision.revision,
        "cedargate.enforcement": entry["enforcement_mode"],
        "cedargate.audit_event_id": entry["audit_event_id"],
    }

"""Asks the policy, and builds the record and the denial that go with its answer."""

from dataclasses import dataclass

from gateway import protocol
from gateway.audit import records
from gateway.audit.records import Record
from gateway.gate.client import Client
from gateway.gate.uses import Use
from gateway.gate.view import View
from gateway.keys import Keys
from gateway.policy.decide import Request, decide
from gateway.policy.decision import Decision, Outcome
from gateway.policy.vocabulary import TOOL
from gateway.protocol import Json, RpcError
from gateway.registry.server import Server
from gateway.secrets.vault import Vault

_MAX_KEYS = 100
_MAX_KEY_CHARACTERS = 64
_SERVER_ACTION_TYPES = {"sample": "sampling", "listRoots": "roots_listing"}


@dataclass(slots=True)
class Ruling:
    decision: Decision
    entry: Record
    subject: str
    proceeds: bool  # It is allowed, or the profile only records what would be denied.

    @property
    def id(self) -> str:
        return str(self.entry["audit_event_id"])


class Denied(RpcError):
    def __init__(self, ruling: Ruling) -> None:
        decision, reason = ruling.decision, ruling.decision.reason
        if decision.outcome is Outcome.APPROVAL:
            reason = f"it needs approval ({reason})"
        data = {"id": ruling.id, "outcome": decision.outcome.value, "rule": decision.rule}
        super().__init__(protocol.DENIED, f"policy denied {ruling.subject}: {reason}", data)

    def as_tool_result(self) -> Json:
        """A model reads a tool's error, and can correct its call. It never sees a protocol's."""
        meta = {protocol.META_DECISION: self.body["data"]}
        return protocol.tool_error(self.message) | {"_meta": meta}


class Judge:
    def __init__(self, keys: Keys, vault: Vault) -> None:
        self._keys = keys
        self._vault = vault

    def on_use(self, view: View, client: Client, use: Use) -> Ruling:
        decisions = []
        for action in use.actions:
            request = Request(
                view.sandbox.entity, action, use.entity, use.arguments, use.input_schema
            )
            decisions.append((request, decide(view.policy, request)))
        request, decision = max(decisions, key=lambda pair: pair[1].outcome.strictness)
        server = use.server.name
        details = {"server": server, **self._arguments(view, use.arguments)}
        if use.entity.uid.type == TOOL:
            details["tool"] = use.name
        fields = client.record_fields() | {"resource_id": f"{server}:{use.name}"}
        subject = f"{server}/{use.name}"
        ruling = _ruling(view, use.method.action_type, request, decision, subject, details, fields)
        ruling.entry = self.masked(ruling.entry)
        return ruling

    def masked(self, entry: Record) -> Record:
        """An agent may have a stored secret from elsewhere, and put it in a URI or an argument."""
        masker = self._vault.masker()
        if not masker.has_secrets:
            return entry
        plain = protocol.encode(entry)
        masked = masker.message(plain)
        return entry if masked == plain else protocol.decode(masked)

    def on_server(self, view: View, action: str, server: Server, fields: Json) -> Ruling:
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
            "argument_keys": [key[:_MAX_KEY_CHARACTERS] for key in sorted(arguments)[:_MAX_KEYS]],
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
) -> Ruling:
    details["action"] = request.action
    details["principal"] = view.sandbox.described
    details["resource"] = request.resource.to_record()
    fields["enforcement_mode"] = mode = view.profile.enforcement
    entry = records.evaluation(action_type, decision, details, fields)
    return Ruling(decision, entry, subject, decision.outcome is Outcome.ALLOW or mode == "audit")

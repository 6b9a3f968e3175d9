"""What an approval is bound to, and whether it would still let its call through."""

from gateway import protocol
from gateway.errors import Unauthenticated
from gateway.gate.approvals.queue import RULES_CHANGED, Approval
from gateway.gate.authorize import Authorizer, rule_digests
from gateway.gate.methods import METHODS
from gateway.gate.resolve import ResolvedRequest
from gateway.gate.views import View, Views
from gateway.keys import Keys
from gateway.policy.decision import Outcome
from gateway.policy.vocabulary import Entity
from gateway.protocol import Json
from gateway.registry.server import Server
from gateway.sandboxes.sandbox import Sandbox


class Validity:
    """Binds an approval to its call, and tells operators of one that has become void.

    The gate does not rely on the second: it decides each call again.
    """

    def __init__(self, views: Views, authorizer: Authorizer, keys: Keys) -> None:
        self._views = views
        self._authorizer = authorizer
        self._keys = keys

    def binding(self, sandbox: Sandbox, request: ResolvedRequest, *more: str) -> str:
        """A digest of the call. Pending approvals are stored under it."""
        call = [sandbox.id, request.method.name, _destination(sandbox, request.server)]
        return self._digest([*call, request.name, request.arguments, *more])

    def basis(self, sandbox: Sandbox, request: ResolvedRequest, revision: str) -> Json:
        """What `void_because` needs. It leaves out a request that holds a stored secret."""
        basis: Json = {
            "destination": self._digest(_destination(sandbox, request.server)),
            "decided_on": self._digest([revision, sandbox.described]),
        }
        given = [request.name, request.arguments]
        if self._authorizer.without_secrets(given) == given:
            basis["request"] = {
                "method": request.method.name,
                "resource": request.entity.to_record(),
                "actions": request.actions,
                "arguments": request.arguments,
                "input_schema": request.input_schema,
            }
        return basis

    async def void_because(self, approval: Approval) -> str | None:
        try:
            view = await self._views.of(approval.sandbox_id, "handshake")
        except Unauthenticated:
            return "its sandbox was removed"
        if freeze := view.freeze_on(approval.server):
            return f"an operator has frozen {freeze.target}"
        server, basis = view.servers.get(approval.server), approval.basis
        if approval.server and server is None:
            return "its sandbox no longer has the server"
        if not basis:
            return None
        if basis["destination"] != self._digest(_destination(view.sandbox, server)):
            return "the server, or the sandbox's config for it, has changed"
        if basis["decided_on"] == self._digest([view.policy.revision, view.sandbox.described]):
            return None
        return await self._decide_again(view, server, approval)

    async def _decide_again(
        self, view: View, server: Server | None, approval: Approval
    ) -> str | None:
        if (stored := approval.basis.get("request")) is None:
            known = rule_digests(view, view.policy.asking_rules)
            return None if set(known) & set(approval.rule_digests) else RULES_CHANGED
        request = ResolvedRequest(
            METHODS[stored["method"]],
            server,
            approval.tool,
            Entity.from_record(stored["resource"]),
            stored["actions"],
            params={},
            arguments=stored["arguments"],
            input_schema=stored["input_schema"],
        )
        decision = await self._authorizer.preview(view, request)
        if view.lets_through(decision.outcome):
            return "the call no longer needs approval"
        if decision.outcome is Outcome.DENY:
            return f"the policy now denies the call: {decision.reason}"
        if not approval.answers(decision.rules, rule_digests(view, decision.rules)):
            return RULES_CHANGED
        return None

    def _digest(self, value: object) -> str:
        return self._keys.digest(protocol.canonical(value))


def _destination(sandbox: Sandbox, server: Server | None) -> list[object] | None:
    """An edit or a config value can send the same call elsewhere."""
    if server is None:
        return None
    config = server.definition.config_keys | sandbox.config_for(server)
    return [server.id, server.definition.destination, config]

"""What a server sends to the client during a call: its requests, progress and log messages."""

from typing import Any

from gateway import protocol
from gateway.audit.log import AuditLog
from gateway.gate.authorize import Authorizer, Denied
from gateway.gate.compat import translation
from gateway.gate.compat.request_state import LIFETIME_SECONDS
from gateway.gate.context import RequestContext
from gateway.gate.views import Views
from gateway.protocol import Era, Json, RpcError
from gateway.registry.server import Server

ROOTS = "roots/list"
SAMPLING = "sampling/createMessage"
ELICITATION = "elicitation/create"
NO_ROOTS: Json = {"roots": []}
_ACTIONS = {ROOTS: "listRoots", SAMPLING: "sample", ELICITATION: None}


class ServerRequests:
    """Decides and records a server's requests for sampling and roots, and relays them."""

    def __init__(
        self,
        views: Views,
        authorizer: Authorizer,
        log: AuditLog,
        elicitation_timeout: float = LIFETIME_SECONDS,
    ) -> None:
        self._views = views
        self._authorizer = authorizer
        self._log = log
        self._elicitation_timeout = elicitation_timeout

    async def answer(
        self, context: RequestContext, server: Server, method: str, params: Json
    ) -> Json:
        """Relay a server's request to the client, if the policy allows it. Raises RpcError."""
        if (own := await self.own_answer(context, server, method, params)) is not None:
            return own
        asked = translation.question_for(context.era, params)
        timeout = self._elicitation_timeout if method == ELICITATION else LIFETIME_SECONDS
        try:
            return translation.without_owned(await context.ask(method, asked, timeout))
        except TimeoutError:
            raise RpcError(protocol.INTERNAL_ERROR, f"the client did not answer {method}") from None

    async def own_answer(
        self, context: RequestContext, server: Server, method: str, params: Json
    ) -> Json | None:
        """The gateway's answer in place of the client's, or None if the client is to be asked."""
        allowed = await self.decide(context.sandbox.id, context.era, server, method, context)
        if allowed and not server.definition.shared and context.can_answer(method, params):
            return None
        if method == ROOTS:
            return NO_ROOTS
        raise unanswerable(method)

    async def decide(
        self,
        sandbox_id: str,
        era: Era,
        server: Server,
        method: str,
        context: RequestContext | None = None,
    ) -> bool:
        """Decide and record. Gives False for denied roots, and raises any other denial."""
        if method not in _ACTIONS:
            raise RpcError(protocol.METHOD_NOT_FOUND, f"Method not found: {method[:80]}")
        if (action := _ACTIONS[method]) is None:
            return True
        view = await self._views.of(sandbox_id, era)
        fields = self._authorizer.caller_fields(context) if context else view.sandbox.who
        verdict = await self._authorizer.decide_server(view, action, server)
        authorization = self._authorizer.authorize_server(view, action, server, fields, verdict)
        await self._log.commit(authorization.entry)
        if not authorization.proceeds and method != ROOTS:
            raise Denied(authorization)
        return authorization.proceeds

    async def checked(self, context: RequestContext, server: Server, responses: Json) -> Json:
        """The answers that the server may have. They can come unasked, so their shape decides."""
        kinds = {key: _methods_answered_by(response) for key, response in responses.items()}
        allowed = {
            method: await self.decide(context.sandbox.id, context.era, server, method, context)
            for method in (SAMPLING, ROOTS)
            if any(method in methods for methods in kinds.values())
        }
        return {
            key: NO_ROOTS if ROOTS in kinds[key] and not allowed[ROOTS] else response
            for key, response in responses.items()
        }


class CallPeer:
    """Passes what a server sends during one call to the client that made the call."""

    def __init__(
        self, server_requests: ServerRequests, context: RequestContext, server: Server
    ) -> None:
        self.context = context
        self._server_requests = server_requests
        self._server = server

    def notify(self, method: str, params: Json) -> None:
        context, params = self.context, translation.without_owned(params)
        if method == "notifications/progress":
            if context.progress_token is not None:
                context.stream.notify(method, params | {"progressToken": context.progress_token})
        elif not self._server.definition.shared and context.wants_log(params):
            context.stream.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        return await self._server_requests.answer(self.context, self._server, method, params)


def unanswerable(method: str) -> RpcError:
    return RpcError(protocol.METHOD_NOT_FOUND, f"the client cannot answer {method}")


def _methods_answered_by(response: Any) -> set[str]:
    keys = {key.casefold() for key in protocol.as_object(response)}
    shapes = ((ROOTS, {"roots"}), (SAMPLING, {"role", "model"}))
    return {method for method, marks in shapes if keys & marks}

"""Protocol version 2026-07-28: each request stands alone, and says who its client is."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from gateway import protocol, sdk
from gateway.endpoint import jsonrpc
from gateway.endpoint.jsonrpc import ClientMessage, HttpError, RequestRunner
from gateway.endpoint.limits import Exchange
from gateway.endpoint.streams import StatelessStream
from gateway.errors import Unreachable
from gateway.gate.compat.translation import UNCACHEABLE
from gateway.gate.context import RequestContext
from gateway.gate.methods import Method, handler_table
from gateway.gate.notifications.subscribers import LISTS, Notifier, Subscriber
from gateway.gate.notifications.subscriptions import require_room
from gateway.gate.pipeline import Gate
from gateway.protocol import STATELESS_VERSION, Json, RpcError, as_object
from gateway.tasks import Interruptible

_Handler = Callable[["_Request"], Awaitable[Json]]

_NOT_RELAYED = ("extensions", "tasks")
_HTTP_STATUS = {
    protocol.HEADER_MISMATCH: 400,
    protocol.MISSING_CAPABILITY: 400,
    protocol.UNSUPPORTED_VERSION: 400,
    protocol.METHOD_NOT_FOUND: 404,
}


class _Request(NamedTuple):
    context: RequestContext
    exchange: Exchange
    method: Method
    message: ClientMessage


class StatelessEndpoint:
    """Serves the clients that have no session."""

    def __init__(self, gate: Gate, notifier: Notifier, runner: RequestRunner) -> None:
        self._gate = gate
        self._notifier = notifier
        self._runner = runner
        handlers: dict[str, _Handler] = {
            "authorized": self._call,
            "filtered": self._list,
            "server/discover": self._discover,
            "subscriptions/listen": self._listen,
        }
        self._handlers = handler_table("stateless", handlers)

    async def post(self, exchange: Exchange, message: ClientMessage) -> tuple[bytes | None, int]:
        if message.id is None or not message.method:
            return None, 202  # Over HTTP, no notification of this version needs handling.
        await sdk.load("mcp.shared.inbound")
        if not exchange.reply.is_open:
            return None, 200  # The client hung up while its sandbox was held back.
        context = _context_of(exchange, message)
        with Interruptible() as request:
            exchange.reply.on_disconnect = request.interrupt  # Hanging up is how a client cancels.
            context.hold = partial(exchange.hold, request)
            work = partial(self._answer, exchange, context, message)
            outcome = await self._runner.outcome_of(work, exchange, context, message)
            if isinstance(outcome, RpcError):
                status = _HTTP_STATUS.get(outcome.code) or jsonrpc.status_of(outcome)
                return protocol.response(message.id, outcome), status
            info = {protocol.META_SERVER: jsonrpc.server_info(exchange.sandbox)}
            meta = as_object(outcome.get("_meta")) | info
            result = {"resultType": "complete", **outcome, "_meta": meta}
            return protocol.response(message.id, result), 200
        return None, 200

    async def _answer(
        self, exchange: Exchange, context: RequestContext, message: ClientMessage
    ) -> Json:
        method = await self._gate.method(context, message.method)
        if (level := message.params["_meta"].get(protocol.META_LOG_LEVEL)) is not None:
            context.log_level = jsonrpc.log_level_in(level)
        return await self._handlers[method.name](_Request(context, exchange, method, message))

    async def _call(self, request: _Request) -> Json:
        return await self._gate.call(request.context, request.method, request.message.params)

    async def _list(self, request: _Request) -> Json:
        return await self._gate.list(request.context, request.method, request.message.params)

    async def _discover(self, request: _Request) -> Json:
        details = jsonrpc.server_details(await self._gate.instructions(request.context))
        return {"supportedVersions": [STATELESS_VERSION], **details, **UNCACHEABLE}

    async def _listen(self, request: _Request) -> Json:
        context, exchange, _, message = request
        wanted = message.params.get("notifications")
        uris = as_object(wanted).get("resourceSubscriptions") or []
        if not isinstance(wanted, dict) or not isinstance(uris, list):
            problem = '"notifications" must be an object, and its "resourceSubscriptions" a list'
            raise RpcError(protocol.INVALID_PARAMS, problem)
        if not exchange.reply.can_stream:
            raise RpcError(
                protocol.INVALID_REQUEST, "the Accept header must allow text/event-stream"
            )
        context.stream = StatelessStream(exchange, message.id)
        lists = [name for name in LISTS if wanted.get(f"{name}ListChanged") is True]
        subscriber = Subscriber(exchange.sandbox.id, lists)
        with exchange.limiter.stream(exchange):
            self._notifier.add(subscriber)
            try:
                await self._acknowledge(context, subscriber, uris)
                await asyncio.Future()
            finally:
                self._gate.dismiss(subscriber)
        return {"_meta": {protocol.META_SUBSCRIPTION: message.id}}

    async def _acknowledge(
        self, context: RequestContext, subscriber: Subscriber, uris: list[Any]
    ) -> None:
        """Tell the client which subscriptions it got. No notification may come before that."""
        require_room(len(uris))
        for uri in uris:
            with suppress(RpcError, Unreachable):  # It is recorded, and left out below.
                await self._gate.subscribe(context, subscriber, {"uri": uri})
        await self._notifier.catch_up(subscriber, context)
        accepted: Json = {f"{name}ListChanged": True for name in subscriber.lists}
        if subscriber.subscriptions:
            accepted["resourceSubscriptions"] = list(subscriber.subscriptions)
        context.stream.notify(
            "notifications/subscriptions/acknowledged", {"notifications": accepted}
        )
        subscriber.context = context
        self._notifier.check_soon(subscriber.sandbox_id)


def _context_of(exchange: Exchange, message: ClientMessage) -> RequestContext:
    from mcp.shared import inbound

    names = ((name.decode("latin-1"), "") for name, _ in exchange.raw_headers)
    if repeated := inbound.find_duplicated_routing_header(names):
        raise HttpError(400, f"the {repeated} header is given twice", protocol.HEADER_MISMATCH)
    route = inbound.classify_inbound_request(
        {"method": message.method, "params": message.params},
        headers=exchange.headers,
        supported_modern_versions=[STATELESS_VERSION],
    )
    if isinstance(route, inbound.InboundLadderRejection):
        raise HttpError(400, route.message, route.code, route.data)
    if not isinstance(route.client_capabilities, dict):
        problem = f"{protocol.META_CAPABILITIES} must be an object"
        raise HttpError(400, problem, protocol.INVALID_PARAMS)

    def check_headers(input_schema: Any, arguments: Json) -> None:
        if mismatch := inbound.validate_mcp_param_headers(
            input_schema, arguments, exchange.headers
        ):
            raise RpcError(mismatch.code, mismatch.message)

    declared = route.client_capabilities
    capabilities = {name: declared[name] for name in declared if name not in _NOT_RELAYED}
    context = RequestContext(exchange.sandbox, "stateless", capabilities, StatelessStream(exchange))
    context.check_headers = check_headers
    context.read_meta(message.params, exchange.headers)
    return context

"""The protocol versions up to 2025-11-25: `initialize`, sessions and the GET stream."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from gateway import protocol
from gateway.endpoint import jsonrpc
from gateway.endpoint.jsonrpc import ClientMessage, HttpError, RequestRunner
from gateway.endpoint.limits import Exchange
from gateway.endpoint.sessions import Session, Sessions
from gateway.endpoint.streams import SessionStream, StatelessStream
from gateway.errors import GatewayError
from gateway.gate.context import RequestContext
from gateway.gate.methods import Method, handler_table
from gateway.gate.notifications.subscribers import Notifier
from gateway.gate.pipeline import Gate
from gateway.protocol import HANDSHAKE_VERSIONS, Json, RpcError
from gateway.tasks import Interruptible

_Handler = Callable[["_Request"], Awaitable[Json]]

_BATCHING_VERSION = "2025-03-26"


class _Request(NamedTuple):
    context: RequestContext
    session: Session
    method: Method
    params: Json


class HandshakeEndpoint:
    """Serves the clients that begin with `initialize`."""

    def __init__(
        self, gate: Gate, notifier: Notifier, sessions: Sessions, runner: RequestRunner
    ) -> None:
        self._gate = gate
        self._notifier = notifier
        self._sessions = sessions
        self._runner = runner
        handlers: dict[str, _Handler] = {
            "authorized": self._call,
            "filtered": self._list,
            "resources/subscribe": self._subscribe,
            "resources/unsubscribe": self._unsubscribe,
            "logging/setLevel": self._set_log_level,
            "ping": self._ping,
            "initialize": self._initialize_in_batch,  # Alone, it comes before there is a session.
        }
        self._handlers = handler_table("handshake", handlers)

    async def post(self, exchange: Exchange, message: ClientMessage) -> tuple[bytes | None, int]:
        if message.method == "initialize":
            context = RequestContext(exchange.sandbox, "handshake", {}, StatelessStream(exchange))
            context.read_meta(message.params, exchange.headers)
            work = partial(self._initialize, exchange, context, message.params)
            outcome = await self._runner.outcome_of(work, exchange, context, message)
            return protocol.response(message.id, outcome), jsonrpc.status_of(outcome)
        return await self._handle(exchange, await self._session_of(exchange), message)

    async def post_batch(
        self, exchange: Exchange, messages: list[ClientMessage]
    ) -> tuple[bytes | None, int]:
        session = await self._session_of(exchange)
        if session.version != _BATCHING_VERSION:
            raise HttpError(400, f"Invalid request: version {session.version} has no batches")
        for _ in messages[1:]:
            exchange.limiter.count_request()
        run = exchange.limiter.account.run
        taken = await asyncio.gather(*(run(self._handle, exchange, session, m) for m in messages))
        responses = [response for response, _ in taken if response]
        return (b"[%b]" % b",".join(responses), 200) if responses else (None, 202)

    async def stream(self, exchange: Exchange) -> None:
        session = await self._session_of(exchange)
        if not exchange.reply.can_stream:
            raise HttpError(406, "the Accept header must allow text/event-stream")
        context, subscriber = self._context(exchange, session), session.subscriber
        with exchange.limiter.stream(exchange):
            if session.stream and session.stream.long_lived:
                session.stream.long_lived.interrupt()  # The client has lost that stream.
            session.stream, subscriber.context = exchange, context
            try:
                await self._notifier.catch_up(subscriber, context)
                exchange.reply.begin_stream()
                await asyncio.Future()
            finally:
                if session.stream is exchange:
                    session.stream = subscriber.context = None

    async def end(self, exchange: Exchange) -> None:
        await self._sessions.end(await self._session_of(exchange))

    async def _session_of(self, exchange: Exchange) -> Session:
        version = exchange.headers.get("mcp-protocol-version")
        if version is not None and version not in HANDSHAKE_VERSIONS:
            known = ", ".join(HANDSHAKE_VERSIONS)
            raise HttpError(400, f"in a session, MCP-Protocol-Version must be one of {known}")
        sealed = exchange.headers.get("mcp-session-id")
        return await self._sessions.find(exchange.sandbox.id, sealed)

    async def _initialize(self, exchange: Exchange, context: RequestContext, params: Json) -> Json:
        wanted = params.get("protocolVersion")
        if not isinstance(wanted, str):
            raise RpcError(protocol.INVALID_PARAMS, '"protocolVersion" must be a string')
        version = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        sandbox = exchange.sandbox
        details = jsonrpc.server_details(await self._gate.instructions(context))
        capabilities = protocol.as_object(params.get("capabilities"))
        sealed = self._sessions.begin(sandbox.id, version, capabilities)
        exchange.reply.headers.append((b"mcp-session-id", sealed.encode()))
        return {"protocolVersion": version, "serverInfo": jsonrpc.server_info(sandbox), **details}

    async def _handle(
        self, exchange: Exchange, session: Session, message: ClientMessage
    ) -> tuple[bytes | None, int]:
        if message.id is None or not message.method:
            await self._handle_one_way(exchange, session, message)
            return None, 202
        stream = SessionStream(exchange, session)
        context = RequestContext(
            exchange.sandbox, "handshake", session.capabilities, stream, session.log_level
        )
        context.read_meta(message.params, exchange.headers)
        exchange.reply.on_disconnect = partial(_on_hang_up, exchange, stream)
        with Interruptible() as cancellable:
            context.hold = partial(exchange.hold, cancellable)
            session.requests[message.id] = cancellable
            try:
                work = partial(self._answer, context, session, message)
                outcome = await self._runner.outcome_of(work, exchange, context, message)
                return protocol.response(message.id, outcome), jsonrpc.status_of(outcome)
            finally:
                if session.requests.get(message.id) is cancellable:
                    del session.requests[message.id]
        stream.withdraw_questions()
        return None, 200  # A cancelled request gets no answer.

    async def _answer(
        self, context: RequestContext, session: Session, message: ClientMessage
    ) -> Json:
        method = await self._gate.method(context, message.method)
        return await self._handlers[method.name](_Request(context, session, method, message.params))

    def _call(self, request: _Request) -> Awaitable[Json]:
        return self._gate.call(request.context, request.method, request.params)

    async def _list(self, request: _Request) -> Json:
        subscriber = request.session.subscriber
        return await self._gate.list(request.context, request.method, request.params, subscriber)

    async def _subscribe(self, request: _Request) -> Json:
        await self._gate.subscribe(request.context, request.session.subscriber, request.params)
        return {}

    async def _unsubscribe(self, request: _Request) -> Json:
        await self._gate.unsubscribe(request.session.subscriber, str(request.params.get("uri")))
        return {}

    async def _set_log_level(self, request: _Request) -> Json:
        session = request.session
        session.log_level = jsonrpc.log_level_in(request.params.get("level"))
        if session.subscriber.context:
            session.subscriber.context.log_level = session.log_level
        return {}

    async def _ping(self, _: _Request) -> Json:
        return {}

    async def _initialize_in_batch(self, _: _Request) -> Json:
        raise RpcError(protocol.INVALID_REQUEST, "initialize cannot be part of a batch")

    async def _handle_one_way(
        self, exchange: Exchange, session: Session, message: ClientMessage
    ) -> None:
        """A notification, or a response to a request of ours."""
        if message.answer is not None:
            question = session.questions.get(message.id or "")
            if question is None or question.done():
                return
            if isinstance(message.answer, RpcError):
                question.set_exception(message.answer)
            else:
                question.set_result(message.answer)
        elif message.method == "notifications/cancelled":
            request_id = message.params.get("requestId")
            if isinstance(request_id, int | str) and request_id in session.requests:
                session.requests[request_id].interrupt()
        elif message.method == "notifications/roots/list_changed":
            with suppress(GatewayError):
                await self._gate.roots_changed(self._context(exchange, session))

    def _context(self, exchange: Exchange, session: Session) -> RequestContext:
        stream = SessionStream(exchange, session)
        return RequestContext(
            exchange.sandbox, "handshake", session.capabilities, stream, session.log_level
        )


def _on_hang_up(exchange: Exchange, stream: SessionStream) -> None:
    """In these versions a client that hangs up has not cancelled, but it will answer nothing.

    A held call is cancelled all the same, or it would run when nobody expects it any more.
    """
    stream.withdraw_questions()
    for call in exchange.held:
        call.interrupt()

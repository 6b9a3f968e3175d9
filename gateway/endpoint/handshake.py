"""The protocol versions up to 2025-11-25: `initialize`, sessions and the GET stream."""

import asyncio
from contextlib import suppress
from functools import partial

from gateway import protocol
from gateway.endpoint import answers
from gateway.endpoint.answers import Answers
from gateway.endpoint.envelope import Message
from gateway.endpoint.lines import SessionLine, StatelessLine
from gateway.endpoint.meters import Exchange
from gateway.endpoint.refusals import Refusal
from gateway.endpoint.sessions import Session, Sessions
from gateway.errors import GatewayError
from gateway.gate.audience import Audience
from gateway.gate.client import Client
from gateway.gate.gate import Gate
from gateway.gate.methods import SUBSCRIBE
from gateway.protocol import HANDSHAKE_VERSIONS, Json, RpcError
from gateway.tasks import Interruptible

_BATCHING_VERSION = "2025-03-26"


class HandshakeEndpoint:
    def __init__(
        self, gate: Gate, audience: Audience, sessions: Sessions, answers: Answers
    ) -> None:
        self._gate = gate
        self._audience = audience
        self._sessions = sessions
        self._answers = answers

    async def post(self, exchange: Exchange, message: Message) -> tuple[bytes | None, int]:
        if message.method == "initialize":
            client = Client(exchange.sandbox, "handshake", {}, StatelessLine(exchange))
            client.read_meta(message.params, exchange.headers)
            work = partial(self._initialize, exchange, client, message.params)
            outcome = await self._answers.outcome_of(work, exchange, client, message)
            return protocol.response(message.id, outcome), answers.status_of(outcome)
        return await self._take(exchange, await self._session_of(exchange), message)

    async def post_batch(
        self, exchange: Exchange, messages: list[Message]
    ) -> tuple[bytes | None, int]:
        session = await self._session_of(exchange)
        if session.version != _BATCHING_VERSION:
            raise Refusal(400, f"Invalid request: version {session.version} has no batches")
        for _ in messages[1:]:
            exchange.meter.count_request()
        taken = await asyncio.gather(*(self._take(exchange, session, one) for one in messages))
        responses = [response for response, _ in taken if response]
        return (b"[%b]" % b",".join(responses), 200) if responses else (None, 202)

    async def stream(self, exchange: Exchange) -> None:
        session = await self._session_of(exchange)
        if not exchange.reply.can_stream:
            raise Refusal(406, "the Accept header must allow text/event-stream")
        client, listener = self._client(exchange, session), session.listener
        with exchange.meter.stream(exchange):
            if session.stream and session.stream.standing:
                session.stream.standing.interrupt()  # A client that reconnects has lost that one.
            session.stream, listener.client = exchange, client
            try:
                await self._audience.catch_up(listener, client)
                exchange.reply.begin_stream()
                await asyncio.Future()
            finally:
                if session.stream is exchange:
                    session.stream = listener.client = None

    async def end(self, exchange: Exchange) -> None:
        await self._sessions.end(await self._session_of(exchange))

    async def _session_of(self, exchange: Exchange) -> Session:
        version = exchange.headers.get("mcp-protocol-version")
        if version is not None and version not in HANDSHAKE_VERSIONS:
            known = ", ".join(HANDSHAKE_VERSIONS)
            raise Refusal(400, f"in a session, MCP-Protocol-Version must be one of {known}")
        sealed = exchange.headers.get("mcp-session-id")
        return await self._sessions.find(exchange.sandbox.id, sealed)

    async def _initialize(self, exchange: Exchange, client: Client, params: Json) -> Json:
        wanted = params.get("protocolVersion")
        if not isinstance(wanted, str):
            raise RpcError(protocol.INVALID_PARAMS, '"protocolVersion" must be a string')
        version = wanted if wanted in HANDSHAKE_VERSIONS else HANDSHAKE_VERSIONS[-1]
        sandbox = exchange.sandbox
        greeting = answers.greeting(await self._gate.instructions(client))
        capabilities = protocol.as_object(params.get("capabilities"))
        sealed = self._sessions.begin(sandbox.id, version, capabilities)
        exchange.reply.headers.append((b"mcp-session-id", sealed.encode()))
        return {"protocolVersion": version, "serverInfo": answers.server_info(sandbox), **greeting}

    async def _take(
        self, exchange: Exchange, session: Session, message: Message
    ) -> tuple[bytes | None, int]:
        if message.id is None or not message.method:
            await self._take_news(exchange, session, message)
            return None, 202
        line = SessionLine(exchange, session)
        client = Client(
            exchange.sandbox, "handshake", session.capabilities, line, session.log_level
        )
        client.read_meta(message.params, exchange.headers)
        # In these versions a client that hangs up has not cancelled, but it will answer nothing.
        exchange.reply.on_disconnect = line.withdraw_questions
        with Interruptible() as mine:
            session.requests[message.id] = mine
            try:
                work = partial(self._answer, client, session, message)
                outcome = await self._answers.outcome_of(work, exchange, client, message)
                return protocol.response(message.id, outcome), answers.status_of(outcome)
            finally:
                if session.requests.get(message.id) is mine:
                    del session.requests[message.id]
        line.withdraw_questions()
        return None, 200  # A cancelled request gets no answer.

    async def _answer(self, client: Client, session: Session, message: Message) -> Json:
        method, params = await self._gate.method(client, message.method), message.params
        if method is SUBSCRIBE:
            await self._gate.subscribe(client, session.listener, params)
        elif method.handling == "authorized":
            return await self._gate.call(client, method, params)
        elif method.handling == "filtered":
            return await self._gate.list(client, method, params, session.listener)
        elif method.name == "resources/unsubscribe":
            await self._gate.unsubscribe(session.listener, str(params.get("uri")))
        elif method.name == "logging/setLevel":
            session.log_level = answers.log_level_in(params.get("level"))
            if session.listener.client:
                session.listener.client.log_level = session.log_level
        elif method.name != "ping":
            raise RpcError(protocol.INVALID_REQUEST, f"{method.name} cannot be part of a batch")
        return {}

    async def _take_news(self, exchange: Exchange, session: Session, message: Message) -> None:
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
                await self._gate.roots_changed(self._client(exchange, session))

    def _client(self, exchange: Exchange, session: Session) -> Client:
        line = SessionLine(exchange, session)
        return Client(exchange.sandbox, "handshake", session.capabilities, line, session.log_level)

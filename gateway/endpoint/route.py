"""The /mcp route: authenticates a request, applies the limits, and picks the protocol version.

It is a plain ASGI application, since a framework's request objects would cost more than the call.
"""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from starlette.types import Receive, Scope, Send

from gateway import protocol
from gateway.audit.refusals import RefusalAggregator
from gateway.endpoint import jsonrpc
from gateway.endpoint.auth import AllowedHosts, SandboxAuth, challenge
from gateway.endpoint.handshake import HandshakeEndpoint
from gateway.endpoint.jsonrpc import HttpError, RequestRunner
from gateway.endpoint.limits import STOPPING, Exchange, SandboxLimiter
from gateway.endpoint.response import Response
from gateway.endpoint.sessions import Session, Sessions
from gateway.endpoint.stateless import StatelessEndpoint
from gateway.errors import GatewayError, LimitExceeded
from gateway.fairness import Account, Scheduler
from gateway.gate.methods import is_authorized
from gateway.gate.notifications.subscribers import Notifier
from gateway.gate.pipeline import Gate
from gateway.identity.bearer_tokens import BearerTokens
from gateway.protocol import HANDSHAKE_VERSIONS, RpcError, as_object
from gateway.sandboxes.sandbox import Sandbox
from gateway.sandboxes.service import Sandboxes
from gateway.settings import Settings
from gateway.store.snapshot import Snapshot
from gateway.telemetry.metrics import Labels
from gateway.telemetry.steps import Telemetry

Answer = tuple[bytes | None, int]  # A body, and its status.

CUT_SHORT = (
    "the gateway is stopping, and cut this request short (CEDARGATE_SHUTDOWN_TIMEOUT); "
    "it may have taken effect"
)
_SWEEP_SECONDS = 1
_SLOWED = "slowed, since this sandbox is over its share of time (CEDARGATE_LOOP_SHARE)"
_STATUS_HEADERS = {
    405: (b"allow", b"GET, POST, DELETE"),
    413: (b"connection", b"close"),
    429: (b"retry-after", b"1"),
}


class McpRoute:
    """The ASGI application at /mcp."""

    def __init__(
        self,
        settings: Settings,
        sandboxes: Sandboxes,
        snapshot: Snapshot,
        gate: Gate,
        notifier: Notifier,
        sessions: Sessions,
        refusals: RefusalAggregator,
        telemetry: Telemetry,
        bearer_tokens: BearerTokens | None = None,
    ) -> None:
        self._settings = settings
        self._sandboxes = sandboxes
        self._gate = gate
        self._sessions = sessions
        self._refusals = refusals
        self._bearer_tokens = bearer_tokens or BearerTokens(sandboxes, snapshot)
        self._auth = SandboxAuth(AllowedHosts(settings.own_hosts), self._bearer_tokens, refusals)
        runner = RequestRunner(refusals, telemetry, settings)
        self._handshake = HandshakeEndpoint(gate, notifier, sessions, runner)
        self._stateless = StatelessEndpoint(gate, notifier, runner)
        self._scheduler = Scheduler(
            settings.loop_share, on_held=partial(telemetry.metrics.holds.observe, ())
        )
        self._limiters: dict[str, SandboxLimiter] = {}
        self._is_stopping = False
        telemetry.metrics.exchanges.read = self._count_exchanges

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = {name.decode(): value.decode("latin-1") for name, value in scope["headers"]}
        accept = headers.get("accept", "*/*").lower()
        reply = Response(receive, send, accept, self._settings.keep_alive_interval)
        address = (scope.get("client") or [""])[0]
        try:
            sandbox, expires, sign_in = await self._auth.authenticate(headers, address)
        except HttpError as refusal:
            answer: Answer = protocol.response(None, refusal), refusal.status
            return await self._finish(scope, reply, answer)
        limiter = self._limiters.get(sandbox.id) or self._add_limiter(sandbox)
        exchange = Exchange(sandbox, address, headers, scope["headers"], reply, limiter)
        exchange.token_expires, exchange.sign_in = expires, sign_in
        limiter.add(exchange)
        try:
            answer = await limiter.account.run(self._answer, exchange, scope["method"], receive)
            await self._finish(scope, reply, answer)
        finally:
            reply.release()
            limiter.exchanges.discard(exchange)

    def close_streams(self) -> None:
        """Begin to stop. No client can answer any more, so open requests to them are withdrawn."""
        self._is_stopping = True
        for limiter in self._limiters.values():
            limiter.stop()
        self._sessions.withdraw_questions(STOPPING)

    def end_revoked(self) -> None:
        """End the requests in flight whose token has expired or was revoked."""
        for sandbox_id, limiter in list(self._limiters.items()):
            sandbox = self._sandboxes.by_id(sandbox_id)
            limiter.end_revoked(sandbox)
            if sandbox is None:
                del self._limiters[sandbox_id]

    async def sweep(self) -> None:
        """End expired requests, stalled uploads and idle sessions, until cancelled."""

        def is_abandoned(session: Session) -> bool:
            if session.is_busy:
                session.used_at = time.monotonic()
            is_idle = time.monotonic() - session.used_at > self._settings.idle_timeout
            return is_idle or self._sandboxes.by_id(session.subscriber.sandbox_id) is None

        while True:
            await asyncio.sleep(_SWEEP_SECONDS)
            self.end_revoked()
            long_ago = time.monotonic() - self._settings.stall_timeout
            for limiter in self._limiters.values():
                limiter.end_silent(long_ago)
                if limiter.exchanges:
                    self._bearer_tokens.note_use(limiter.last_caller[1])
            self._sessions.drop(is_abandoned)

    def _add_limiter(self, sandbox: Sandbox) -> SandboxLimiter:
        def record() -> None:
            address, caller = limiter.last_caller
            self._refusals.note("request_refusal", "mcp", _SLOWED, address, caller.who)

        limiter = SandboxLimiter(self._settings, Account(self._scheduler, on_slowed=record))
        limiter.is_stopping = self._is_stopping
        self._limiters[sandbox.id] = limiter
        return limiter

    def _count_exchanges(self) -> dict[Labels, int]:
        found = [one for limiter in self._limiters.values() for one in limiter.exchanges]
        streams = sum(one.long_lived is not None for one in found)
        return {("request",): len(found) - streams, ("stream",): streams}

    async def _answer(self, exchange: Exchange, verb: str, receive: Receive) -> Answer:
        value = None
        try:
            with exchange.access:
                exchange.limiter.count_request()
                if verb != "POST":
                    return await self._serve_session(exchange, verb)
                value = await self._parse(exchange, receive)
                return await self._post(exchange, value)
            if exchange.silent_since:
                raise HttpError(408, "the body stopped coming (CEDARGATE_STALL_TIMEOUT)")
            if exchange.sandbox.job:
                raise HttpError(401, "the job's sandbox was removed, or its entry was changed")
            raise HttpError(401, "the token has expired or was revoked")
        except (HttpError, GatewayError) as error:
            await self._record_refusal(exchange, value, error)
            return protocol.response(jsonrpc.id_of(value), RpcError.of(error)), error.status
        except asyncio.CancelledError:
            if not self._is_stopping:
                raise
            return _cut_short(value)  # Only the shutdown timeout cancels a request's task.

    async def _finish(self, scope: Scope, reply: Response, answer: Answer) -> None:
        if answer[1] == 401:
            reply.headers.append((b"www-authenticate", challenge(self._settings, scope)))
        elif header := _STATUS_HEADERS.get(answer[1]):
            reply.headers.append(header)
        await reply.finish(*answer)

    async def _serve_session(self, exchange: Exchange, verb: str) -> Answer:
        version = exchange.headers.get("mcp-protocol-version")
        if verb not in ("GET", "DELETE") or version == protocol.STATELESS_VERSION:
            raise HttpError(405, "send messages by POST")
        if verb == "DELETE":
            await self._handshake.end(exchange)
            return b"", 200
        exchange.reply.watch()
        await self._handshake.stream(exchange)
        return None, 200

    async def _post(self, exchange: Exchange, value: Any) -> Answer:
        headers = exchange.headers
        if headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
            raise HttpError(415, "the Content-Type header must be application/json")
        if isinstance(value, list):
            if not 0 < len(value) <= jsonrpc.MAX_BATCH:
                problem = f"Invalid request: a batch holds 1 to {jsonrpc.MAX_BATCH} messages"
                raise HttpError(400, problem)
            messages = [jsonrpc.parse_message(item) for item in value]
            return await self._handshake.post_batch(exchange, messages)
        message = jsonrpc.parse_message(value)
        is_handshake = message.method == "initialize" or "mcp-session-id" in headers
        if not is_handshake and message.method != "server/discover":
            is_handshake = headers.get("mcp-protocol-version") in (None, *HANDSHAKE_VERSIONS)
        if is_handshake and not message.claims_stateless:
            return await self._handshake.post(exchange, message)
        return await self._stateless.post(exchange, message)

    async def _parse(self, exchange: Exchange, receive: Receive) -> Any:
        body = await self._read(exchange, receive)
        exchange.reply.watch()
        await exchange.limiter.admit()
        return jsonrpc.parse_json(body, self._settings)

    async def _read(self, exchange: Exchange, receive: Receive) -> bytes:
        limit, declared = self._settings.max_request_bytes, exchange.headers.get("content-length")
        chunks, size = [], 0
        while (expected := max(size, int(declared or 0))) <= limit:
            exchange.limiter.count_bytes(exchange, expected)
            exchange.silent_since = time.monotonic()
            part = await receive()
            exchange.silent_since = None
            if part["type"] == "http.disconnect":
                raise HttpError(400, "the client hung up before its body was whole")
            chunks.append(part["body"])
            size += len(part["body"])
            if not part.get("more_body") and size <= limit:
                exchange.limiter.count_bytes(exchange, size)
                return b"".join(chunks)
        problem = self._settings.exceeded("max_request_bytes", "the request has too many bytes")
        raise HttpError(413, problem.message)

    async def _record_refusal(
        self, exchange: Exchange, value: Any, error: HttpError | GatewayError
    ) -> None:
        """Each call in a refused request gets a record. Other refusals are recorded as counts."""
        who, items = exchange.sandbox.who, value if isinstance(value, list) else [value]
        calls = [
            item
            for item in map(as_object, items[: jsonrpc.MAX_BATCH])
            if is_authorized(item.get("method"))
        ]
        # A call whose token ended while it ran has its record already.
        if not calls or exchange.access.interrupted or isinstance(error, LimitExceeded):
            reason = error.message.partition(":")[0]
            return self._refusals.note("request_refusal", "mcp", reason, exchange.address, who)
        with suppress(GatewayError):  # The log counts the records that it could not write.
            for call in calls:
                params = as_object(call.get("params"))
                await self._gate.refuse(who, call["method"], params, error.message)
        return None


def _cut_short(value: Any) -> Answer:
    """Requests get status 200: a client or proxy may repeat a 503, and a call may have run."""
    error = RpcError(protocol.INTERNAL_ERROR, CUT_SHORT)
    items = value if isinstance(value, list) else [value]
    ids = [jsonrpc.id_of(item) for item in items if "method" in as_object(item)]
    answers = [protocol.response(one, error) for one in ids if one is not None]
    if not answers:
        return protocol.response(None, error), 503
    return (b"[%b]" % b",".join(answers) if isinstance(value, list) else answers[0]), 200

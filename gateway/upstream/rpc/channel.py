"""JSON-RPC with one server: our own ids, deadlines, and each message routed to its caller."""

import asyncio
import itertools
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Protocol

from msgspec import Struct, structs

from gateway import protocol
from gateway.errors import GatewayError
from gateway.fairness import GATEWAY, Account, current_account
from gateway.protocol import Json, RequestId, RpcError
from gateway.secrets.masking import Masker
from gateway.tasks import Tasks
from gateway.upstream.failures import BadAnswer, HttpRpcError, TimedOut
from gateway.upstream.rpc.messages import ServerMessage, Unreadable, messages_in
from gateway.upstream.transports.base import Transport

# The server may have one request open for each call, and this many more.
_SPARE_SERVER_REQUESTS = 64
# Where a server declares names, which masking must leave alone.
_NAMED_LISTS = {"tools/list": "tools", "prompts/list": "prompts"}
_GREETINGS = ("initialize", "server/discover")
_SCHEMA_PARAMS = ("requestedSchema", "tools")


class Peer(Protocol):
    """Receives the notifications and requests that a server sends."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, method: str, params: Json) -> Json:
        """Answer the server's request. Raises RpcError."""


class _Pending(Struct):
    method: str
    answer: asyncio.Future[Json]
    peer: Peer | None
    timeout: float | None
    account: Account
    timer: asyncio.TimerHandle | None = None
    questions: int = 0  # The server's own requests for this call that are still open.


class Channel:
    """Sends requests on a transport, and matches the server's messages to them."""

    def __init__(
        self, name: str, transport: Transport, masker: Masker, owner: Peer, *, shared: bool = False
    ) -> None:
        self.failure: asyncio.Future[GatewayError] = asyncio.get_running_loop().create_future()
        self.cancels_by_message = True
        self._name = name
        self._transport = transport
        self._masker = masker
        self._owner = owner
        self._is_shared = shared
        self._account = GATEWAY  # That of the one sandbox that uses it, unless it is shared.
        self._ids = itertools.count(1)
        self._pending: dict[int, _Pending] = {}
        self._answering: dict[RequestId, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    async def request(
        self,
        method: str,
        params: Json,
        timeout: float | None,
        *,
        peer: Peer | None = None,
        wants_progress: bool = False,
        headers: Mapping[str, str] | None = None,
    ) -> Json:
        """The result, with its values still raw. Raises RpcError, or a GatewayError."""
        if self.failure.done():
            raise self.failure.result()
        request_id = next(self._ids)
        if wants_progress:  # Two clients may choose the same token, but our ids are unique.
            params = params | {"_meta": params.get("_meta", {}) | {"progressToken": request_id}}
        account, answer = current_account(), asyncio.get_running_loop().create_future()
        if account is GATEWAY:
            account = self._account
        elif not self._is_shared:
            self._account = account
        pending = self._pending[request_id] = _Pending(method, answer, peer, timeout, account)
        self._restart_timeout(request_id, pending)
        try:
            message = protocol.request(request_id, method, params)
            await self._transport.send(message, request_id, headers or {})
            return await pending.answer
        except (asyncio.CancelledError, TimedOut):
            if self.cancels_by_message and method not in _GREETINGS:
                self._tasks.start(self.notify("notifications/cancelled", {"requestId": request_id}))
            raise
        except RpcError as error:
            if peer is None:  # No client parses it, and a status may quote it.
                error.message = self._masker.text(error.message)
            raise
        finally:
            del self._pending[request_id]
            if pending.timer:
                pending.timer.cancel()
            self._transport.abandon(request_id)

    async def notify(self, method: str, params: Json | None = None) -> None:
        await self._transport.send(protocol.notification(method, params), None, {})

    async def close(self) -> None:
        for task in self._answering.values():
            task.cancel()
        with suppress(TimeoutError):  # Lets a last cancellation go out.
            await asyncio.wait_for(self._tasks.wait(), 0.5)
        await self._tasks.cancel()

    def receive(self, raw: bytes, origin: int | None = None) -> bool:
        began = time.thread_time()
        messages = messages_in(raw)
        if self._masker.finds(raw):
            messages = list(map(self._masked, messages))
        taken = [self._take(one, origin) for one in messages]
        answered = (_own_id(one.id) for one in messages if _is_answer(one))
        self.account_of(origin or next(answered, None)).charge(time.thread_time() - began)
        return any(taken)

    def account_of(self, origin: int | None = None) -> Account:
        pending = self._pending.get(origin or 0)
        return pending.account if pending else self._account

    def fail(self, request_id: int, error: GatewayError | RpcError) -> None:
        pending = self._pending.get(request_id)
        if pending and not pending.answer.done():
            pending.answer.set_exception(error)

    def refuse(self, request_id: int, error: Json, http_status: int) -> None:
        try:
            refusal = RpcError.received(self._masker.value(error))
        except protocol.MALFORMED:
            self._fail_malformed(request_id)
        else:
            self.fail(request_id, HttpRpcError(refusal, http_status))

    def retire(self, error: GatewayError) -> None:
        """Refuse further requests with this error. Those that were sent may still be answered."""
        if not self.failure.done():
            self.failure.set_result(error)

    def lost(self, error: GatewayError) -> None:
        self.retire(error)
        for request_id in self._pending:
            self.fail(request_id, error)

    def _masked(self, message: ServerMessage | Unreadable) -> ServerMessage | Unreadable:
        """Masks what may reach a client or be stored. The id and the method do neither."""
        if isinstance(message, Unreadable):
            return message
        params = protocol.as_object(message.params)
        try:
            return structs.replace(
                message,
                params=self._masker.value(params, [params.get(key) for key in _SCHEMA_PARAMS]),
                error=self._masker.value(message.error),
                result=message.result and self._masked_result(message.id, message.result),
            )
        except protocol.MALFORMED:
            return Unreadable(message.id or 0, message.method is not None)

    def _masked_result(self, request_id: RequestId | None, result: Json) -> Json:
        pending = self._pending.get(_own_id(request_id))
        method, schemas = pending.method if pending else "", None
        opaque: Json = {}  # These go back to the server, and no client sees them.
        if method in _NAMED_LISTS:
            self._masker.keep_names(protocol.field(result, _NAMED_LISTS[method]))
        if method.endswith("/list"):
            opaque = {key: result[key] for key in result.keys() & {"nextCursor"}}
        elif protocol.asks_for_input(result):
            schemas = {"inputRequests": protocol.field(result, "inputRequests")}
            opaque = {key: result[key] for key in result.keys() & {"requestState"}}
        return (
            protocol.decode_fields(self._masker.message(protocol.encode(result), schemas)) | opaque
        )

    def _take(self, message: ServerMessage | Unreadable, origin: int | None) -> bool:
        if isinstance(message, Unreadable):
            if not message.is_request:
                self._fail_malformed(_own_id(message.id))
            elif self._has_room():  # Its id is the server's, and may equal that of a call of ours.
                refusal = RpcError(protocol.INVALID_REQUEST, "the request is not valid JSON-RPC")
                answer = protocol.response(message.id, refusal)
                self._tasks.start(self._transport.send(answer, None, {}))
            return False
        if message.method is None:
            return self._take_answer(message, origin)
        params = protocol.as_object(message.params)
        if message.id is None:
            self._take_notification(message.method, params, origin)
        elif self._has_room() and message.id not in self._answering:
            self._start_answering(message.id, message.method, params, self._caller_of(origin))
        return True

    def _has_room(self) -> bool:
        return len(self._tasks) < len(self._pending) + _SPARE_SERVER_REQUESTS

    def _take_answer(self, message: ServerMessage, origin: int | None) -> bool:
        request_id = _own_id(message.id)
        if not request_id and message.error is not None:  # Its id is null, or made up.
            request_id = origin or (self._open_greeting() if message.jsonrpc else 0)
        if message.result is None and message.error is None:
            if message.jsonrpc:  # Without that it is a line of a JSON log, which may have an id.
                self._fail_malformed(request_id)
            return False
        if (pending := self._pending.get(request_id)) and not pending.answer.done():
            if message.error is not None:
                pending.answer.set_exception(RpcError.received(message.error))
            elif message.result is not None:
                pending.answer.set_result(message.result)
        return True

    def _open_greeting(self) -> int:
        """Until the greeting is answered nothing else is sent, so an error must be about it."""
        return next((key for key, one in self._pending.items() if one.method in _GREETINGS), 0)

    def _fail_malformed(self, request_id: int) -> None:
        self.fail(request_id, BadAnswer(self._name, "sent an answer that is not valid JSON-RPC"))

    def _take_notification(self, method: str, params: Json, origin: int | None) -> None:
        if method == "notifications/progress":
            token = _own_id(params.get("progressToken"))
            if (pending := self._pending.get(token)) and pending.peer:
                self._restart_timeout(token, pending)
                pending.peer.notify(method, params)
        elif method == "notifications/cancelled":
            request_id = params.get("requestId")
            if isinstance(request_id, int | str) and request_id in self._answering:
                self._answering[request_id].cancel()
        elif method == "notifications/message":
            self._peer_of(self._caller_of(origin)).notify(method, params)
        else:
            self._owner.notify(method, params)

    def _caller_of(self, origin: int | None) -> int | None:
        """The call that a message belongs to.

        Only Streamable HTTP tells us. Otherwise assume the oldest call that has no request of the
        server's open already, since servers take up calls in the order that they come.
        """
        if origin is not None:
            return origin
        waiting = None
        for request_id, pending in self._pending.items():
            if pending.peer and not pending.answer.done():
                if not pending.questions:
                    return request_id
                waiting = request_id
        return waiting

    def _peer_of(self, request_id: int | None) -> Peer:
        pending = self._pending.get(request_id or 0)
        return pending.peer if pending and pending.peer else self._owner

    def _start_answering(
        self, server_id: RequestId, method: str, params: Json, caller_id: int | None
    ) -> None:
        peer = self._peer_of(caller_id)
        pending = None if method == "ping" else self._pending.get(caller_id or 0)
        if pending:  # Counted before the task starts, so the next question goes to the next call.
            pending.questions += 1

        def mark_answered(task: asyncio.Task[None]) -> None:
            if self._answering.get(server_id) is task:
                del self._answering[server_id]
                if pending and caller_id in self._pending:
                    pending.questions -= 1
                    self._restart_timeout(caller_id, pending)

        async def answer() -> None:
            outcome: Json | RpcError
            try:
                outcome = {} if method == "ping" else await peer.ask(method, params)
            except (RpcError, GatewayError) as error:
                outcome = RpcError.of(error)
            # Once the server has the answer, it may ask again under the same id.
            mark_answered(task)
            await self._transport.send(protocol.response(server_id, outcome), None, {})

        task = self._answering[server_id] = self._tasks.start(answer())
        # A task that is cancelled before it starts runs no code.
        task.add_done_callback(mark_answered)

    def _restart_timeout(self, request_id: int, pending: _Pending) -> None:
        if pending.timer:
            pending.timer.cancel()
        if pending.timeout is not None:
            self._start_timer(pending.timeout, request_id, pending)

    def _start_timer(self, seconds: float, request_id: int, pending: _Pending) -> None:
        loop, paused = asyncio.get_running_loop(), pending.account.paused_seconds
        pending.timer = loop.call_later(seconds, self._time_out, request_id, pending, paused)

    def _time_out(self, request_id: int, pending: _Pending, paused_before: float) -> None:
        if held := pending.account.paused_seconds - paused_before:  # The answer may be unread.
            self._start_timer(held, request_id, pending)
        elif not pending.questions:  # The time that a person takes to answer is not the server's.
            problem = (
                f"gave no answer or progress for {pending.timeout:g} s "
                "(its --timeout, or CEDARGATE_CALL_TIMEOUT)"
            )
            self.fail(request_id, TimedOut(self._name, problem, self._transport.stderr()))


def _is_answer(message: ServerMessage | Unreadable) -> bool:
    return not message.is_request if isinstance(message, Unreadable) else message.method is None


def _own_id(value: object) -> int:
    """Some servers give our number back as text. No request has the id 0."""
    if isinstance(value, str) and value.isdecimal() and len(value) < 20:
        return int(value)
    return value if type(value) is int else 0

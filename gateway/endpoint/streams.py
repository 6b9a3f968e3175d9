"""The ClientStream of each protocol era: how notifications and requests reach a client."""

import asyncio
import secrets

from gateway import protocol
from gateway.endpoint.limits import STOPPING, Exchange
from gateway.endpoint.sessions import Session
from gateway.gate.notifications.server_requests import unanswerable
from gateway.protocol import Json, RequestId, RpcError


class StatelessStream:
    """The response of one request. It carries notifications only."""

    def __init__(self, exchange: Exchange, subscription_id: RequestId | None = None) -> None:
        self._exchange = exchange
        self._subscription_id = subscription_id

    def notify(self, method: str, params: Json) -> None:
        if self._subscription_id is not None:
            tag = {protocol.META_SUBSCRIPTION: self._subscription_id}
            params = params | {"_meta": params.get("_meta", {}) | tag}
        _push(self._exchange, protocol.notification(method, params))

    async def ask(self, method: str, params: Json) -> Json:
        raise unanswerable(method)


class SessionStream:
    """The response of one request, with the session's GET stream as a fallback for requests."""

    def __init__(self, exchange: Exchange, session: Session) -> None:
        self._exchange = exchange
        self._session = session
        self._asked: list[asyncio.Future[Json]] = []

    def notify(self, method: str, params: Json) -> None:
        _push(self._exchange, protocol.notification(method, params))

    async def ask(self, method: str, params: Json) -> Json:
        if self._exchange.limiter.is_stopping:
            raise RpcError(protocol.INTERNAL_ERROR, STOPPING)
        question_id = secrets.token_hex(8)  # An answer from before a restart must match nothing.
        if not self._send(protocol.request(question_id, method, params)):
            raise RpcError(protocol.INTERNAL_ERROR, f"no stream is open to send {method} on")
        answer = self._session.questions[question_id] = asyncio.get_running_loop().create_future()
        self._asked.append(answer)
        try:
            return dict(await answer)
        finally:
            del self._session.questions[question_id]
            self._asked.remove(answer)
            if answer.cancelled():
                withdrawal = {"requestId": question_id}
                self._send(protocol.notification("notifications/cancelled", withdrawal))

    def withdraw_questions(self) -> None:
        for answer in self._asked:
            if not answer.done():
                answer.set_exception(RpcError(protocol.INTERNAL_ERROR, "the client has left"))

    def _send(self, message: bytes) -> bool:
        long_lived = self._session.stream
        return _push(self._exchange, message) or bool(long_lived and _push(long_lived, message))


def _push(exchange: Exchange, message: bytes) -> bool:
    has_room = not (exchange.reply.is_stalled and exchange.limiter.has_too_much_unread())
    if has_room and exchange.reply.push(message):
        return True
    if exchange.long_lived:  # Closing the stream tells the client that it has missed something.
        exchange.long_lived.interrupt()
    return False

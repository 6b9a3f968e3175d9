"""The Streamable HTTP transport.

The SDK's own is not used because it does not say which request's stream a message came on, which
is what sends a log line or an elicitation to the right caller. It also hides a 401, and reads a
JSON reply of any size.
"""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

import httpx2

from gateway.errors import GatewayError
from gateway.protocol import MALFORMED, as_object, decode, encode
from gateway.tasks import Tasks
from gateway.upstream.failures import BadAnswer, HttpRefusal, ServerFailure, SessionLost
from gateway.upstream.transports.base import Receiver
from gateway.upstream.transports.http_client import ServerHttp, is_event_stream

_POST = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_GET = {"Accept": "text/event-stream"}
_MAX_EMPTY_RESUMES = 3


@dataclass
class _Position:
    """Where to resume an event stream."""

    event_id: str = ""
    retry_seconds: float = 1.0

    def headers(self) -> dict[str, str]:
        usable = self.event_id and self.event_id.isascii()
        return _GET | {"Last-Event-ID": self.event_id} if usable else _GET


class StreamableHttpTransport:
    """Sends each message in a POST, and reads the reply as JSON or as an event stream."""

    def __init__(self, http: ServerHttp) -> None:
        self._http = http
        self._session: dict[str, str] = {}
        self._exchanges: dict[int, asyncio.Task[None]] = {}
        self._tasks = Tasks()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver

    async def send(
        self, message: bytes, request_id: int | None, headers: Mapping[str, str]
    ) -> None:
        all_headers = {**_POST, **self._session, **headers}
        if request_id is not None:
            exchange = self._exchange(message, request_id, all_headers)
            self._exchanges[request_id] = self._tasks.start(exchange)
            return
        async with self._http.exchange("POST", all_headers, message) as response:
            await self._http.body(response)

    def abandon(self, request_id: int) -> None:
        if exchange := self._exchanges.pop(request_id, None):
            # Wait briefly: if the stream ends by itself, its HTTP connection can be reused.
            timer = asyncio.get_running_loop().call_later(0.05, exchange.cancel)
            exchange.add_done_callback(lambda _: timer.cancel())

    def handshake_done(self, version: str) -> None:
        self._session["MCP-Protocol-Version"] = version
        self._tasks.start(self._listen())

    def stderr(self) -> list[str]:
        return []

    async def close(self) -> None:
        await self._tasks.cancel()
        if "Mcp-Session-Id" in self._session:
            with suppress(GatewayError, TimeoutError):
                async with asyncio.timeout(2), self._http.exchange("DELETE", self._session):
                    pass
        await self._http.close()

    async def _exchange(self, message: bytes, request_id: int, headers: dict[str, str]) -> None:
        position = _Position()
        failure: GatewayError = BadAnswer(self._http.name, "ended its reply without an answer")
        try:
            async with self._http.exchange("POST", headers, message) as response:
                if response.status_code == 404 and "Mcp-Session-Id" in headers:
                    raise SessionLost(self._http.name)
                session_id = response.headers.get("mcp-session-id", "")
                if response.is_success and session_id.isascii() and session_id:
                    self._session.setdefault("Mcp-Session-Id", session_id)
                if is_event_stream(response):
                    await self._read_events(response, request_id, position)
                else:
                    self._read_body(response, await self._http.body(response), request_id)
        except (BadAnswer, SessionLost) as error:  # Resuming would fail in the same way.
            self._receiver.fail(request_id, error)
            return
        except GatewayError as error:
            failure = error
        except Exception:  # Or the call would wait out its whole timeout.
            problem = "could not be called; see the gateway's log"
            self._receiver.fail(request_id, ServerFailure(self._http.name, problem))
            raise
        if position.event_id:
            await self._resume(request_id, position)
        self._receiver.fail(request_id, failure)

    def _read_body(self, response: httpx2.Response, body: bytes, request_id: int) -> None:
        if response.is_success:
            if not self._receiver.receive(body, request_id):
                raise BadAnswer(self._http.name, "answered with something that is not JSON-RPC")
            return
        error = None
        with suppress(*MALFORMED):
            error = as_object(decode(body)).get("error")
        if not isinstance(as_object(error).get("code"), int):
            raise HttpRefusal(self._http.name, response.status_code)
        # Such an error often comes with a null id, but it can only answer this request.
        self._receiver.receive(encode({"id": request_id, "error": error}), request_id)

    async def _read_events(
        self, response: httpx2.Response, origin: int | None, position: _Position
    ) -> None:
        async for event in self._http.events(response):
            position.event_id = event.id or position.event_id
            if event.retry is not None:
                position.retry_seconds = min(max(event.retry / 1000, 0.01), 30)
            if event.data and event.event == "message":
                self._receiver.receive(event.data.encode(), origin)
            await asyncio.sleep(0)  # A flood of events must not hold up other sandboxes.

    async def _resume(self, request_id: int, position: _Position) -> None:
        """Resume a broken stream with Last-Event-ID. The request itself is not sent again."""
        empty_resumes = 0
        await asyncio.sleep(0)  # If the answer came, its waiter now abandons this exchange.
        while request_id in self._exchanges and empty_resumes < _MAX_EMPTY_RESUMES:
            await asyncio.sleep(position.retry_seconds)
            before = position.event_id
            with suppress(ServerFailure):
                await self._get_events(request_id, position)
            empty_resumes = empty_resumes + 1 if position.event_id == before else 0

    async def _listen(self) -> None:
        """Keep the GET stream open, for messages that belong to no request."""
        position, failures = _Position(), 0
        while True:
            try:
                if not await self._get_events(None, position):
                    return
                failures = 0
            except GatewayError:
                failures += 1
            await asyncio.sleep(min(position.retry_seconds * 2 ** min(failures, 10), 60))

    async def _get_events(self, origin: int | None, position: _Position) -> bool:
        async with self._http.exchange("GET", self._session | position.headers()) as response:
            if is_event_stream(response):
                await self._read_events(response, origin, position)
            return is_event_stream(response)

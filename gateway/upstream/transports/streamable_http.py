"""The Streamable HTTP transport.

The SDK's own is not used because it does not say which request's stream a message came on, which
is what sends a log line or an elicitation to the right caller. It also hides a 401, and reads a
JSON reply of any size.
"""

import asyncio
import re
from collections.abc import Callable, Mapping
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import dataclass

from gateway.errors import GatewayError
from gateway.tasks import Tasks
from gateway.upstream.back_off import FIRST_PAUSE_SECONDS, BackOff
from gateway.upstream.failures import BadAnswer, ServerFailure, SessionLost, is_outage
from gateway.upstream.transports.base import Receiver
from gateway.upstream.transports.http_client import ServerHttp, error_in, is_event_stream
from gateway.upstream.transports.keep_alive import Response

_POST = {"Accept": "application/json, text/event-stream", "Content-Type": "application/json"}
_GET = {"Accept": "text/event-stream"}
_SESSION = "Mcp-Session-Id"
_MAX_EMPTY_RESUMES = 3
_MAX_LINES = 1000
_NO_STREAM_OFFERED = (405, 501)
# These mean the same, but from a server that has given a stream they are a passing fault.
_NO_STREAM_FOUND = (404, 406)


@dataclass
class _Position:
    """Where to resume an event stream."""

    event_id: str = ""
    retry_seconds: float | None = None

    def headers(self) -> dict[str, str]:
        usable = self.event_id and self.event_id.isascii()
        return _GET | {"Last-Event-ID": self.event_id} if usable else _GET


class StreamableHttpTransport:
    """Sends each message in a POST, and reads the reply as JSON or as an event stream."""

    def __init__(self, http: ServerHttp, on_gap: Callable[[], None] = lambda: None) -> None:
        """`on_gap` is called when the server may have sent messages that nobody heard."""
        self._http = http
        self._on_gap = on_gap
        self._session: dict[str, str] = {}
        self._offered_session = ""  # It counts only once the server has accepted the greeting.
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
        if (exchange := self._exchanges.pop(request_id, None)) and not exchange.done():
            # Wait briefly: if the stream ends by itself, its HTTP connection can be reused.
            timer = asyncio.get_running_loop().call_later(0.05, exchange.cancel)
            exchange.add_done_callback(lambda _: timer.cancel())

    def handshake_done(self, version: str) -> None:
        if self._offered_session:
            self._session[_SESSION] = self._offered_session
        self._session["MCP-Protocol-Version"] = version
        self._tasks.start(self._listen())

    def stderr(self) -> list[str]:
        return []

    async def close(self) -> None:
        await self._tasks.cancel()
        if _SESSION in self._session:
            with suppress(GatewayError, TimeoutError):
                async with asyncio.timeout(2), self._http.exchange("DELETE", self._session):
                    pass
        await self._http.close()

    async def _exchange(self, message: bytes, request_id: int, headers: dict[str, str]) -> None:
        position = _Position()
        failure: GatewayError | None = None
        try:
            async with self._http.exchange("POST", headers, message) as response:
                if not self._session:
                    offered = response.headers.get(_SESSION, "")
                    self._offered_session = offered if offered.isascii() else ""
                if is_event_stream(response):
                    await self._read_events(response, request_id, position)
                elif response.is_success:
                    body = await self._http.body(response)
                    await self._receiver.account_of(request_id).turn()
                    self._read_body(body, request_id)
                else:
                    self._read_refusal(response, await self._http.body(response), request_id)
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
        failure = failure or BadAnswer(self._http.name, "ended its reply without an answer")
        self._receiver.fail(request_id, failure)

    def _read_body(self, body: bytes, request_id: int) -> None:
        if self._receiver.receive(body, request_id):
            return
        # Some servers send a message on each line, or an event stream under another media type.
        # Of too many lines the last are read, since the answer is among them.
        lines = (line.removeprefix(b"data:") for line in body.rsplit(b"\n", _MAX_LINES))
        if not [line for line in lines if self._receiver.receive(line, request_id)]:
            raise BadAnswer(self._http.name, "answered with something that is not JSON-RPC")

    def _read_refusal(self, response: Response, body: bytes, request_id: int) -> None:
        if error := error_in(body):
            self._receiver.refuse(request_id, error, response.status_code)
        elif response.status_code == 404 and _SESSION in self._session:
            raise SessionLost(self._http.name)
        else:
            raise self._http.refusal(response, body)

    async def _read_events(
        self, response: Response, origin: int | None, position: _Position
    ) -> None:
        async for event in self._http.events(response):
            position.event_id = event.id or position.event_id
            if event.retry is not None:
                position.retry_seconds = min(max(event.retry / 1000, 0.01), 30)
            if event.data and event.event == "message":
                await self._receiver.account_of(origin).turn()
                self._receiver.receive(event.data.encode(), origin)
            elif event.event == "endpoint" and not self._session:
                raise BadAnswer(self._http.name, "speaks HTTP+SSE, not Streamable HTTP")
            await asyncio.sleep(0)  # A flood of events must not hold up other sandboxes.

    async def _resume(self, request_id: int, position: _Position) -> None:
        """Resume a broken stream with Last-Event-ID. The request itself is not sent again."""
        empty_resumes = 0
        await asyncio.sleep(0)  # If the answer came, its waiter now abandons this exchange.
        while request_id in self._exchanges and empty_resumes < _MAX_EMPTY_RESUMES:
            await asyncio.sleep(position.retry_seconds or FIRST_PAUSE_SECONDS)
            before = position.event_id
            with suppress(ServerFailure):
                async with self._get(position) as response:
                    if is_event_stream(response):
                        await self._read_events(response, request_id, position)
            empty_resumes = empty_resumes + 1 if position.event_id == before else 0

    async def _listen(self) -> None:
        """Keep the GET stream open, for messages that belong to no request."""
        position, back_off = _Position(), BackOff()
        was_offered = was_open = has_gap = False
        while True:
            resumed_at, retry_after = position.event_id, ""
            with suppress(GatewayError), back_off.attempt():
                async with self._get(position) as response:
                    status = response.status_code
                    retry_after = response.headers.get("retry-after", "")
                    if is_event_stream(response):
                        if has_gap:
                            self._on_gap()
                        was_offered = was_open = True
                        await self._read_events(response, None, position)
                    elif status in _NO_STREAM_OFFERED or (
                        not was_offered and (response.is_success or status in _NO_STREAM_FOUND)
                    ):
                        return
                    elif was_open and 400 <= status <= 500 and not is_outage(status):
                        # The session or the event id is unknown. Listing again finds out which.
                        position.event_id, was_open = "", False
                        self._on_gap()
            # A server that numbers its events sends the missed ones when the stream is resumed.
            has_gap = position.event_id in ("", resumed_at)
            if not has_gap:
                back_off.reset()
            at_least = int(retry_after) if re.fullmatch("[0-9]{1,9}", retry_after) else 0
            await back_off.wait(position.retry_seconds, at_least)

    def _get(self, position: _Position) -> AbstractAsyncContextManager[Response]:
        return self._http.exchange("GET", self._session | position.headers())

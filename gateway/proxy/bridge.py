"""Relays a stdio client's messages to the gateway over HTTP, in any protocol version."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing, suppress
from typing import Any

import httpx2

from gateway import protocol
from gateway.errors import Unreachable
from gateway.protocol import Json, RequestId, RpcError, as_object
from gateway.proxy.link import URL_VARIABLE, Link, is_event_stream, request_id_of
from gateway.proxy.routing import Routing, stateless_version
from gateway.tasks import Tasks

_POST = {"accept": "application/json, text/event-stream", "content-type": "application/json"}
_MAX_EVENT_BYTES = 256 << 20  # The gateway has the real limit, which its operator may raise.
_MAX_IN_FLIGHT = 1024
_IN_ORDER_SECONDS = 60
_FINISH_SECONDS = 10
_REOPEN_SECONDS = (0.1, 5.0)


class Bridge:
    """Sends each stdio message as an HTTP request, and writes the responses back as lines."""

    def __init__(self, link: Link, write: Callable[[bytes], Awaitable[None]]) -> None:
        self._link = link
        self._write = write
        self._routing = Routing()
        self._session: dict[str, str] = {}
        self._calls = Tasks()
        self._streams = Tasks()
        self._stateless: dict[RequestId, asyncio.Task[None]] = {}
        self._unanswered: set[RequestId] = set()

    async def take(self, line: bytes) -> None:
        """Handle one line, and return once the next may follow. Requests run in the background."""
        try:
            message = protocol.decode(line)
        except protocol.MALFORMED as error:
            return await self.refuse(None, protocol.PARSE_ERROR, f"Parse error: {error}"[:200])
        method, request_id = as_object(message).get("method"), request_id_of(message)
        if method == "notifications/cancelled":
            was_stateless = self._cancel_stateless(as_object(message.get("params")))
            if was_stateless or not self._session:
                return None  # Only a session needs the notification itself.
        if isinstance(message, dict) and (request_id is None or method == "initialize"):
            return await self._send_in_order(line, message)
        if len(self._calls) >= _MAX_IN_FLIGHT:
            problem = f"too many requests are in flight: the proxy's limit is {_MAX_IN_FLIGHT}"
            return await self.refuse(request_id, protocol.INTERNAL_ERROR, problem)
        tasks = self._streams if method == "subscriptions/listen" else self._calls
        self._unanswered.update(_request_ids(message))
        task = tasks.start(self._send(line, message))
        if request_id is not None and stateless_version(message) is not None:
            self._stateless[request_id] = task
            task.add_done_callback(lambda _: self._forget(request_id, task))
        return None

    async def refuse(self, request_id: RequestId | None, code: int, problem: str) -> None:
        await self._write(protocol.response(request_id, RpcError(code, problem)))

    async def finish(self) -> None:
        """At the end of input: give the calls in flight some time, then end the session."""
        listening = set(self._stateless.items())
        await self._streams.cancel()
        self._unanswered -= {request_id for request_id, task in listening if task.cancelled()}
        with suppress(TimeoutError):
            await asyncio.wait_for(self._calls.wait(), _FINISH_SECONDS)
        await self._calls.cancel()
        problem = f"the proxy's input ended, and no answer came within {_FINISH_SECONDS} s"
        for request_id in self._unanswered:
            await self.refuse(request_id, protocol.INTERNAL_ERROR, problem)
        if self._session:
            with suppress(Unreachable, TimeoutError):
                async with asyncio.timeout(2), self._link.exchange("DELETE", _raw(self._session)):
                    pass

    def _cancel_stateless(self, params: Json) -> bool:
        """Stop expecting a response. Returns whether a stateless request was cancelled.

        Under 2026-07-28, closing a request's stream is what cancels it.
        """
        request_id = params.get("requestId")
        if isinstance(request_id, int | str):
            self._unanswered.discard(request_id)
            if task := self._stateless.get(request_id):
                task.cancel()
                return True
        return False

    def _forget(self, request_id: RequestId, task: asyncio.Task[None]) -> None:
        if self._stateless.get(request_id) is task:
            del self._stateless[request_id]

    async def _send_in_order(self, line: bytes, message: Json) -> None:
        """Wait until it is sent, since later messages may rely on a handshake or notification."""
        self._unanswered.update(_request_ids(message))
        try:
            await asyncio.wait_for(self._send(line, message), _IN_ORDER_SECONDS)
        except TimeoutError:
            await self._fail(message, f"the gateway did not answer in {_IN_ORDER_SECONDS} s")
        if message.get("method") == "notifications/initialized" and self._session:
            await self._streams.cancel()
            self._streams.start(self._listen())

    async def _send(self, line: bytes, message: Any) -> None:
        try:
            if request_id_of(message) is not None and stateless_version(message) is not None:
                await self._send_stateless(line, message)
            else:
                is_first = as_object(message).get("method") == "initialize"
                await self._relay(line, message, {} if is_first else self._session)
            problem = "the gateway ended its reply without an answer"
        except Unreachable as error:
            problem = error.message
        await self._fail(message, problem)

    async def _send_stateless(self, line: bytes, request: Json) -> None:
        is_call = request["method"] == "tools/call"
        if is_call and self._routing.schema_of(request["params"].get("name")) is None:
            await self._list_tools(request)
        headers = await self._routing.headers(request)
        try:
            await self._relay(line, request, headers, raise_mismatch=is_call)
        except _HeaderMismatch:
            await self._list_tools(request)  # The schema has changed, and the call has not run.
            await self._relay(line, request, await self._routing.headers(request))

    async def _list_tools(self, call: Json) -> None:
        meta = call["params"]["_meta"]
        own = {key: meta[key] for key in meta if key.startswith(protocol.META_PREFIX)}
        request = {"jsonrpc": "2.0", "id": 0, "method": "tools/list", "params": {"_meta": own}}
        headers = _raw(_POST | await self._routing.headers(request))
        async with self._link.exchange("POST", headers, protocol.encode(request)) as response:
            async for _, answer in _messages(response):
                self._routing.learn(as_object(answer))

    async def _relay(
        self, line: bytes, message: Any, headers: dict[str, str], raise_mismatch: bool = False
    ) -> None:
        """POST one message, and write what comes back to the client."""
        method = as_object(message).get("method")
        async with (
            self._link.exchange("POST", _raw(_POST | headers), line) as response,
            aclosing(_messages(response)) as received,
        ):
            async for raw, value in received:
                answer = as_object(value)
                error = as_object(answer.get("error"))
                if raise_mismatch and error.get("code") == protocol.HEADER_MISMATCH:
                    raise _HeaderMismatch
                if method == "tools/list":
                    self._routing.learn(answer)
                elif method == "initialize" and "result" in answer:
                    self._session = {
                        "mcp-session-id": response.headers.get("mcp-session-id", ""),
                        "mcp-protocol-version": str(answer["result"].get("protocolVersion")),
                    }
                if error and answer.get("id") is None:
                    # A refusal made before the body was read has no id, and a client needs one.
                    waiting = _request_ids(message)
                    for each in waiting:
                        await self._deliver(protocol.encode(answer | {"id": each}), {"id": each})
                    is_notification = method and "id" not in message and "jsonrpc" in message
                    if not waiting and not is_notification:
                        await self._write(raw)
                else:
                    await self._deliver(raw, value)

    async def _deliver(self, raw: bytes, value: Any) -> None:
        for one in map(as_object, value if isinstance(value, list) else [value]):
            if "method" not in one and isinstance(one.get("id"), int | str):
                self._unanswered.discard(one["id"])
        await self._write(raw)

    async def _fail(self, message: Any, problem: str) -> None:
        for request_id in _request_ids(message):
            if request_id in self._unanswered:
                self._unanswered.remove(request_id)
                await self.refuse(request_id, protocol.INTERNAL_ERROR, problem)

    async def _listen(self) -> None:
        """Keep the GET stream open. A session outlives a restart of the gateway."""
        shortest, longest = _REOPEN_SECONDS
        pause, headers = shortest, _raw({"accept": "text/event-stream"} | self._session)
        final = {400, 403, 404, 405} | (set() if self._link.token_file else {401})
        while True:
            with suppress(Unreachable):
                async with self._link.exchange("GET", headers) as response:
                    if response.status_code in final:
                        return  # The client's next request gets the reason.
                    if is_event_stream(response):
                        pause = shortest
                        async for raw, _ in _messages(response):
                            await self._write(raw)
            await asyncio.sleep(pause)
            pause = min(pause * 2, longest)


class _HeaderMismatch(Exception):
    """The gateway refused a call's `Mcp-*` headers, and the client has not been told."""


async def _messages(response: httpx2.Response) -> AsyncGenerator[tuple[bytes, Any], None]:
    """Yield each message of a response, as raw bytes and decoded."""
    if is_event_stream(response):
        async for event in httpx2.EventSource(response, _MAX_EVENT_BYTES):
            if event.data:
                yield _decoded(event.data.encode(), response)
    elif response.status_code != 202:
        yield _decoded(await response.aread(), response)


def _decoded(raw: bytes, response: httpx2.Response) -> tuple[bytes, Any]:
    with suppress(*protocol.MALFORMED):
        value = protocol.decode(raw)
        if isinstance(value, list) or "jsonrpc" in as_object(value):
            return raw, value
    raise Unreachable(
        f"the gateway answered HTTP {response.status_code} with something that is not JSON-RPC; "
        f"check that it runs, and that {URL_VARIABLE} ends in /mcp"
    )


def _request_ids(message: Any) -> list[RequestId]:
    found = map(request_id_of, message if isinstance(message, list) else [message])
    return [request_id for request_id in found if request_id is not None]


def _raw(headers: Mapping[str, str]) -> list[tuple[bytes, bytes]]:
    return [(name.encode(), value.encode()) for name, value in headers.items()]

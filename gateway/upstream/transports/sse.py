"""The older HTTP+SSE transport."""

import asyncio
from collections.abc import Mapping

import httpx2

from gateway.errors import GatewayError
from gateway.tasks import Tasks
from gateway.upstream.failures import BadAnswer, ServerFailure, SessionLost
from gateway.upstream.transports.base import Receiver
from gateway.upstream.transports.http_client import ServerHttp, error_in, is_event_stream, origin_of


class SseTransport:
    """Receives every message on one event stream, and sends each in a separate POST."""

    def __init__(self, http: ServerHttp) -> None:
        self._http = http
        self._tasks = Tasks()
        self._endpoint: asyncio.Future[httpx2.URL] = asyncio.get_running_loop().create_future()

    async def open(self, receiver: Receiver) -> None:
        self._receiver = receiver
        self._tasks.start(self._listen())
        await self._endpoint

    async def send(
        self, message: bytes, request_id: int | None, headers: Mapping[str, str]
    ) -> None:
        if request_id is None:
            await self._post(message)
        else:
            self._tasks.start(self._post_request(message, request_id))

    def abandon(self, request_id: int) -> None:
        """All answers share one stream, so there is nothing to release."""

    def handshake_done(self, version: str) -> None:
        """This transport has no version header."""

    def stderr(self) -> list[str]:
        return []

    async def close(self) -> None:
        await self._tasks.cancel()
        await self._http.close()

    async def _post_request(self, message: bytes, request_id: int) -> None:
        try:
            await self._post(message, request_id)
        except GatewayError as error:
            self._receiver.fail(request_id, error)

    async def _post(self, message: bytes, request_id: int | None = None) -> None:
        headers = {"Content-Type": "application/json"}
        async with self._http.exchange("POST", headers, message, self._endpoint.result()) as reply:
            body = await self._http.body(reply)
        if request_id and (error := error_in(body)):
            self._receiver.refuse(request_id, error, reply.status_code)
        elif reply.status_code == 404:
            raise SessionLost(self._http.name)
        elif not reply.is_success:
            raise self._http.refusal(reply, body)

    async def _listen(self) -> None:
        failure: GatewayError = ServerFailure(self._http.name, "closed its event stream")
        try:
            async with self._http.exchange("GET", {"Accept": "text/event-stream"}) as response:
                if not is_event_stream(response):
                    raise self._http.refusal(response, remark=" and no event stream")
                async for event in self._http.events(response):
                    if event.event == "endpoint" and not self._endpoint.done():
                        self._endpoint.set_result(self._checked_endpoint(event.data))
                    elif event.event == "message":
                        await self._receiver.account_of().turn()
                        self._receiver.receive(event.data.encode())
                    await asyncio.sleep(0)
        except GatewayError as error:
            failure = error
        if self._endpoint.done():
            self._receiver.lost(failure)
        else:
            self._endpoint.set_exception(failure)

    def _checked_endpoint(self, text: str) -> httpx2.URL:
        endpoint = self._http.url.join(text.strip())
        if origin_of(endpoint) != origin_of(self._http.url):
            raise BadAnswer(self._http.name, "named an endpoint on another origin")
        return endpoint

"""The HTTP proxy that is a confined server's only way out. It never looks inside TLS."""

import asyncio
import base64
import socket
from collections.abc import Callable, Collection
from contextlib import ExitStack, suppress
from http import HTTPStatus
from ipaddress import IPv6Address, ip_address

import h11
import httpx2

from gateway.errors import GatewayError, InvalidInput
from gateway.proxy_variables import proxy_for
from gateway.tasks import Tasks
from gateway.upstream.confinement.hosts import Host, host_of, parse_host
from gateway.upstream.transports.ssrf import Resolver, resolve_host, tls_context

MAX_CONNECTIONS = 64  # Further ones wait.
_OPEN_SECONDS = 30
_CHUNK_BYTES = 64 << 10
_REPLACED_HEADERS = (b"host", b"connection", b"proxy-connection", b"proxy-authorization")
_LOCAL_DOMAINS = ("localhost", "test")  # Nobody outside can make these lead anywhere (RFC 6761).

_Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class _Refused(Exception):
    """The server may not reach this host."""


class EgressProxy:
    """Connects one confined process to the hosts that it is allowed, and reports the others."""

    def __init__(
        self,
        allowed: Collection[Host],
        on_refusal: Callable[[Host], None],
        resolver: Resolver = resolve_host,
    ) -> None:
        self._allowed = allowed
        self._on_refusal = on_refusal
        self._resolver = resolver

    async def serve(self, listener: socket.socket) -> None:
        """Runs until cancelled."""
        clients, slots = Tasks(), asyncio.Semaphore(MAX_CONNECTIONS)
        try:
            while await slots.acquire():
                try:
                    client, _ = await asyncio.get_running_loop().sock_accept(listener)
                except OSError:  # The gateway may be out of file descriptors for a moment.
                    slots.release()
                    await asyncio.sleep(0.1)
                    continue
                clients.start(self._serve_one(client)).add_done_callback(lambda _: slots.release())
                await asyncio.sleep(0.001)  # A flood of connections must not hold up the loop.
        finally:
            await clients.cancel()

    async def _serve_one(self, connection: socket.socket) -> None:
        with suppress(OSError), ExitStack() as stack:
            client = await asyncio.open_connection(sock=connection)
            stack.callback(client[1].close)
            try:
                async with asyncio.timeout(_OPEN_SECONDS):
                    request, rest = await _read_head(client[0])
                    host, head = _destination(request)
                    remote = await self._connect(host, stack)
            except (h11.ProtocolError, httpx2.InvalidURL, UnicodeError, InvalidInput):
                return _answer(client, HTTPStatus.BAD_REQUEST, "this is an HTTP proxy")
            except _Refused as refusal:
                self._on_refusal(host)
                return _answer(client, HTTPStatus.FORBIDDEN, str(refusal))
            except (OSError, GatewayError):
                return _answer(client, HTTPStatus.BAD_GATEWAY, "the host could not be reached")
            if head is None:
                client[1].write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            remote[1].write((head or b"") + rest)
            await _relay(client, remote)
        return None

    async def _connect(self, host: Host, stack: ExitStack) -> _Stream:
        if not host.is_allowed_by(self._allowed):  # Before the lookup, which could carry data out.
            raise _Refused(f"this server is confined, and {host} is not among its allowed hosts")
        if outer := proxy_for(f"{'http' if host.port == 80 else 'https'}://{host}"):
            return await _tunnel(httpx2.URL(outer), host, stack)
        *others, last = await self._addresses(host)
        for address in others:
            with suppress(OSError):
                return await _open(address, host.port, stack)
        return await _open(last, host.port, stack)

    async def _addresses(self, host: Host) -> Collection[str]:
        """Whoever owns an allowed name could point it at this machine, or its cloud metadata."""
        addresses = await self._resolver(host.name)
        if host.name.rpartition(".")[2] not in _LOCAL_DOMAINS:
            for address in filter(_is_this_machine, addresses):
                if not Host(address, host.port).is_allowed_by(self._allowed):
                    raise _Refused(f"{host} leads to {address}, which is not an allowed host")
        return addresses


def _destination(request: h11.Event) -> tuple[Host, bytes | None]:
    """The host, and for plain HTTP the head of the request as that host is to get it."""
    if not isinstance(request, h11.Request):
        raise InvalidInput("no request was sent")
    if request.method == b"CONNECT":
        return parse_host(request.target.decode(), is_pattern=False), None
    url = httpx2.URL(request.target.decode())
    if url.scheme != "http":
        raise InvalidInput("only http:// goes without CONNECT")
    # Whatever else is sent on this connection reaches the same host, so it is closed after one.
    headers = [(b"Host", url.netloc), (b"Connection", b"close")]
    headers += [
        one for one in request.headers.raw_items() if one[0].lower() not in _REPLACED_HEADERS
    ]
    head = h11.Request(method=request.method, target=url.raw_path, headers=headers)
    return host_of(url), h11.Connection(h11.CLIENT).send(head)


async def _tunnel(proxy: httpx2.URL, host: Host, stack: ExitStack) -> _Stream:
    """Go through the proxy that the gateway itself must use."""
    reader, writer = await _open(proxy.host, host_of(proxy).port, stack)
    if proxy.scheme == "https":
        await writer.start_tls(tls_context(), server_hostname=proxy.host)
    headers = [("Host", str(host))]
    if proxy.userinfo:
        token = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
        headers.append(("Proxy-Authorization", f"Basic {token}"))
    parser = h11.Connection(h11.CLIENT)
    writer.write(parser.send(h11.Request(method="CONNECT", target=str(host), headers=headers)))
    # Read exactly the head, since the host may speak first.
    with suppress(h11.ProtocolError, asyncio.IncompleteReadError, asyncio.LimitOverrunError):
        parser.receive_data(await reader.readuntil(b"\r\n\r\n"))
        if isinstance(answer := parser.next_event(), h11.Response) and answer.status_code == 200:
            return reader, writer
    raise ConnectionRefusedError


async def _open(address: str, port: int | None, stack: ExitStack) -> _Stream:
    reader, writer = await asyncio.open_connection(address, port)
    stack.callback(writer.close)
    return reader, writer


async def _read_head(reader: asyncio.StreamReader) -> tuple[h11.Event, bytes]:
    """The head of a request, and the bytes that came after it."""
    parser = h11.Connection(h11.SERVER)
    while not isinstance(event := parser.next_event(), h11.Event):
        parser.receive_data(await reader.read(_CHUNK_BYTES))
    return event, parser.trailing_data[0]


async def _relay(client: _Stream, remote: _Stream) -> None:
    """Copy in both directions until both have ended, or either fails."""

    async def copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        while data := await reader.read(_CHUNK_BYTES):
            writer.write(data)
            await writer.drain()
            await asyncio.sleep(0)  # Neither of those waits while there is data and room.
        if writer.can_write_eof():
            writer.write_eof()

    try:
        async with asyncio.TaskGroup() as directions:
            directions.create_task(copy(client[0], remote[1]))
            directions.create_task(copy(remote[0], client[1]))
    except* (OSError, RuntimeError):  # uvloop raises the latter for a write after a reset.
        pass


def _answer(client: _Stream, status: HTTPStatus, text: str) -> None:
    head = f"HTTP/1.1 {status.value} {status.phrase}\r\nContent-Type: text/plain\r\n"
    client[1].write(f"{head}Connection: close\r\n\r\n{text}\n".encode())


def _is_this_machine(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    return address.is_loopback or address.is_unspecified or address.is_link_local

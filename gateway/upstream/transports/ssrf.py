"""The SSRF check: a URL that came from a public server must not lead to a private network."""

import asyncio
import socket
import ssl
from collections.abc import Awaitable, Callable, Iterable, Sequence
from contextlib import suppress
from functools import cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address
from typing import Any, cast

import httpcore2
import httpx2

from gateway.errors import InvalidInput
from gateway.upstream.transports.joining import JoiningNetwork

Resolver = Callable[[str], Awaitable[Sequence[str]]]
_LOOKUP_SECONDS = 10
_NAT64 = IPv6Network("64:ff9b::/96")
_TRANSPORT_OPTIONS = ("verify", "http1", "http2", "limits")


class PrivateAddress(InvalidInput):
    """A URL from a public server resolves to an address that is not global."""

    def __init__(self, host: str) -> None:
        super().__init__(
            f"{host} is a private, loopback or link-local address, and a public server named it; "
            "if you trust that server, give --skip-ssrf-check",
            field="url",
        )


@cache
def tls_context() -> ssl.SSLContext:
    """Loading the trust store takes tens of milliseconds, so all clients share one."""
    return httpx2.create_ssl_context()


async def resolve_host(host: str) -> list[str]:
    found = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(str(entry[4][0]) for entry in found))


async def is_public(url: str | httpx2.URL, resolver: Resolver = resolve_host) -> bool:
    """Whether URLs from this host need the SSRF check: yes, unless it is surely private."""
    try:
        addresses = await _look_up(httpx2.URL(url).raw_host.decode(), resolver)
    except httpcore2.ConnectError:
        return True
    return any(map(_is_global, addresses))


def peer_is_public(response: httpx2.Response) -> bool:
    """Whether the socket's peer is public, whatever DNS says now. Call before reading a body."""
    peer = response.extensions["network_stream"].get_extra_info("server_addr")
    return bool(peer) and _is_global(peer[0])


async def public_addresses(host: str, resolver: Resolver = resolve_host) -> Sequence[str]:
    addresses = await _look_up(host, resolver)
    if not all(map(_is_global, addresses)):
        raise PrivateAddress(host)
    return addresses


async def refuse_private(url: str | httpx2.URL, resolver: Resolver = resolve_host) -> None:
    """An early check, for a clear error. The binding check is made when connecting."""
    with suppress(httpcore2.ConnectError):
        await public_addresses(httpx2.URL(url).raw_host.decode(), resolver)


def guarded_client(
    *, public_only: bool, resolver: Resolver = resolve_host, **options: Any
) -> httpx2.AsyncClient:
    """With `public_only` it uses no proxy, since a proxy would resolve the name anew."""
    options.setdefault("verify", tls_context())
    if public_only:
        own = {name: options[name] for name in _TRANSPORT_OPTIONS if name in options}
        options["transport"] = httpx2.AsyncHTTPTransport(**own)
    client, network = httpx2.AsyncClient(**options), JoiningNetwork()
    # httpx2 has no option for this. Deleting it first fails loudly if it is ever renamed.
    pool = cast(httpx2.AsyncHTTPTransport, client._transport)._pool
    del pool._network_backend
    pool._network_backend = PublicNetwork(network, resolver) if public_only else network
    return client


class PublicNetwork(httpcore2.AsyncNetworkBackend):
    """Connects only to global addresses. It dials the one it checked, against DNS rebinding."""

    def __init__(self, network: httpcore2.AsyncNetworkBackend, resolver: Resolver) -> None:
        self._network = network
        self._resolver = resolver

    async def connect_tcp(
        self,
        host: str,
        port: int,
        timeout: float | None = None,
        local_address: str | None = None,
        socket_options: Iterable[Any] | None = None,
    ) -> httpcore2.AsyncNetworkStream:
        *others, last = await public_addresses(host, self._resolver)
        options = (port, timeout, local_address, socket_options)
        for address in others:
            with suppress(httpcore2.ConnectError, httpcore2.ConnectTimeout):
                return await self._network.connect_tcp(address, *options)
        return await self._network.connect_tcp(last, *options)


async def _look_up(host: str, resolver: Resolver) -> Sequence[str]:
    with suppress(ValueError):
        return [str(ip_address(host))]
    with suppress(OSError, UnicodeError):
        if addresses := await asyncio.wait_for(resolver(host), _LOOKUP_SECONDS):
            return addresses
    raise httpcore2.ConnectError(f"the name {host} does not resolve")


def _is_global(text: str) -> bool:
    address = ip_address(text)
    if isinstance(address, IPv6Address):
        if address.is_site_local:
            return False
        translated = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    return address.is_global and not (address.is_multicast or address.is_reserved)

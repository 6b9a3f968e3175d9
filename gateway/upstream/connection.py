"""One open connection to a server, and what it lists."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from typing import TypeVar

from gateway.errors import GatewayError
from gateway.protocol import Era, Json, RpcError
from gateway.secrets.masking import Masker
from gateway.settings import Settings
from gateway.tasks import Tasks
from gateway.upstream.back_off import BackOff
from gateway.upstream.failures import (
    BadAnswer,
    NotReached,
    ServerFailure,
    SessionLost,
    TimedOut,
    is_transient,
)
from gateway.upstream.listing import KINDS, Lister, Listing, ListSource
from gateway.upstream.process.supervisor import Processes
from gateway.upstream.rpc.channel import Channel, Peer
from gateway.upstream.rpc.sessions import SessionCheck
from gateway.upstream.rpc.versions import Caller, Handshake, Stateless
from gateway.upstream.target import Local, Target
from gateway.upstream.transports.base import Transport
from gateway.upstream.transports.http_client import ServerHttp
from gateway.upstream.transports.sse import SseTransport
from gateway.upstream.transports.stdio import StdioTransport
from gateway.upstream.transports.streamable_http import StreamableHttpTransport

_LIST_CHANGED = {
    f"notifications/{capability}/list_changed": [
        name for name, kind in KINDS.items() if kind.capability == capability
    ]
    for capability in ("tools", "prompts", "resources")
}
# The least time between two listings, in case a server keeps sending list_changed.
_RELIST_PAUSE_SECONDS = 0.2

T = TypeVar("T")


class _Leases:
    """Counts the calls that are using a connection."""

    def __init__(self) -> None:
        self.count = 0
        self.ended = asyncio.Event()
        self.ended_at = time.monotonic()

    def __enter__(self) -> None:
        self.count += 1
        self.ended.clear()

    def __exit__(self, *_: object) -> None:
        self.count -= 1
        if not self.count:
            self.ended_at = time.monotonic()
            self.ended.set()


class Connection:
    """A connection to one server in one protocol era. It keeps the server's listing current."""

    def __init__(
        self, target: Target, owner: Peer, processes: Processes, settings: Settings
    ) -> None:
        self.target = target
        self.listing = Listing()
        self.subscriptions: set[str] = set()
        self.on_listing: Callable[[], None] = lambda: None
        self.on_health: Callable[[ServerFailure | None], None] = lambda _: None
        self.has_served = False
        self.first_tools: list[Json] = []  # What the server listed when it was connected.
        self.start_seconds = 0.0
        self._owner = owner
        self._settings = settings
        self._timeout = target.timeout or settings.call_timeout
        self._processes = processes
        self._lister = Lister(target.name, settings, target.skipped_lists)
        self._stale: set[str] = set()
        self._relisting: asyncio.Task[None] | None = None
        self._relisted_at = 0.0
        self._retrying: asyncio.Task[None] | None = None
        self._back_off = BackOff()
        self._is_open = False
        self._session_check: SessionCheck | None = None
        self._was_reached = True
        self._leases = _Leases()
        self._tasks = Tasks()
        self._make_channel()

    @property
    def era(self) -> Era:
        return self._negotiated.era

    @property
    def idle_since(self) -> float | None:
        return None if self._leases.count else self._leases.ended_at

    @property
    def is_current(self) -> bool:
        """Whether `listing` is what the server would list now, as far as it has told us."""
        return not self._stale and self._relisting is None and not self.has_lapsed("tools")

    def has_lapsed(self, kind: str) -> bool:
        """Whether the list's time has run out, or the last attempt to fetch it again failed."""
        return self._lister.has_lapsed(kind) or (kind in self._stale and self._relisting is None)

    def stderr(self) -> list[str]:
        return self._transport.stderr()

    async def open(self, *eras: Era) -> None:
        """Connect, negotiate the first of these eras that the server supports, and list."""
        while not await self._try_to_open(eras):
            await self.close()
            self._make_channel()
        self._is_open, self.first_tools = True, self.listing.of("tools")
        # Only now, since a session that is refused from its start is not cured by another.
        if not isinstance(self.target.address, Local):
            self._session_check = SessionCheck(
                self.target.name, self.era, self._negotiated.request, self._channel.retire
            )

    async def watch_lists(self) -> None:
        """Subscribe to list changes. A handshake-era server sends them without being asked."""
        if isinstance(self._version, Stateless):
            await self._version.listen(self.subscriptions)

    async def catch_up(self, kind: str = "tools") -> None:
        """Wait until the lists that have changed, and this one if it has lapsed, are fetched."""
        if self.has_lapsed(kind):
            self._stale.add(kind)
        if self._stale:
            self._relist_soon()
        if self._relisting:
            await asyncio.shield(self._relisting)

    def mark_stale(self, kinds: Collection[str] = KINDS) -> None:
        self._stale.update(kinds)
        if self._is_open:  # Otherwise the first listing is still to come, or under way.
            self._relist_soon()

    def list_again(self, skipped: Mapping[str, str]) -> None:
        """Fetch all lists but these, also those that once made the server hang or end."""
        self._lister.skipped = dict(skipped)
        self.mark_stale()

    def lease(self) -> "_Leases":
        """A context manager that keeps the connection from being closed as idle or stale."""
        return self._leases

    async def call(self, method: str, params: Json, caller: Caller) -> Json:
        result = await self._request(method, params, self._timeout, caller)
        self.has_served = True
        return result

    async def set_subscribed(self, uri: str, subscribed: bool) -> None:
        before = uri in self.subscriptions
        (self.subscriptions.add if subscribed else self.subscriptions.discard)(uri)
        try:
            subscribing = self._negotiated.subscribe(uri, self.subscriptions, self._timeout)
            await self._in_session("resources/subscribe", subscribing)
        except BaseException:
            if subscribed and not before:
                self.subscriptions.discard(uri)
            raise

    async def tell_roots_changed(self) -> None:
        if self.era == "handshake" and not self.target.shared:
            await self._channel.notify("notifications/roots/list_changed")

    async def drain(self) -> None:
        """Wait until no call is using the connection."""
        if self._leases.count:
            await self._leases.ended.wait()

    async def close(self, reason: str = "was disconnected") -> None:
        self._channel.lost(ServerFailure(self.target.name, reason))
        await self._tasks.cancel()
        if self._version:
            await self._version.close()
        await self._channel.close()
        await self._transport.close()

    def notify(self, method: str, params: Json) -> None:
        if method in _LIST_CHANGED:
            self.mark_stale(_LIST_CHANGED[method])
        elif method == "notifications/subscriptions/acknowledged":
            if isinstance(self._version, Stateless):
                self._version.acknowledged.set()
        else:
            self._owner.notify(method, params)

    async def ask(self, method: str, params: Json) -> Json:
        return await self._owner.ask(method, params)

    @property
    def _negotiated(self) -> Handshake | Stateless:
        if self._version is None:
            raise ServerFailure(self.target.name, "is not connected")
        return self._version

    def _make_channel(self) -> None:
        target, masker = self.target, Masker(self.target.secrets)
        self._transport: Transport
        if isinstance(address := target.address, Local):
            self._transport = StdioTransport(
                target.name, address, masker, self._processes, self._settings
            )
        else:
            http = ServerHttp(target.name, address, masker, self._settings)
            if address.transport == "sse":
                self._transport = SseTransport(http)
            else:
                self._transport = StreamableHttpTransport(http, self.mark_stale)
        self._channel = Channel(target.name, self._transport, masker, self, shared=target.shared)
        self._version: Handshake | Stateless | None = None
        self.failure = self._channel.failure

    async def _try_to_open(self, eras: Collection[Era]) -> bool:
        """False if a list that we can do without made the server hang or end. It is now skipped."""
        started, limit = time.monotonic(), self._settings.start_timeout
        try:
            async with asyncio.timeout(limit):
                await self._transport.open(self._channel)
                self._version = await self._negotiate(eras)
                self.listing = Listing.before_lists(self._version.opening_result)
                required = [kind for kind in KINDS if self.listing.requires(kind)]
                await self._relist(required)
        except TimeoutError:
            problem = f"did not answer within {limit:g} s (CEDARGATE_START_TIMEOUT)"
            raise TimedOut(self.target.name, problem, self.stderr()) from None
        for kind in [kind for kind in KINDS if kind not in required]:
            was_skipped, hangs = kind in self._lister.skipped, self._lister.hangs
            await self._relist([kind])
            is_spoiled = self.failure.done() or self._lister.hangs > hangs
            if is_spoiled and kind in self._lister.skipped and not was_skipped:
                return False
        self.start_seconds = time.monotonic() - started
        return True

    async def _negotiate(self, eras: Collection[Era]) -> Handshake | Stateless:
        name, shared = self.target.name, self.target.shared
        http = not isinstance(self.target.address, Local)
        refusals: list[BadAnswer] = []
        for era in eras:
            version: Handshake | Stateless
            if era == "handshake":
                version = Handshake(name, self._channel, self._transport, shared=shared)
            else:
                version = Stateless(name, self._channel, self.mark_stale, shared=shared, http=http)
            try:
                await version.open()
            except RpcError as error:
                refusals.append(BadAnswer(name, f"refused to connect: {error.message[:300]}"))
            except BadAnswer as error:
                refusals.append(error)
            else:
                return version
        refusals[0].details["stderr"] = self.stderr()
        raise refusals[0]

    async def _request(
        self, method: str, params: Json, timeout: float, caller: Caller | None = None
    ) -> Json:
        try:
            request = self._negotiated.request(method, params, timeout, caller)
            result = await self._in_session(method, request)
        except NotReached as failure:  # The connection is kept: its session may outlast an outage.
            self._was_reached = False
            self.on_health(failure)
            raise
        if not self._was_reached:
            self._was_reached = True
            self.on_health(None)
        return result

    async def _in_session(self, method: str, request: Awaitable[T]) -> T:
        """If the request shows that the session is lost, the connection takes no further ones."""
        try:
            return await request
        except SessionLost as lost:
            self._channel.retire(lost)
            raise
        except (RpcError, GatewayError) as error:
            if self._session_check:
                await self._session_check.raise_if_not_run(method, error)
            raise

    def _relist_soon(self) -> None:
        if self._relisting is None and not self.failure.done():
            self._relisting = self._tasks.start(
                self._channel.account_of().run(self._relist_after_pause)
            )

    async def _relist_after_pause(self) -> None:
        kinds: list[str] = []
        try:
            await asyncio.sleep(self._relisted_at + _RELIST_PAUSE_SECONDS - time.monotonic())
            await self._relist(kinds := [kind for kind in KINDS if kind in self._stale])
            self._relisted_at = time.monotonic()
            self._back_off.reset()
        except ServerFailure as failure:
            if is_transient(failure):
                self._stale.update(kinds)  # No call may be authorized on a list known to be stale.
                self._retrying = self._retrying or self._tasks.start(self._retry_relist())
            else:
                self._channel.retire(failure)
            raise
        finally:
            self._relisting = None
        if not self.failure.done():
            self.on_listing()
        if self._stale:
            self._relist_soon()

    async def _retry_relist(self) -> None:
        await self._back_off.wait()
        self._retrying = None
        if self._stale:
            self._relist_soon()

    async def _relist(self, kinds: Collection[str]) -> None:
        listing, source = self.listing, ListSource(self.era, self._request, self.failure.done)
        for kind in kinds:
            self._stale.discard(kind)
            listing = await self._lister.with_list(listing, kind, source)
        if listing != self.listing:
            self.listing = listing


async def restore_subscriptions(connection: Connection, uris: Collection[str]) -> None:
    for uri in uris:
        with suppress(RpcError):
            await connection.set_subscribed(uri, True)

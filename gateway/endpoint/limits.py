"""Each sandbox's limits on requests, time, bytes and streams. None can use up another's."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from gateway.endpoint.response import Response
from gateway.errors import Unavailable
from gateway.fairness import GATEWAY, Account
from gateway.sandboxes.sandbox import Sandbox
from gateway.settings import Settings
from gateway.tasks import Interruptible

# Room for the answers and cancellations that let calls at the limit finish.
_SPARE_REQUESTS = 64
_SPARE_BYTES = 16 << 10
STOPPING = "the gateway is stopping"


@dataclass(eq=False, slots=True)
class Exchange:
    """One authenticated HTTP request."""

    sandbox: Sandbox
    address: str
    headers: dict[str, str]
    raw_headers: list[tuple[bytes, bytes]]
    reply: Response
    limiter: "SandboxLimiter"
    access: Interruptible = field(default_factory=Interruptible)  # Ends with its token.
    long_lived: Interruptible | None = None  # Set if its response is a long-lived stream.
    silent_since: float | None = None  # Set while it waits for more of the body.
    size: int = 0  # Of its body, once that is large enough to count.
    token_expires: float = math.inf  # For a JWT or an access token, in Unix time.
    sign_in: str | None = None  # That its access token belongs to.
    held: tuple[Interruptible, ...] = ()  # Its calls that have waited for an operator.

    def hold(self, call: Interruptible) -> None:
        """The call is cancelled if its client hangs up, or has done so already."""
        if call not in self.held:
            self.held += (call,)
        if not self.reply.is_open:
            call.interrupt()
        elif self.reply.expects_stream:
            self.reply.begin_stream()


class SandboxLimiter:
    """Counts what one sandbox has in flight, and raises LimitExceeded past a limit."""

    last_caller: tuple[str, Sandbox]  # The address and the sandbox of its latest request.

    def __init__(self, settings: Settings, account: Account = GATEWAY) -> None:
        self.account = account
        self.exchanges: set[Exchange] = set()
        self.writers: set[Response] = set()
        self.is_stopping = False
        self.checked: Sandbox | None = None  # As it was when its exchanges' tokens were checked.
        self._settings = settings
        self._allowance = float(settings.max_requests_per_second)
        self._counted_at = time.monotonic()
        self._streams = 0

    def add(self, exchange: Exchange) -> None:
        self.exchanges.add(exchange)
        self.last_caller = exchange.address, exchange.sandbox
        exchange.reply.writers = self.writers

    def count_request(self) -> None:
        settings, now = self._settings, time.monotonic()
        rate = settings.max_requests_per_second
        self._allowance = min(rate, self._allowance + (now - self._counted_at) * rate)
        self._counted_at = now
        if self._allowance < 1:
            raise settings.exceeded("max_requests_per_second", "too many requests a second")
        self._allowance -= 1
        excess = (
            len(self.exchanges) - self._streams - settings.max_calls_in_flight - _SPARE_REQUESTS
        )
        if excess > 0 and excess > sum(bool(one.held) for one in self.exchanges):
            raise settings.exceeded("max_calls_in_flight", "too many calls are in flight")

    async def admit(self) -> None:
        """Wait for the sandbox's turn on the event loop, but not until its client gives up."""
        try:
            await self.account.turn(self._settings.hold_timeout)
        except TimeoutError:
            problem = (
                "this sandbox is over its share of time, and a request waited too many seconds"
            )
            raise self._settings.exceeded("hold_timeout", problem) from None

    def count_bytes(self, exchange: Exchange, size: int) -> None:
        """Decoded, a body can take thirty times its size, for as long as its call lasts."""
        if size > max(exchange.size, _SPARE_BYTES):
            others = sum(one.size for one in self.exchanges if one is not exchange)
            if others and others + size > self._settings.max_bytes_in_flight:
                raise self._settings.exceeded("max_bytes_in_flight", "too many bytes are in flight")
            exchange.size = size

    def stop(self) -> None:
        """End its long-lived streams, and open no more."""
        self.is_stopping = True
        for exchange in self.exchanges:
            if exchange.long_lived:
                exchange.long_lived.interrupt()

    def end_revoked(self, sandbox: Sandbox | None) -> None:
        """`sandbox` is as it is stored now."""
        is_lasting = sandbox and sandbox.origin == "operator" and sandbox.valid_until is None
        if is_lasting and sandbox is self.checked:
            return
        self.checked, now = sandbox, time.time()
        for exchange in self.exchanges:
            if not (sandbox and sandbox.accepts(exchange.sandbox.token_hash, exchange.sign_in)):
                exchange.silent_since = None
                exchange.access.interrupt()
            elif exchange.long_lived and exchange.token_expires <= now:
                # Its client opens it again with a new token. A call is left to finish.
                exchange.long_lived.interrupt()

    def end_silent(self, since: float) -> None:
        """End the requests whose body has not moved since then."""
        for exchange in self.exchanges:
            if exchange.silent_since and exchange.silent_since < since:
                exchange.access.interrupt()

    def has_too_much_unread(self) -> bool:
        unread = sum(
            reply.held_bytes for reply in self.writers if reply.held_bytes and reply.is_stalled
        )
        return unread > self._settings.max_unread_bytes

    def require_reading(self) -> None:
        """Raises while the sandbox leaves too much of what it was sent unread."""
        if self.writers and self.has_too_much_unread():
            raise self._settings.exceeded(
                "max_unread_bytes", "too many bytes of replies are unread"
            )

    @contextmanager
    def stream(self, exchange: Exchange) -> Iterator[None]:
        """A long-lived stream. The block ends when its client hangs up, or the gateway stops."""
        if self.is_stopping:
            raise Unavailable(STOPPING)
        if self._streams >= self._settings.max_open_streams:
            raise self._settings.exceeded("max_open_streams", "too many streams are open")
        self._streams += 1
        try:
            with Interruptible() as exchange.long_lived:
                exchange.reply.on_disconnect = exchange.long_lived.interrupt
                yield
        finally:
            self._streams -= 1

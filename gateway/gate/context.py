"""Per-request context, and the stream to the client."""

import asyncio
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Protocol

from gateway import protocol
from gateway.protocol import Era, Json, RequestId, as_object
from gateway.sandboxes.sandbox import Sandbox

if TYPE_CHECKING:
    from gateway.telemetry.spans import Span

_TRACEPARENT = re.compile(r"00-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_MAX_TRACESTATE = 512


class ClientStream(Protocol):
    """A stream to a client: the response to one request, or a long-lived one."""

    def notify(self, method: str, params: Json) -> None: ...

    async def ask(self, method: str, params: Json) -> Json:
        """Send a request and await its answer. Only handshake versions can. Raises RpcError."""


@dataclass(slots=True)
class RequestContext:
    """The sandbox that makes a request, and what its client has declared."""

    sandbox: Sandbox
    era: Era
    capabilities: Json
    stream: ClientStream
    log_level: str | None = None
    progress_token: RequestId | None = None
    trace: Json = field(default_factory=dict)
    span: "Span | None" = None  # The request's span. A nested call has none.
    parent_event_id: str | None = None
    depth: int = 0  # How many calls this one is nested in.
    in_script: bool = False
    # Given a tool's schema and arguments, raises if the request's headers say something else.
    check_headers: Callable[[Any, Json], None] | None = None
    hold: Callable[[], None] | None = None  # Tells the endpoint that it waits for an operator.

    def read_meta(self, params: Json, headers: Mapping[str, str]) -> None:
        """Read the progress token and the trace context from a request."""
        meta = as_object(params.get("_meta"))
        if isinstance(token := meta.get("progressToken"), int | str):
            self.progress_token = token
        given = meta if "traceparent" in meta else headers
        if isinstance(parent := given.get("traceparent"), str) and _TRACEPARENT.fullmatch(parent):
            self.trace = {"traceparent": parent}
            if isinstance(state := given.get("tracestate"), str) and len(state) <= _MAX_TRACESTATE:
                self.trace["tracestate"] = state

    def with_sandbox(self, sandbox: Sandbox) -> "RequestContext":
        """The same request, with the sandbox as it is stored now."""
        return self if sandbox is self.sandbox else replace(self, sandbox=sandbox)

    def within(self, event_id: str) -> "RequestContext":
        """The context for what happens inside the call that this decision allowed."""
        return RequestContext(
            self.sandbox,
            self.era,
            self.capabilities,
            self.stream,
            self.log_level,
            self.progress_token,
            self.trace,
            parent_event_id=event_id,
            depth=self.depth + 1,
            in_script=self.in_script,
            hold=self.hold,
        )

    async def ask(self, method: str, params: Json, timeout: float) -> Json:
        """Raises RpcError, or TimeoutError once the request is withdrawn from the client."""
        async with asyncio.timeout(timeout):
            return await self.stream.ask(method, params)

    def record_fields(self) -> Json:
        """The fields that name the caller in an audit record."""
        fields = dict(self.sandbox.who)
        if self.trace:
            fields["trace_id"] = self.trace["traceparent"][3:35]
        if self.parent_event_id:
            fields["parent_event_id"] = self.parent_event_id
        return fields

    def wants_log(self, message: Json) -> bool:
        if self.log_level is None:
            return self.era == "handshake"
        level, levels = message.get("level"), protocol.LOG_LEVELS
        return level in levels[levels.index(self.log_level) :]

    def can_answer(self, method: str, params: Json) -> bool:
        declared = self.capabilities.get(method.partition("/")[0])
        if not isinstance(declared, dict):
            return False
        if method != "elicitation/create":
            return True
        if params.get("mode") == "url":
            return "url" in declared
        return "form" in declared or "url" not in declared  # An empty declaration means forms.

"""The steps of a request that are timed, and traced when that is on."""

import asyncio
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from gateway.protocol import Json, RpcError
from gateway.telemetry.metrics import OTHER, Histogram, Labels, Metrics

if TYPE_CHECKING:
    from gateway.telemetry.spans import Span, Tracer


class Step:
    """A `with` block that times one step, and ends its span if it has one."""

    __slots__ = ("_histogram", "_labels", "_started", "error_type", "seconds", "span")

    def __init__(self, histogram: Histogram | None, labels: Labels, span: "Span | None") -> None:
        self.span = span
        self.error_type: str | None = None
        self._histogram = histogram
        self._labels = labels
        self._started = time.perf_counter()

    def __enter__(self) -> "Step":
        return self

    def set_outcome(self, outcome: Json | RpcError) -> None:
        """Note the step's result, so that an error result counts as an error."""
        if isinstance(outcome, RpcError):
            self.error_type = _type_of(outcome)
        elif outcome.get("isError") is True:
            self.error_type = "tool_error"

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self.seconds = time.perf_counter() - self._started
        if error:
            self.error_type = _type_of(error)
        if self._histogram:
            self._histogram.observe((*self._labels, self.error_type), self.seconds)
        if self.span:
            self.span.end(self.error_type)


class Telemetry:
    """The gateway's metrics and optional tracer, with a method for each kind of step."""

    def __init__(self) -> None:
        self.metrics = Metrics()
        self.tracer: Tracer | None = None

    def request(self, method: str, parent: Mapping[str, str]) -> Step:
        span = self.tracer.start(method, "SERVER", parent) if self.tracer else None
        return Step(self.metrics.requests, (method,), span)

    def decision(self, parent: Mapping[str, str]) -> Step:
        span = self.tracer.start("decide", "INTERNAL", parent) if self.tracer else None
        return Step(None, (), span)

    def server_call(self, method: str, server: str, parent: Mapping[str, str]) -> Step:
        span = self.tracer.start(method, "CLIENT", parent) if self.tracer else None
        return Step(self.metrics.server_calls, (method, server), span)


def _type_of(error: BaseException) -> str:
    if isinstance(error, RpcError):  # A longer number could be an argument's value.
        return str(error.code) if abs(error.code) < 100_000 else OTHER
    return "cancelled" if isinstance(error, asyncio.CancelledError) else type(error).__name__

"""Wraps OpenTelemetry's spans. Parents are passed explicitly, as W3C trace context in a dict."""

import logging
from collections.abc import Mapping
from typing import Literal

from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

Kind = Literal["SERVER", "INTERNAL", "CLIENT"]

_PROPAGATOR = TraceContextTextMapPropagator()
# This logger would quote each malformed `tracestate` that an agent sends.
logging.getLogger("opentelemetry.trace.span").setLevel(logging.ERROR)


class Span:
    """A span in progress. `carrier` is the trace context to give its children."""

    def __init__(self, span: trace.Span) -> None:
        self._span = span
        self.carrier: dict[str, str] = {}
        _PROPAGATOR.inject(self.carrier, trace.set_span_in_context(span, Context()))

    def set_attributes(self, attributes: Mapping[str, str | None], name: str | None = None) -> None:
        """Set the attributes that have a value, and optionally rename the span."""
        self._span.set_attributes({key: value for key, value in attributes.items() if value})
        if name:
            self._span.update_name(name)

    def end(self, error_type: str | None) -> None:
        """End the span. Only an error's type is recorded, since its text may quote an argument."""
        if error_type:
            code = error_type if error_type.lstrip("-").isdecimal() else None
            self.set_attributes({"error.type": error_type, "rpc.response.status_code": code})
            self._span.set_status(trace.StatusCode.ERROR)
        self._span.end()


class Tracer:
    """Starts spans under an explicit parent."""

    def __init__(self, tracer: trace.Tracer) -> None:
        self._tracer = tracer

    def start(self, name: str, kind: Kind, parent: Mapping[str, str]) -> Span:
        context = _PROPAGATOR.extract(parent, Context())
        return Span(self._tracer.start_span(name, context, trace.SpanKind[kind]))

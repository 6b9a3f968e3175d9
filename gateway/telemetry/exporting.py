"""Starts the exporters that the standard OTEL_* variables ask for. Without those, there is none."""

import asyncio
import importlib
import logging
import os
import re
import socket
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

from gateway import __version__
from gateway.errors import InvalidInput
from gateway.telemetry.steps import Telemetry

if TYPE_CHECKING:
    from opentelemetry.sdk.resources import Resource

_HEADER = re.compile(r"\s*([\w.-]+\s*=.*)?")
_PACKAGES = {"http/protobuf": "http", "grpc": "grpc"}
_EXPORTERS = {
    "TRACES": ("trace_exporter", "OTLPSpanExporter"),
    "METRICS": ("metric_exporter", "OTLPMetricExporter"),
}


@asynccontextmanager
async def exporting(telemetry: Telemetry) -> AsyncIterator[None]:
    """Export traces and metrics for the length of the block.

    The providers are not made global, since libraries' own spans would hold URLs and error text.
    """
    stops = []
    try:
        try:
            if spans := _exporter("TRACES"):
                stops.append(_start_traces(telemetry, spans))
            if metrics := _exporter("METRICS"):
                stops.append(_start_metrics(telemetry, metrics))
        except ValueError as error:
            raise InvalidInput(f"an OTEL_* variable is not valid: {error}") from None
        yield
    finally:
        await asyncio.gather(*map(asyncio.to_thread, stops))


def _exporter(signal: str) -> Any:
    if _variable("OTEL_SDK_DISABLED") == "true":
        return None
    endpoint = _variable(f"OTEL_EXPORTER_OTLP_{signal}_ENDPOINT", "OTEL_EXPORTER_OTLP_ENDPOINT")
    chosen = _variable(f"OTEL_{signal}_EXPORTER") or ("otlp" if endpoint else "none")
    if chosen == "none" or (signal, chosen) == ("METRICS", "prometheus"):  # /metrics is always on.
        return None
    if chosen != "otlp":
        raise InvalidInput(f"OTEL_{signal}_EXPORTER must be otlp or none")
    variables = f"OTEL_EXPORTER_OTLP_{signal}_PROTOCOL", "OTEL_EXPORTER_OTLP_PROTOCOL"
    if (package := _PACKAGES.get(_variable(*variables) or "http/protobuf")) is None:
        raise InvalidInput(f"{' or '.join(variables)} must be {' or '.join(_PACKAGES)}")
    if package == "http" and endpoint and not endpoint.startswith(("http://", "https://")):
        raise InvalidInput(
            "the endpoint in OTEL_EXPORTER_OTLP_* must begin with http:// or https://"
        )
    for variable in (f"OTEL_EXPORTER_OTLP_{signal}_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"):
        if not all(map(_HEADER.fullmatch, _variable(variable).split(","))):
            raise InvalidInput(f"{variable} must be like NAME=VALUE,NAME=VALUE")
    # This logger would quote a malformed header, which may hold a secret.
    logging.getLogger("opentelemetry.util.re").disabled = True
    module, name = _EXPORTERS[signal]
    try:
        found = importlib.import_module(f"opentelemetry.exporter.otlp.proto.{package}.{module}")
    except ImportError:
        advice = 'run `pip install ".[telemetry]"` in Cedargate\'s folder'
        raise InvalidInput(f"the OTEL_* variables ask for OTLP; {advice}") from None
    return getattr(found, name)()


def _variable(*names: str) -> str:
    """The value of the first of these variables that is set, in lower case."""
    return next(filter(None, (os.environ.get(name, "").strip().lower() for name in names)), "")


def _start_traces(telemetry: Telemetry, exporter: Any) -> Callable[[], object]:
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    from gateway.telemetry.spans import Tracer

    provider = TracerProvider(resource=_resource(), shutdown_on_exit=False)
    provider.add_span_processor(BatchSpanProcessor(exporter))
    telemetry.tracer = Tracer(provider.get_tracer("cedargate", __version__))
    return provider.shutdown


def _start_metrics(telemetry: Telemetry, exporter: Any) -> Callable[[], object]:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader

    from gateway.telemetry.otlp_metrics import Producer

    reader = PeriodicExportingMetricReader(exporter, metric_producers=[Producer(telemetry.metrics)])
    return MeterProvider([reader], _resource(), shutdown_on_exit=False).shutdown


def _resource() -> "Resource":
    from opentelemetry.sdk.resources import OTELResourceDetector, Resource

    own = {
        "service.name": "cedargate",
        "service.version": __version__,
        "service.instance.id": f"{socket.gethostname()}:{os.getpid()}",
    }
    return Resource.create(own).merge(OTELResourceDetector().detect())

"""Passes the metrics to OpenTelemetry's reader, which runs in its own thread."""

import asyncio
import time
from collections.abc import Iterator

from opentelemetry.sdk.metrics import export
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from gateway import __version__
from gateway.telemetry.metrics import BOUNDS, Counter, Gauge, Histogram, Metrics

_CUMULATIVE = export.AggregationTemporality.CUMULATIVE


class Producer(export.MetricProducer):
    """Reads the metrics on the event loop, and converts them to OpenTelemetry's data points."""

    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics
        self._loop = asyncio.get_running_loop()

    def produce(self, timeout_millis: float = 10_000) -> list[export.ScopeMetrics]:
        async def read() -> list[export.Metric]:
            return list(_exported(self._metrics))

        found = asyncio.run_coroutine_threadsafe(read(), self._loop).result(timeout_millis / 1000)
        return [export.ScopeMetrics(InstrumentationScope("cedargate", __version__), found, "")]


def _exported(metrics: Metrics) -> Iterator[export.Metric]:
    period = metrics.started_ns, time.time_ns()
    for metric in metrics.all:
        data: export.Histogram | export.Sum | export.Gauge
        if isinstance(metric, Histogram):
            histogram_points = [
                export.HistogramDataPoint(
                    metric.named(labels),
                    *period,
                    count=sum(distribution.counts),
                    sum=distribution.total,
                    bucket_counts=tuple(distribution.counts),
                    explicit_bounds=BOUNDS,
                    min=None,
                    max=None,
                )
                for labels, distribution in metric.series.items()
            ]
            data = export.Histogram(histogram_points, _CUMULATIVE)
        elif isinstance(metric, Counter | Gauge):
            values = metric.series if isinstance(metric, Counter) else metric.read()
            points = [
                export.NumberDataPoint(metric.named(labels), *period, value)
                for labels, value in values.items()
            ]
            is_sum = isinstance(metric, Counter)
            data = export.Sum(points, _CUMULATIVE, True) if is_sum else export.Gauge(points)
        if data.data_points:
            yield export.Metric(metric.name, metric.description, metric.unit, data)

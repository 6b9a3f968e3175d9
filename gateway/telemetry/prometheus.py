"""The metrics in Prometheus's text format, under the names that OpenTelemetry gives them there."""

from collections.abc import Iterator
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from gateway.telemetry.metrics import BOUNDS, Counter, Gauge, Histogram, Labels, Metrics

_LIMITS = [*(str(float(bound)) for bound in BOUNDS), "+Inf"]


def exposition(metrics: Metrics) -> bytes:
    return generate_latest(_Families(metrics))


class _Families(Collector):
    def __init__(self, metrics: Metrics) -> None:
        self._metrics = metrics

    def collect(self) -> Iterator[Metric]:
        for metric in self._metrics.all:
            name, *names = (one.replace(".", "_") for one in (metric.name, *metric.attributes))
            if isinstance(metric, Histogram):
                histogram = HistogramMetricFamily(
                    f"{name}_seconds", metric.description, labels=names
                )
                for labels, distribution in metric.series.items():
                    buckets = list(zip(_LIMITS, accumulate(distribution.counts), strict=True))
                    histogram.add_metric(_texts(labels), buckets, distribution.total)
                yield histogram
            elif isinstance(metric, Counter | Gauge):
                kind = CounterMetricFamily if isinstance(metric, Counter) else GaugeMetricFamily
                values = metric.series if isinstance(metric, Counter) else metric.read()
                family = kind(name, metric.description, labels=names)
                for labels, value in values.items():
                    family.add_metric(_texts(labels), value)
                yield family


def _texts(labels: Labels) -> list[str]:
    return [label or "" for label in labels]  # To Prometheus, an empty label is an absent one.

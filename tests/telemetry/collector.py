"""An OTLP receiver on loopback, which keeps what it is sent."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest


class Collector:
    def __init__(self):
        self.received = received = []  # Pairs of a path and a body.

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                received.append((self.path, self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def spans(self):
        return [
            SimpleNamespace(
                service=attributes_of(source.resource)["service.name"],
                name=span.name,
                trace_id=span.trace_id.hex(),
                id=span.span_id.hex(),
                parent=span.parent_span_id.hex(),
                attributes=attributes_of(span),
            )
            for body in self._bodies("trace")
            for source in ExportTraceServiceRequest.FromString(body).resource_spans
            for scope in source.scope_spans
            for span in scope.spans
        ]

    def metrics(self):
        """The latest of each."""
        return {
            metric.name: metric
            for body in self._bodies("metrics")
            for source in ExportMetricsServiceRequest.FromString(body).resource_metrics
            for scope in source.scope_metrics
            for metric in scope.metrics
        }

    def _bodies(self, signal):
        return [body for path, body in self.received if signal in path]


def attributes_of(holder):
    return {pair.key: pair.value.string_value for pair in holder.attributes}

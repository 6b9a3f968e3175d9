"""The official client or server, with its own spans exported: `traced.py client|server ...`."""

import sys
from types import SimpleNamespace

import anyio
from opentelemetry import trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

from tests.harness.official import MODES, official_client


async def call(url, token, text):
    for mode in MODES:
        async with official_client(SimpleNamespace(url=url, token=token), mode) as client:
            assert (await client.call_tool("shout", {"text": text})).content[0].text == text.upper()


def serve():
    from mcp.server.mcpserver import MCPServer

    def shout(text: str) -> str:
        return text.upper()

    server = MCPServer("traced", log_level="ERROR")
    server.add_tool(shout)
    server.run()


if __name__ == "__main__":
    role, collector, *more = sys.argv[1:]
    provider = TracerProvider(resource=Resource({"service.name": role}))
    provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter(f"{collector}/v1/traces")))
    trace.set_tracer_provider(provider)
    anyio.run(call, *more) if role == "client" else serve()

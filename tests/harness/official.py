"""The official Python client, on a sandbox."""

from contextlib import asynccontextmanager

import httpx2

MODES = ("legacy", "2026-07-28")


@asynccontextmanager
async def official_client(sandbox, mode="legacy", **options):
    # The SDK takes a second to import, which the tests that do not use it are spared.
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    headers = {"Authorization": f"Bearer {sandbox.token}"}
    async with httpx2.AsyncClient(headers=headers, timeout=60, trust_env=False) as http:
        transport = streamable_http_client(sandbox.url, http_client=http)
        async with Client(transport, mode=mode, **options) as client:
            yield client

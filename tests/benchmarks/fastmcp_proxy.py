"""FastMCP's proxy at its best: `python fastmcp_proxy.py PORT URL` or `PORT COMMAND ARG...`."""

import sys

import uvloop
from fastmcp import Client
from fastmcp.client.transports import StdioTransport, StreamableHttpTransport
from fastmcp.server import create_proxy


async def main(port, target, *args):
    is_url = target.startswith("http")
    transport = StreamableHttpTransport(target) if is_url else StdioTransport(target, list(args))
    async with Client(transport, mode="legacy") as client:
        await create_proxy(client).run_http_async(
            show_banner=False,
            host="127.0.0.1",
            port=int(port),
            log_level="warning",
            json_response=True,
            uvicorn_config={"access_log": False},
        )


if __name__ == "__main__":
    uvloop.run(main(*sys.argv[1:]))

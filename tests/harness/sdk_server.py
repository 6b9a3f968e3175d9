"""A server built with the official SDK, on stdio.

With the argument `http`, it prints a loopback address, and serves /mcp and the older /sse there.
"""

import socket
import sys

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("sdk", instructions="Adds numbers.", log_level="ERROR")


@server.tool()
async def add(a: int, b: int, ctx: Context) -> int:
    await ctx.report_progress(1, 2)
    return a + b


@server.tool()
async def grow(name: str, ctx: Context) -> str:
    server.add_tool(lambda: "new", name=name)
    await ctx.notify_tools_changed()
    return name


if __name__ == "__main__":
    if sys.argv[1:] == ["http"]:
        app = server.streamable_http_app()
        app.routes.extend(server.sse_app().routes)
        listener = socket.create_server(("127.0.0.1", 0))
        print(f"http://127.0.0.1:{listener.getsockname()[1]}", flush=True)
        uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
    else:
        server.run()

"""Real parts for tests: a gateway process, clients of /mcp, and a scripted MCP server."""

"""MCP's transports: stdio, Streamable HTTP, and HTTP+SSE."""

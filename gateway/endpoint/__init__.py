"""/mcp: HTTP, protocol versions and client sessions."""

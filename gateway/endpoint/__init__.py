"""The /mcp endpoint: HTTP, authentication, limits, protocol versions and sessions."""

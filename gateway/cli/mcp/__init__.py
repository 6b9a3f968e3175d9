"""`cedargate mcp`: registered servers."""

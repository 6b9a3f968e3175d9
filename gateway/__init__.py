"""Cedargate: a policy-centric MCP gateway."""

__version__ = "0.1.0"

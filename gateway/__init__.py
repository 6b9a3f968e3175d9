"""Cedargate: a policy-centric MCP gateway. docs/python-api.md lists what programs may use."""

from gateway import aliases

__version__ = "0.1.0"

aliases.install()

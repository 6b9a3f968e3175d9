"""Registered servers: their definitions, pinned tools, secrets and authorization."""

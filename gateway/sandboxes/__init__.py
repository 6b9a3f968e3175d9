"""Sandboxes: their identities, attached servers and exposed names."""

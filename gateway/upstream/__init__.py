"""Connections to servers, and the supervision of local ones."""

"""Confines local servers: bubblewrap isolates the process, and a proxy is its only network."""

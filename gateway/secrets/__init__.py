"""Secrets: sealed under a master key that is not in the database, and never shown."""

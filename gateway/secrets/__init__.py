"""Secrets: sealed under a master key that is not in the database, and masked wherever they show."""

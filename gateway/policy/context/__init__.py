"""Builds Cedar's `context` from a call's arguments."""

"""Runs work that could crash, hang or hold the interpreter's lock in child processes."""

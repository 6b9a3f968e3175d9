"""Runs the JavaScript of `code-mode` in worker processes."""

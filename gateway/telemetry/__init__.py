"""Traces, metrics and logs. None of them holds an argument, a result or an error's text."""

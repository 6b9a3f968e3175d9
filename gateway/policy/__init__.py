"""The Cedar engine: compile, decide, list. It does no I/O."""

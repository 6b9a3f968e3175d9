"""The one path from a sandbox to a server: resolve, decide, record, forward."""

"""The one path from a sandbox to a server. Start reading at pipeline.py."""

"""Reads the audit log for people and their tools: searches, exports, reports, a file feed."""

"""Drafts a policy from the calls in the audit log."""

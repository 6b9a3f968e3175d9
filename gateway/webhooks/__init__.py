"""Tells people of what needs them: events from the audit log, sent to their webhooks."""

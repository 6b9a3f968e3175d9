"""Rebuilds a past moment from the audit log, for `policy explain --at` and `matrix --at`."""

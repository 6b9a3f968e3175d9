"""Keeps the figures of trackers in the database. What they mean is in policy/trackers."""

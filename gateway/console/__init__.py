"""The web console: pages over the same services and permissions as the admin API."""

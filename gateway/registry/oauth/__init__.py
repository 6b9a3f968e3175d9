"""The gateway as an OAuth client of remote servers."""

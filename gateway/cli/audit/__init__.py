"""`cedargate audit`: search, export and verify the log."""

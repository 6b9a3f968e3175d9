"""The processes of local servers."""

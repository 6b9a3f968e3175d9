"""The REST API, and operators' identity and permissions."""

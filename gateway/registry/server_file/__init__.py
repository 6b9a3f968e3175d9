"""The registry as a YAML file, for `mcp export` and `mcp apply`."""

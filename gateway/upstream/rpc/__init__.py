"""JSON-RPC with a server, in each protocol version."""

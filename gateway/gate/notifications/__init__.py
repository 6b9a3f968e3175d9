"""What flows from a server to a client: notifications, and the server's own requests."""

"""The people who run the gateway: their tokens, single sign-on, roles and permissions."""

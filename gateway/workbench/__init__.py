"""Shows what a policy does, and what another would change. It starts and records nothing."""

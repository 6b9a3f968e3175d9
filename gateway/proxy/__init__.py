"""Runs beside an agent and adds its sandbox's token, so that the agent never holds it."""

"""Calls that a person must approve: how they are asked, and the operators' queue."""

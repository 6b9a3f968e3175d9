"""Proved identity: the JWTs that jobs bring, and the tokens of people who sign in."""

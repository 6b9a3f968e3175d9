"""Lets a client and a server that speak different protocol versions work together."""

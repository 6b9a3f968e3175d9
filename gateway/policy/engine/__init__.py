"""Selects the rules that can apply to a request, and has Cedar evaluate them."""

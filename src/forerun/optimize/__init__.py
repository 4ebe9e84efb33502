"""Rewrites, the search among them, sharing, and the cut into fragments."""

"""Rewrites of linear algebra, and the nodes that it becomes."""

"""What outlives a run: the warehouse, the history and the caches."""

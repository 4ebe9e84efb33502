"""Spark: local, standalone or through Spark Connect."""

"""Statistics, cardinalities and costs."""

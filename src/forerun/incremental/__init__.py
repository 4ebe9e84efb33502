"""Computing only what changed: delta rules, and the choice of what to keep between runs."""

"""Other engines in a run: their sources, the fragments placed on them, and their targets."""

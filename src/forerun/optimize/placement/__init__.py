"""An engine for each node, and the moves between them."""

"""A project as a JSON metadata tree: vertices that describe data or a processor, and the edges between them."""

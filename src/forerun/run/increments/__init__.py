"""Finding what changed in each source, and the targets that bring states and outputs up to date."""

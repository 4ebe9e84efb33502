"""Finding work that trees have in common, and computing it once where that pays."""

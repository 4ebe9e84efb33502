"""Linear algebra on NumPy, in blocks of rows."""

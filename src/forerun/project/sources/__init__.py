"""File sources: which files they hold, and their rows under one schema."""

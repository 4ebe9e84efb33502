"""A project folder: its settings, steps, macros and sources."""

"""The view that edits a project."""

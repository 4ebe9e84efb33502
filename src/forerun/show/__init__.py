"""Reports as text and pictures for people."""

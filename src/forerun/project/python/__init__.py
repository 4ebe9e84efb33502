"""A project's Python code: what it defines, what that reaches, and what it is seen to read."""

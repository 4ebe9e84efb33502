"""The plan: nodes, expressions and their derived properties. No I/O."""

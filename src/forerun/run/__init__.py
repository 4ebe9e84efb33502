"""The stages in order: what is stale, plan, execute, commit."""

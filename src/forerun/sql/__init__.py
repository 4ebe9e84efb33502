"""DuckDB's parsed and bound forms to a plan, and a plan back to SQL."""

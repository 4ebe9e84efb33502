"""What the dialects of PostgreSQL and Spark share: SQL with DuckDB's meaning, written from a typed allowlist."""

"""Running the user's functions and operators on DuckDB's rows."""

"""forerun against bare DuckDB and dbt. `python -m benchmarks --help` lists the benchmarks."""

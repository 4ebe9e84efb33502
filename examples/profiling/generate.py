"""Writes made-up call records for four weeks, from people with four kinds of habits."""

import argparse
from pathlib import Path

import duckdb

ANTENNAS = 1200
REGIONS = 12
CALLS_PER_USER = 100
CALLS_PER_FILE = 5_000_000
HABITS = ("static resident", "dynamic resident", "commuter", "occasional")
"""A user's number, modulo four, is their habit in the region that the number names."""


def _calls(rows: str, users: int) -> str:
    return f"""
        WITH drawn AS (
            SELECT i AS id, (hash(i * 4) % {users})::INTEGER AS user_id,
                TIMESTAMP '2015-06-01' + to_seconds((hash(i * 4 + 1) % (28 * 86400))::BIGINT) AS ts,
                isodow(ts) <= 5 AND hour(ts) BETWEEN 8 AND 18 AS is_at_work,
                [true, NOT is_at_work, is_at_work, hash(i * 4 + 2) % 40 = 0][1 + user_id % 4] AS is_there,
                (hash(i * 4 + 3) % {ANTENNAS})::INTEGER AS anywhere
            FROM {rows})
        SELECT id, user_id, ts,
            if(is_there, anywhere // {REGIONS} * {REGIONS} + user_id // 4 % {REGIONS}, anywhere) AS aid
        FROM drawn"""


def generate(folder: Path, calls: int) -> None:
    """The same `calls` always give the same rows."""
    (folder / "calls").mkdir(parents=True, exist_ok=True)
    for old in (folder / "calls").glob("*.parquet"):
        old.unlink()
    with duckdb.connect() as connection:
        connection.execute("SET enable_progress_bar = false")
        antennas = f"SELECT i::INTEGER AS aid, (i % {REGIONS})::INTEGER AS rid FROM range({ANTENNAS}) AS t(i)"
        connection.sql(antennas).write_parquet(str(folder / "voronoi.parquet"))
        for number, start in enumerate(range(0, calls, CALLS_PER_FILE)):
            rows = f"range({start}, {min(calls, start + CALLS_PER_FILE)}) AS t(i)"
            records = connection.sql(_calls(rows, max(1, calls // CALLS_PER_USER)))
            records.write_parquet(str(folder / "calls" / f"{number:03}.parquet"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=1_000_000)
    parser.add_argument("--into", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    generate(arguments.into, arguments.calls)
